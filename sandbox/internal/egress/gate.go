// Package egress is the only way out of a sandbox's network namespace.
//
// A [Gate] runs wholly in the supervisor, on sockets that belong to the sandbox's namespace.
// Its resolver answers each allowed name with a stand-in address from 127.128.0.0/9, and asks nobody.
// Routes make the kernel leave a SYN for a stand-in, or for any address outside, unanswered
// (routes.go), and a raw socket shows it to the gate (trap.go). The gate decides and dials. It then
// either resets the attempt, or listens for just as long as the handshake takes (handshake.go).
// So connect fails or succeeds as it would outside, and the gate keeps no port from a job.
//
// Lastly the gate checks the host that the client names in TLS or HTTP (inspect.go), and relays.
// It does not decrypt, so an allowed host can receive anything.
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
)

// ResolvConf is the text of the sandbox's /etc/resolv.conf.
const ResolvConf = "nameserver " + resolverAddress + "\n"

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

// Options configure a gate. Socket, Rules and Report are required, and are called from many goroutines.
type Options struct {
	// Socket returns a new non-blocking socket in the sandbox's network namespace.
	Socket func(domain, typ, proto int) (*os.File, error)
	// Rules returns the rules in force. It is called for each lookup and connection.
	Rules func() Rules
	// Report gets a refusal before the client learns of it, and any other connection when it has ended.
	// It must not call the gate.
	Report func(Event)
	// Proxy is the host's own way out. Nil means direct.
	Proxy *Proxy
	// Limit caps the connections. Nil means no cap.
	Limit *Limit
	// IdleTimeout ends a connection that has carried nothing for so long. Zero means never.
	IdleTimeout time.Duration
	// Logger gets the failures that no caller is waiting for. Nil drops them.
	Logger *slog.Logger
}

// A Gate serves one sandbox.
type Gate struct {
	opts    Options
	outside outside
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	names    nameTable
	throttle throttle
	pipes    pipePool
	doors    doors
	// attempts is the set of SYNs in hand, since clients repeat them while the gate dials.
	attempts sync.Map

	mu      sync.Mutex
	sockets []io.Closer
}

// Open starts a gate. It changes the namespace's routes, so a namespace can have only one in its life.
func Open(opts Options) (*Gate, error) { return open(opts, realOutside()) }

func open(opts Options, out outside) (*Gate, error) {
	g := &Gate{opts: opts, outside: out}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	for _, start := range []func() error{g.startTraps, g.startResolver} {
		if err := start(); err != nil {
			g.Close()
			return nil, fmt.Errorf("opening the network gate: %w", err)
		}
	}
	g.forwardListedPorts()
	return g, nil
}

// Close ends every connection, and returns when the last event has been reported.
func (g *Gate) Close() {
	g.mu.Lock()
	g.cancel()
	sockets := g.sockets
	g.sockets = nil
	g.mu.Unlock()
	for _, socket := range sockets {
		socket.Close()
	}
	g.running.Wait()
	g.pipes.close()
	if dropped := g.throttle.takeDropped(); dropped > 0 {
		g.opts.Report(Event{Kind: Overflow, Start: time.Now(), Dropped: dropped})
	}
}

// serve runs loop, which must return once socket is closed. Close closes socket.
func (g *Gate) serve(socket io.Closer, loop func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		socket.Close()
		return net.ErrClosed
	}
	g.sockets = append(g.sockets, socket)
	g.running.Go(loop)
	return nil
}

// pause waits out a passing error, such as a lack of descriptors. It reports whether the gate is still open.
func (g *Gate) pause() bool {
	select {
	case <-g.ctx.Done():
		return false
	case <-time.After(20 * time.Millisecond):
		return true
	}
}
