// Package intercept shows the gate each call of connect that leaves a sandbox, before the TCP handshake.
//
// The gate can therefore decide and dial first. A refused connect fails with ECONNREFUSED, as it would outside, and an
// accepted one has a server behind it. The gate also holds no port, so a job can listen on any.
//
// # How it works
//
//  1. Routes deliver packets for outside addresses to lo, in a way that makes the kernel leave a SYN unanswered
//     (routes.go).
//  2. A raw socket receives a copy of that SYN (raw.go, filter.go), and [Interceptor.Accept] returns it
//     as an [Attempt].
//  3. To refuse the attempt, the raw socket sends a reset in the name of the destination (segment.go).
//  4. To admit it, a temporary listener binds the destination, and the raw socket sends the SYN again with a firewall
//     mark. The listener takes only marked SYNs, and closes as soon as the handshake is complete (handshake.go).
//
// This relies on behaviour that Linux does not promise: the silence in step 1, and that TCP_REPAIR lets a socket bind
// a port that is in use. If either changed, connections would fail, and none would escape: the namespace has no
// device but lo.
//
// # Why not something more usual
//
//   - Plain listeners complete the handshake before the gate has decided, so a refused connect succeeds and is then
//     reset. They must know each port in advance, and a listener on one address keeps a job from binding that port
//     on 0.0.0.0.
//   - nftables (TPROXY or REDIRECT) needs kernel modules that a host may lack, and also completes the handshake first.
//   - A TUN device with gVisor's netstack decides before the handshake, and would carry UDP too. It costs binary size,
//     package initialisers at every re-exec of cordon, and throughput, since nothing could be spliced. It is the
//     replacement to choose if this package stops working, and would fit behind Accept.
//   - HTTP_PROXY and its like serve only the programs that heed them.
package intercept

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

// An Attempt is a client that waits to be connected. Only one goroutine at a time may use it.
type Attempt interface {
	// Destination is the address that the client passed to connect.
	Destination() netip.AddrPort
	// Admit lets connect succeed, and returns the gate's end of the connection, which the caller must close.
	// If a job's socket is in the way, the error matches EADDRINUSE.
	Admit(ctx context.Context) (*net.TCPConn, error)
	// Close refuses the client, unless it was admitted. It must be called once for each attempt.
	Close()
}

// A Config says what to intercept. Every field is required.
type Config struct {
	Namespace sockets.Namespace
	// FakeIPs is the part of 127.0.0.0/8 that is intercepted, like all addresses outside. The rest stays the jobs' own.
	FakeIPs netip.Prefix
	// ExtraAddress is an address in 127.0.0.0/8 to add to lo. Under AI_ADDRCONFIG, glibc looks up IPv4 addresses only
	// if the machine has one besides 127.0.0.1.
	ExtraAddress netip.Addr
	// Tasks runs the interceptor's goroutines.
	Tasks *task.Group
}

// An Interceptor serves one network namespace.
type Interceptor struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc
	raw    []*rawSocket

	attempts chan Attempt
	// pending holds the ids of the attempts that are not closed yet. A client repeats its SYN while the gate dials.
	pending   sync.Map
	listeners listeners
}

// Open starts to intercept. It changes the namespace's routes for good, so a namespace can have only one Interceptor.
func Open(config Config) (*Interceptor, error) {
	i := newInterceptor(config)
	if err := i.start(); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	for _, raw := range i.raw {
		const doing = "receiving a SYN"
		config.Tasks.Go(doing, func() { config.Tasks.Loop(i.ctx, doing, func() error { return i.receive(raw) }) })
	}
	return i, nil
}

func newInterceptor(config Config) *Interceptor {
	i := &Interceptor{config: config, attempts: make(chan Attempt)}
	i.ctx, i.cancel = context.WithCancel(context.Background())
	i.listeners = listeners{namespace: config.Namespace, tasks: config.Tasks, open: map[netip.AddrPort]*tempListener{}}
	return i
}

// start opens each raw socket before it adds that family's routes, so that no SYN goes unseen.
func (i *Interceptor) start() error {
	file, err := i.config.Namespace(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer file.Close()
	routes := router{file}

	if _, err := i.addRawSocket(unix.AF_INET); err != nil {
		return fmt.Errorf("watching for connections: %w", err)
	}
	if err := routes.setUpIPv4(i.config.FakeIPs, i.config.ExtraAddress); err != nil {
		return fmt.Errorf("routing IPv4: %w", err)
	}
	raw, err := i.addRawSocket(unix.AF_INET6)
	if err == nil {
		err = routes.setUpIPv6(raw.file)
	}
	// EACCES means that IPv6 is switched off. Only connections to IPv6 literals are lost, since every fake IP is IPv4.
	if err != nil && !sockets.IsUnsupported(err) && !errors.Is(err, unix.EACCES) {
		return fmt.Errorf("routing IPv6: %w", err)
	}
	return nil
}

func (i *Interceptor) addRawSocket(domain int) (*rawSocket, error) {
	raw, err := openRawSocket(i.config.Namespace, domain, i.config.FakeIPs)
	if err != nil {
		return nil, err
	}
	i.raw = append(i.raw, raw)
	return raw, nil
}

// receive waits for one packet, and offers it to Accept if it is a SYN for the outside.
func (i *Interceptor) receive(raw *rawSocket) error {
	s, ok, err := raw.receive()
	// The socket may have queued packets for the jobs' own loopback before it had its filter.
	if ok && (!s.to.Addr().IsLoopback() || i.config.FakeIPs.Contains(s.to.Addr())) {
		i.offer(raw, s)
	}
	return err
}

func (i *Interceptor) offer(raw *rawSocket, s syn) {
	_, isRepeat := i.pending.LoadOrStore(s.attemptID, struct{}{})
	if isRepeat {
		return
	}
	select {
	case i.attempts <- &synAttempt{interceptor: i, raw: raw, syn: s}:
	case <-i.ctx.Done():
	}
}

// Accept waits for the next attempt to connect. Its only error is net.ErrClosed.
func (i *Interceptor) Accept() (Attempt, error) {
	select {
	case attempt := <-i.attempts:
		return attempt, nil
	case <-i.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close stops intercepting. It leaves admitted connections open, and does not wait for the goroutines in Config.Tasks.
func (i *Interceptor) Close() (err error) {
	i.cancel()
	for _, raw := range i.raw {
		err = errors.Join(err, raw.file.Close())
	}
	return err
}

// A synAttempt is an Attempt whose SYN has had no answer yet.
type synAttempt struct {
	interceptor *Interceptor
	raw         *rawSocket
	syn         syn
	isAdmitted  bool
}

func (a *synAttempt) Destination() netip.AddrPort { return a.syn.to }

func (a *synAttempt) Admit(ctx context.Context) (*net.TCPConn, error) {
	conn, err := a.interceptor.listeners.handshake(ctx, a.raw, a.syn)
	a.isAdmitted = err == nil
	return conn, err
}

func (a *synAttempt) Close() {
	defer a.interceptor.pending.Delete(a.syn.attemptID)
	if a.isAdmitted {
		return
	}
	// If the reset is lost, the client repeats its SYN and is judged again.
	err := a.raw.reject(a.syn)
	if err != nil && a.interceptor.ctx.Err() == nil {
		a.interceptor.config.Tasks.Warn("refusing a connection", err)
	}
}
