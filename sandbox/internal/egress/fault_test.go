package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// A logBuffer collects a gate's log.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

// A tripwire panics once, the next time that the place for which it is armed is reached.
type tripwire struct{ armed atomic.Value }

func (w *tripwire) pass(place string) {
	if w.armed.CompareAndSwap(place, "") {
		panic("tripped at " + place)
	}
}

// install puts the tripwire in everything that the gate calls.
func (w *tripwire) install(opts *Options, outside *upstream.Network) {
	o, n := *opts, *outside
	opts.Rules = func() Rules { return trippingRules{o.Rules(), w} }
	opts.Report = func(e Event) {
		w.pass("report")
		o.Report(e)
	}
	opts.Socket = func(domain, typ, proto int) (*os.File, error) {
		w.pass("socket")
		return o.Socket(domain, typ, proto)
	}
	outside.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
		w.pass("resolve")
		return n.Resolve(ctx, name)
	}
	outside.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		w.pass("dial")
		conn, err := n.Dial(ctx, address)
		// The relay of a bystander's connection, which goes to another port, can call Read at any moment.
		if tcp, ok := conn.(*net.TCPConn); ok && strings.HasSuffix(address, ":80") {
			conn = trippingConn{tcp, w}
		}
		return conn, err
	}
}

type trippingRules struct {
	Rules
	wire *tripwire
}

func (r trippingRules) Name(name string, port uint16) (allowed, denied bool) {
	r.wire.pass(fmt.Sprint("rule for ", name, ":", port))
	return r.Rules.Name(name, port)
}

type trippingConn struct {
	*net.TCPConn
	wire *tripwire
}

func (c trippingConn) Read(p []byte) (int, error) {
	c.wire.pass("read")
	return c.TCPConn.Read(p)
}

func (c trippingConn) SetDeadline(t time.Time) error {
	defer c.wire.pass("handler")
	return c.TCPConn.SetDeadline(t)
}

func TestPanicEndsOneConnection(t *testing.T) {
	const published = "127.0.0.1:8082"
	for _, row := range []struct {
		place, address, request string
		isReported              bool
	}{
		{"rule for allowed.test:80", "allowed.test:80", get, true},
		{"resolve", "allowed.test:80", get, true},
		{"dial", "allowed.test:80", get, true},
		{"socket", "allowed.test:80", get, true},
		{"read", "allowed.test:80", get, true},
		{"rule for allowed.test:80", publicAddress + ":80", get, true}, // during the inspection
		{"handler", "allowed.test:80", getOther, true},
		{"report", "allowed.test:80", getOther, false},
		{"report", "allowed.test:81", get, false},
		{"dial", "127.0.0.1:80", get, true},
		{"socket", published, get, true},
	} {
		t.Run(row.place+" to "+row.address, func(t *testing.T) {
			var log logBuffer
			var wire tripwire
			limit := NewLimit(2)
			rules := allow("allowed.test 80", "allowed.test 22", publicAddress+" 80", "127.0.0.1 80")
			s := newSite(t, rules, Options{Limit: limit, Logger: log.logger()}, wire.install)
			s.serveWith(echo)
			if err := s.Publish(netip.MustParseAddrPort(published).Port(), 80); err != nil {
				t.Fatal(err)
			}
			bystander := must(s.connectTo("allowed.test:22"))
			must(bystander.Write([]byte("x")))
			must(bystander.Read(make([]byte, 1)))
			before := descriptors()

			wire.armed.Store(row.place)
			connect := s.connectTo
			if row.address == published {
				connect = dialOnHost
			}
			conn, err := connect(row.address)
			if err == nil {
				// The connection stays open for writing, so only the gate can end it.
				_, err = conn.Write([]byte(row.request))
				if err == nil {
					_, err = io.ReadAll(conn)
				}
				conn.Close()
			}
			if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("the client got %v", err)
			}
			if !log.has("tripped at "+row.place) || !log.has("fault_test.go") {
				t.Error("the panic was not logged with its stack")
			}
			if row.isReported {
				s.wantReported(Failed)
			}
			await(t, "the slot and the descriptors", func() bool {
				return len(limit.slots) == 1 &&
					openedSince(before) == nil
			})

			s.wantEcho("allowed.test:80")
			if reply, err := exchange(bystander, "y"); reply != "y" {
				t.Errorf("another connection got %q, %v", reply, err)
			}
		})
	}
}

func dialOnHost(address string) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(timeout))
}

func TestPanicDropsOneQuery(t *testing.T) {
	var log logBuffer
	var wire tripwire
	s := newSite(t, allow("allowed.test 22"), Options{Logger: log.logger()}, wire.install)
	s.serveWith(echo)
	wire.armed.Store("rule for a.test:0")
	var conn net.Conn
	s.ns.do(func() { conn = must(net.Dial("udp", dns.Address+":53")) })
	defer conn.Close()
	must(conn.Write([]byte("id\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00" + "\x01a\x04test\x00" + "\x00\x01\x00\x01")))
	s.wantEcho("allowed.test:22")
	if !log.has("tripped at rule for a.test") {
		t.Error("the panic was not logged")
	}
}

func TestCloseDoesNotWaitForAStuckReport(t *testing.T) {
	var log logBuffer
	resume := make(chan struct{})
	limit := NewLimit(1)
	s := newSite(t, allow("allowed.test 22"), Options{Limit: limit, Logger: log.logger()},
		func(opts *Options, _ *upstream.Network) {
			report := opts.Report
			opts.Report = func(e Event) {
				<-resume
				report(e)
			}
		})
	s.serveWith(echo)
	conn := must(s.connectTo("allowed.test:22"))
	must(conn.Write([]byte("x")))
	must(conn.Read(make([]byte, 1)))

	s.Close()
	if !log.has("still unreported") {
		t.Error("the stuck report was not logged")
	}
	must(conn.Write([]byte("too late")))
	close(resume)
	if e := s.nextEvent(); e.Sent != 1 {
		t.Errorf("data passed a closed gate: %+v", e)
	}
	await(t, "the slot", func() bool { return len(limit.slots) == 0 })
}

func TestOpenFailsWholeIfAnySocketCannotBeMade(t *testing.T) {
	for n := 1; ; n++ {
		ns, calls, before := newNamespace(t), 0, descriptors()
		g, err := open(Options{
			Rules:  func() Rules { return allow("127.0.0.1 80", "::1 80") },
			Report: func(e Event) { t.Errorf("%+v", e) },
			Socket: func(domain, typ, proto int) (*os.File, error) {
				calls++
				if calls == n {
					return nil, unix.EMFILE
				}
				return ns.socket(domain, typ, proto)
			},
		}, upstream.Network{})
		if err == nil {
			g.Close()
		}
		if left := openedSince(before); left != nil || errors.Is(err, unix.EMFILE) != (calls >= n) {
			t.Errorf("socket %d: %v, left open: %v", n, err, left)
		}
		if calls < n {
			return
		}
	}
}

// withoutDescriptors runs f while every call that makes a descriptor in this process fails with EMFILE.
func withoutDescriptors(t *testing.T, f func()) {
	set := func(limit unix.Rlimit) {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
			t.Fatal(err)
		}
	}
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &old); err != nil {
		t.Fatal(err)
	}
	set(unix.Rlimit{Max: old.Max})
	defer set(old)
	f()
}

func TestGateOutlastsAShortageOfDescriptors(t *testing.T) {
	var log logBuffer
	s := newSite(t, allow(publicAddress+" 22", "127.0.0.1 22"), Options{Logger: log.logger()})
	s.serveWith(echo)
	// connect returns a function that connects without needing a new descriptor.
	connect := func(address string) func() error {
		var fd int
		s.ns.do(func() { fd = must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)) })
		t.Cleanup(func() { unix.Close(fd) })
		return func() error { return unix.Connect(fd, sockets.Address(netip.MustParseAddrPort(address))) }
	}
	toOutside, toLoopback := connect(publicAddress+":22"), connect("127.0.0.1:22")
	withoutDescriptors(t, func() {
		if err := toOutside(); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("connecting to the outside: %v", err)
		}
		if err := toLoopback(); err != nil {
			t.Fatal(err)
		}
		await(t, "accept to fail", func() bool { return log.has(unix.EMFILE.Error()) })
	})
	s.wantReported(Failed)
	s.wantEcho(publicAddress + ":22")
	s.wantEcho("127.0.0.1:22")
}

func TestStreamNeedsNoSpareDescriptor(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := must(dialOnHost(listener.Addr().String()))
	defer client.Close()
	server := must(listener.Accept())
	defer server.Close()
	must(client.Write([]byte("hello")))

	withoutDescriptors(t, func() {
		s := stream{from: server, to: server, pipes: new(pipePool)}
		if err := s.CopyN(5); err != nil {
			t.Fatal(err)
		}
	})
	if reply := must(io.ReadAll(io.LimitReader(client, 5))); string(reply) != "hello" {
		t.Errorf("%q", reply)
	}
}
