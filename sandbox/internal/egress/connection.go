package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/intercept"
	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// A handler carries one outbound connection, which the gate has checked, dialled and admitted.
//
// It returns when the connection is over, or soon after the gate's context ends, and leaves no goroutine behind. It
// neither reports the connection nor closes the client's socket. The gate does both, and closes the server's socket if
// that is still open, even if the handler panics.
type handler interface {
	carry(t target, client *net.TCPConn, server upstream.Conn) outcome
}

// An outcome says how a connection ended.
type outcome struct {
	sent, received int64
	// err is a refusal or a failure of the gate's own. It is nil if a peer ended the connection, in whatever way.
	err    error
	isIdle bool
	// These say that the peer in the sandbox, and the peer outside, got all of its stream and the end of it.
	// A peer that did not is sent a reset. A peer that did is not, since a reset would discard what is still queued.
	innerIsComplete, outerIsComplete bool
}

// decide refuses an attempt if the rules alone can, and otherwise starts a goroutine to connect it.
// So a flood of refused attempts costs no goroutines.
func (g *Gate) decide(attempt intercept.Attempt) {
	to := attempt.Destination()
	t := target{addr: to.Addr(), port: to.Port()}
	start := time.Now()
	err := g.tasks.Try("checking a destination", func() error {
		if name, ok := g.names.Name(t.addr); ok {
			t.name, t.addr = name, netip.Addr{}
		}
		t.rules = g.opts.Rules()
		return t.check()
	})
	e := Event{Kind: Connection, Host: t.host(), Port: t.port, Start: start}
	if err == nil {
		err = g.opts.Limit.take()
	}
	if err != nil {
		g.report(e, err)
		attempt.Close()
		return
	}
	g.tasks.Go("connecting", func() {
		defer attempt.Close()
		defer g.opts.Limit.release()
		g.connect(e, t, attempt)
	})
}

// connect dials the target, admits the client, has the connection carried, and reports it.
func (g *Gate) connect(e Event, t target, attempt intercept.Attempt) {
	var server upstream.Conn
	var client *net.TCPConn
	err := g.tasks.Try("connecting", func() (err error) {
		server, err = g.dial(t, &e)
		if err != nil {
			return err
		}
		client, err = attempt.Admit(g.ctx)
		return asPortClash(err, t.port)
	})
	if err != nil {
		if server.Socket != nil {
			server.Socket.Close()
		}
		g.report(e, err)
		return
	}
	g.finish(e, client, server.Socket, func() outcome {
		untrack := g.track(&openConnection{t, e.Address, client, server.Socket})
		defer untrack()
		if g.opts.Opened != nil {
			g.opts.Opened(e, progressOf(client))
		}
		return g.handlerFor(t, e).carry(t, client, server)
	})
}

// finish calls carry, reports the connection, and only then closes both its sockets.
// So a peer that sees the connection end can rely on its event having been reported.
func (g *Gate) finish(e Event, inner *net.TCPConn, outer net.Conn, carry func() outcome) {
	var o outcome
	err := g.tasks.Try("carrying a connection", func() error {
		o = carry()
		return o.err
	})
	defer hangUp(inner, o.innerIsComplete)
	defer hangUp(outer, o.outerIsComplete)
	e.Sent, e.Received = o.sent, o.received
	if o.isIdle {
		e.Reason = Idle
	}
	g.report(e, err)
}

func hangUp(conn net.Conn, isComplete bool) {
	if !isComplete {
		sockets.Reset(conn)
		return
	}
	_ = conn.Close() // The kernel delivers what is queued, and close would not report a failure to do so.
}

// asPortClash turns EADDRINUSE from a listener in the sandbox into a refusal, and leaves any other error alone.
func asPortClash(err error, port uint16) error {
	if errors.Is(err, unix.EADDRINUSE) {
		return &refusal{reason: PortClash, detail: fmt.Sprintf("a program in the sandbox holds port %d", port)}
	}
	return err
}
