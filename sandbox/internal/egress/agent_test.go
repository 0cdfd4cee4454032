package egress

import (
	"io"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/sshagent"
)

// A trappedListener gives out one connection that panics when it is read, and ordinary ones after that.
type trappedListener struct {
	net.Listener
	isSprung atomic.Bool
}

type trappedConn struct{ net.Conn }

func (trappedConn) Read([]byte) (int, error) { panic("trap") }

func (l *trappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && !l.isSprung.Swap(true) {
		return trappedConn{conn}, nil
	}
	return conn, err
}

func TestAgentClientsAreCappedSurviveAPanicAndEndWithTheGate(t *testing.T) {
	s := newSite(t, allow(), Options{})
	path := filepath.Join(t.TempDir(), "agent")
	if err := s.RelayAgent(&trappedListener{Listener: must(net.Listen("unix", path))}, sshagent.Relay{}); err != nil {
		t.Fatal(err)
	}
	// connect asks about an unknown extension, which is answered without an event.
	connect := func() (_ net.Conn, isServed bool) {
		conn := must(net.Dial("unix", path))
		t.Cleanup(func() { conn.Close() })
		// The read shows whether these worked.
		_ = conn.SetDeadline(time.Now().Add(timeout))
		_, _ = io.WriteString(conn, "\x00\x00\x00\x06\x1b\x00\x00\x00\x01x")
		_, err := io.ReadFull(conn, make([]byte, 5))
		return conn, err == nil
	}
	if _, isServed := connect(); isServed {
		t.Fatal("the trap did not spring")
	}
	// The place of the connection that panicked comes free just after it has been closed.
	var served []net.Conn
	await(t, "every place to be taken", func() bool {
		if conn, isServed := connect(); isServed {
			served = append(served, conn)
		}
		return len(served) == maxAgentClients
	})
	if _, isServed := connect(); isServed || s.nextEvent().Detail != string(errAgentBusy) {
		t.Error("one client too many was not refused")
	}
	s.Close()
	for _, conn := range served {
		must(io.ReadAll(conn))
	}
	if _, err := net.Dial("unix", path); err == nil {
		t.Error("the gate still listens")
	}
}
