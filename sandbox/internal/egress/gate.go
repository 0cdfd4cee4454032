// Package egress is the only way out of a sandbox's network namespace.
//
// A [Gate] runs wholly in the supervisor, on sockets that belong to the sandbox's namespace. This package makes the
// decisions, from [Rules]. Its subpackages are the mechanisms, and a connection meets them in this order:
//
//  1. Package dns answers the lookup of an allowed name with a fake IP (lookup.go).
//  2. Package intercept shows the gate the call of connect, before the handshake.
//  3. The gate checks the destination (target.go), resolves it once, and checks the addresses (dial.go, address.go).
//  4. Package upstream connects to one of those addresses, or through the host's proxy.
//  5. The gate admits the client, and gives both connections to a handler (connection.go).
//  6. The passthrough handler relays the bytes (relay.go), while package inspect checks the host that the client
//     requests in TLS or HTTP. It does not decrypt, so an allowed host can receive anything.
//
// The gate also accepts the clients of the host's SSH agent (agent.go), whom package sshagent serves.
//
// Package sockets makes sockets in the namespace, and package task runs the goroutines. A panic in the gate costs one
// connection, packet or query.
package egress

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
	"github.com/cordon/cordon/sandbox/internal/egress/intercept"
	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/task"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// ResolvConf is the text of the sandbox's /etc/resolv.conf.
const ResolvConf = "nameserver " + dns.Address + "\n"

// closeTimeout bounds Close. Only a call of Options.Report, Rules or Socket that is stuck can take so long.
const closeTimeout = 3 * time.Second

// Rules says what may be reached. The gate passes names in lower case, without a trailing dot.
type Rules interface {
	// Name says whether name is allowed on port, or else denied. Port 0 asks whether any
	// port is allowed. The name "*" asks about public addresses that are not listed.
	Name(name string, port uint16) (allowed, denied bool)
	// Address says whether the operator listed addr for port, or else denied it.
	Address(addr netip.Addr, port uint16) (listed, denied bool)
	// Pinned returns the address that the operator gave name.
	Pinned(name string) (netip.Addr, bool)
	// Loopback returns the listed ports of the host's loopback.
	Loopback() []netip.AddrPort
}

// A Proxy is the host's proxy settings. The nil Proxy sends everything direct.
type Proxy = upstream.Proxy

// ParseProxy reads HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, as [upstream.ParseProxy] describes.
func ParseProxy(getenv func(string) string) *Proxy { return upstream.ParseProxy(getenv) }

// Options configure a gate. Socket, Rules and Report are required, and are called from many goroutines.
type Options struct {
	// Socket returns a new non-blocking socket in the sandbox's network namespace.
	Socket func(domain, typ, proto int) (*os.File, error)
	// Rules returns the rules in force. It is called for each lookup and connection.
	Rules func() Rules
	// Report gets a refusal before the client learns of it, and any other connection when it has ended.
	// It must not call the gate.
	Report func(Event)
	// Opened, if set, gets each outbound connection when it has been made. Its Report has the same Host, Port and Start.
	Opened func(Event, Progress)
	// Proxy is the host's own way out. Nil means direct.
	Proxy *Proxy
	// IsProxyPort reports whether a port other than 80 and 443 always goes through Proxy too. Nil means that none does.
	IsProxyPort func(port uint16) bool
	// AddressesOnly keeps the name server from asking the host's for SRV, TXT and MX records.
	AddressesOnly bool
	// Limit caps the connections. Nil means no cap.
	Limit *Limit
	// IdleTimeout ends a connection that has carried nothing for so long. Zero means never.
	IdleTimeout time.Duration
	// Logger gets panics, and the failures that no caller is waiting for. Nil drops them.
	Logger *slog.Logger
}

// A Gate serves one sandbox.
type Gate struct {
	opts    Options
	inside  sockets.Namespace
	outside upstream.Network
	// ctx ends when the gate closes.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  *task.Group

	names    dns.Table
	throttle throttle
	pipes    pipePool
	// open has an *openConnection as the key for each connection that is being carried.
	open sync.Map

	closing sync.Once
	// mu guards listening, and orders the start of a loop before or after the end of ctx.
	mu        sync.Mutex
	listening []io.Closer
}

// Open starts a gate. It changes the namespace's routes for good, so a namespace can have only one gate in its life.
func Open(opts Options) (*Gate, error) { return open(opts, upstream.Host()) }

func open(opts Options, outside upstream.Network) (*Gate, error) {
	g := newGate(opts, outside)
	for _, start := range []func() error{g.startInterceptor, g.forwardListedPorts, g.startDNS} {
		if err := g.tasks.Try("opening the gate", start); err != nil {
			g.Close()
			return nil, fmt.Errorf("opening the network gate: %w", err)
		}
	}
	return g, nil
}

func newGate(opts Options, outside upstream.Network) *Gate {
	g := &Gate{opts: opts, inside: opts.Socket, outside: outside, tasks: task.NewGroup(opts.Logger)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

func (g *Gate) startInterceptor() error {
	interceptor, err := intercept.Open(intercept.Config{
		Namespace: g.inside, FakeIPs: dns.FakeIPs(), ExtraAddress: netip.MustParseAddr(dns.Address), Tasks: g.tasks,
	})
	if err != nil {
		return err
	}
	return g.serve(interceptor, "deciding on a connection", func() error {
		attempt, err := interceptor.Accept()
		if err != nil {
			return err
		}
		g.decide(attempt)
		return nil
	})
}

// serve calls step over and over in a new goroutine, until the gate closes. It takes over socket, whose closing must
// make step return.
func (g *Gate) serve(socket io.Closer, doing string, step func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		socket.Close()
		return net.ErrClosed
	}
	g.listening = append(g.listening, socket)
	g.tasks.Go(doing, func() { g.tasks.Loop(g.ctx, doing, step) })
	return nil
}

// Close ends every connection, and returns when the last event has been reported.
//
// If a call of Options.Report, Rules or Socket is stuck, Close logs that and returns after three seconds. Nothing
// passes the gate by then. The remaining events are reported, and their sockets closed, once that call returns.
func (g *Gate) Close() {
	g.closing.Do(func() {
		done := make(chan struct{})
		go func() {
			defer close(done)
			g.tasks.Run("closing the gate", g.shutDown)
		}()
		select {
		case <-done:
		case <-time.After(closeTimeout):
			g.tasks.Warn("closing the gate", fmt.Errorf("some connections are still unreported after %v", closeTimeout))
		}
	})
}

func (g *Gate) shutDown() {
	g.mu.Lock()
	g.cancel()
	listening := g.listening
	g.mu.Unlock()
	for _, socket := range listening {
		if err := socket.Close(); err != nil {
			g.tasks.Warn("closing the gate", err)
		}
	}
	g.tasks.Wait()
	g.pipes.close()
	if dropped := g.throttle.takeDropped(); dropped > 0 {
		g.opts.Report(Event{Kind: Overflow, Start: time.Now(), Dropped: dropped})
	}
}
