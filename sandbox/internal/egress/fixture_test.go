package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// timeout only keeps a broken test from hanging.
const timeout = 60 * time.Second

// TestMain runs the tests in a network namespace of their own, which plays the host. Nothing can leave it.
func TestMain(m *testing.M) {
	const marker = "CORDON_EGRESS_TEST_HOST"
	if os.Getenv(marker) != "" {
		if err := raiseLoopback(); err != nil {
			panic(err)
		}
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "in the tests' network namespace:", err)
		os.Exit(1)
	}
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A namespace runs functions on a thread that is in a new network namespace.
type namespace struct {
	calls chan func()
	close func()
}

func newNamespace(t testing.TB) namespace {
	calls := make(chan func())
	ns := namespace{calls, sync.OnceFunc(func() { close(calls) })}
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine.
		for f := range calls {
			f()
		}
	}()
	t.Cleanup(ns.close)
	var err error
	ns.do(func() {
		err = unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			err = raiseLoopback()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return ns
}

func (ns namespace) do(f func()) {
	done := make(chan struct{})
	ns.calls <- func() { f(); close(done) }
	<-done
}

func (ns namespace) socket(domain, typ, proto int) (*os.File, error) {
	var fd int
	var err error
	ns.do(func() { fd, err = unix.Socket(domain, typ|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, proto) })
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// fakeRules has entries of the form "host port". The host "*" stands for any name.
type fakeRules struct {
	allow, deny []string
	pinned      map[string]string
}

func holds(entries []string, host string, port uint16) bool {
	return slices.ContainsFunc(entries, func(e string) bool {
		return e == fmt.Sprint(host, " ", port) || port == 0 && strings.HasPrefix(e, host+" ")
	})
}

func (r fakeRules) Name(name string, port uint16) (allowed, denied bool) {
	denied = holds(r.deny, name, port)
	return !denied && (holds(r.allow, name, port) || holds(r.allow, "*", port)), denied
}

func (r fakeRules) Address(addr netip.Addr, port uint16) (listed, denied bool) {
	denied = holds(r.deny, addr.String(), port)
	return !denied && holds(r.allow, addr.String(), port), denied
}

func (r fakeRules) Pinned(name string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(r.pinned[name])
	return addr, err == nil
}

func (r fakeRules) Loopback() (list []netip.AddrPort) {
	for _, e := range r.allow {
		host, port, _ := strings.Cut(e, " ")
		if at, err := netip.ParseAddrPort(net.JoinHostPort(host, port)); err == nil && at.Addr().IsLoopback() {
			list = append(list, at)
		}
	}
	return list
}

func allow(entries ...string) fakeRules { return fakeRules{allow: entries} }

// These addresses pass for public ones. They only ever reach the fake dialer.
const (
	publicAddress, publicAddress6 = "11.0.0.1", "2a00::1"
	ownAddress, ownAddress6       = "11.0.0.99", "2a00::99"
)

// A site is a gate and its sandbox, in a fake world where every address leads to server.
type site struct {
	*Gate
	t      testing.TB
	ns     namespace
	events chan Event

	mu       sync.Mutex
	rules    fakeRules
	server   string
	records  map[string][]string
	resolved []string
	dialled  []string
}

// An adjustment changes what a test's gate is about to be opened with.
type adjustment func(*Options, *upstream.Network)

func newSite(t testing.TB, rules fakeRules, opts Options, adjust ...adjustment) *site {
	s := &site{t: t, ns: newNamespace(t), rules: rules, events: make(chan Event, 1<<12)}
	s.records = map[string][]string{"allowed.test": {publicAddress}}
	opts.Socket, opts.Report = s.ns.socket, func(e Event) { s.events <- e }
	opts.Rules = s.currentRules
	outside := s.fakeNetwork()
	for _, f := range adjust {
		f(&opts, &outside)
	}
	s.Gate = must(open(opts, outside))
	t.Cleanup(s.Close)
	return s
}

func (s *site) fakeNetwork() upstream.Network {
	return upstream.Network{Resolve: s.fakeResolve, Dial: s.fakeDial, OwnAddresses: func() ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr(ownAddress), netip.MustParseAddr(ownAddress6)}, nil
	}}
}

func (s *site) currentRules() (rules Rules) {
	s.change(func() { rules = s.rules })
	return rules
}

func (s *site) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *site) addRecords(records map[string][]string) {
	s.change(func() { maps.Copy(s.records, records) })
}

func (s *site) fakeResolve(_ context.Context, name string) (found []netip.Addr, err error) {
	s.change(func() {
		s.resolved = append(s.resolved, name)
		for _, text := range s.records[name] {
			found = append(found, netip.MustParseAddr(text))
		}
	})
	return found, nil
}

func (s *site) fakeDial(ctx context.Context, address string) (net.Conn, error) {
	var server string
	s.change(func() { s.dialled, server = append(s.dialled, address), s.server })
	if server == "" {
		return nil, errors.New("no server")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server)
}

// wantOutside checks, and then forgets, what was resolved and dialled.
func (s *site) wantOutside(resolved, dialled string) {
	s.t.Helper()
	var got [2]string
	s.change(func() {
		got = [2]string{strings.Join(s.resolved, " "), strings.Join(s.dialled, " ")}
		s.resolved, s.dialled = nil, nil
	})
	if want := [2]string{resolved, dialled}; got != want {
		s.t.Errorf("resolved and dialled %q, want %q", got, want)
	}
}

// serveWith makes handle the server behind every address.
func (s *site) serveWith(handle func(*net.TCPConn)) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	serveOn(s.t, listener, handle)
	s.change(func() { s.server = listener.Addr().String() })
}

func serveOn(t testing.TB, listener net.Listener, handle func(*net.TCPConn)) {
	t.Cleanup(func() { listener.Close() })
	tcp, ok := listener.(*net.TCPListener)
	if !ok {
		t.Fatalf("%T is not a TCP listener", listener)
	}
	go func() {
		for {
			conn, err := tcp.AcceptTCP()
			if errors.Is(err, unix.EMFILE) {
				time.Sleep(time.Millisecond) // A test has caused a shortage on purpose.
				continue
			}
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) }

func (s *site) lookup(name string) ([]netip.Addr, error) {
	return s.resolver().LookupNetIP(context.Background(), "ip", name+".")
}

// resolver returns a client of the sandbox's name server.
func (s *site) resolver() *net.Resolver {
	dial := func(_ context.Context, network, _ string) (conn net.Conn, err error) {
		s.ns.do(func() { conn, err = net.Dial(network, dns.Address+":53") })
		return conn, err
	}
	return &net.Resolver{PreferGo: true, Dial: dial}
}

// connectTo connects from inside the sandbox.
func (s *site) connectTo(address string) (*net.TCPConn, error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(host); err != nil {
		found, err := s.lookup(host)
		if err != nil {
			return nil, err
		}
		host = found[0].String()
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := sockets.Namespace(s.ns.socket).DialTCP(ctx, netip.MustParseAddrPort(net.JoinHostPort(host, port)))
	if err != nil {
		return nil, err
	}
	s.t.Cleanup(func() { conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(timeout))
}

func (s *site) listen(network, address string) (listener net.Listener, err error) {
	s.ns.do(func() { listener, err = net.Listen(network, address) })
	return listener, err
}

func (s *site) nextEvent() Event {
	s.t.Helper()
	select {
	case e := <-s.events:
		return e
	case <-time.After(timeout):
		s.t.Fatal("no event")
		return Event{}
	}
}

// wantReported does not wait: a client has seen the failure, so its event must be there.
func (s *site) wantReported(reason Reason) Event {
	s.t.Helper()
	if len(s.events) != 1 {
		s.t.Fatalf("%d events, want one for %s", len(s.events), reason)
	}
	e := <-s.events
	if e.Reason != reason {
		s.t.Errorf("%+v, want %s", e, reason)
	}
	return e
}

func (s *site) wantRejected(address string, reason Reason) Event {
	s.t.Helper()
	if _, err := s.connectTo(address); !errors.Is(err, unix.ECONNREFUSED) {
		s.t.Fatalf("connecting to %s: %v, want ECONNREFUSED", address, err)
	}
	return s.wantReported(reason)
}

// exchange sends text, half-closes, and reads to the end.
func exchange(conn *net.TCPConn, text string) (string, error) {
	go func() {
		// The reader sees any failure too.
		_, _ = io.WriteString(conn, text)
		_ = conn.CloseWrite()
	}()
	reply, err := io.ReadAll(conn)
	return string(reply), err
}

func (s *site) wantEcho(address string) Event {
	s.t.Helper()
	const text = "SSH-2.0-test\r\n" // This may pass on any port.
	conn, err := s.connectTo(address)
	if err != nil {
		s.t.Fatal(err, s.nextEvent())
	}
	if reply, err := exchange(conn, text); reply != text || err != nil {
		s.t.Fatalf("%s: %q, %v", address, reply, err)
	}
	e := s.nextEvent()
	if e.Reason != "" || e.Sent != int64(len(text)) || e.Received != e.Sent {
		s.t.Errorf("%s: %+v", address, e)
	}
	return e
}

// descriptors returns the sockets and pipes that this process has open.
func descriptors() map[string]bool {
	set := map[string]bool{}
	for _, entry := range must(os.ReadDir("/proc/self/fd")) {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name()) // It fails for a descriptor that was closed since.
		if strings.HasPrefix(target, "socket") || strings.HasPrefix(target, "pipe") {
			set[target] = true
		}
	}
	return set
}

// openedSince lists only new descriptors, since the servers of other tests may still be closing theirs.
func openedSince(before map[string]bool) (opened []string) {
	for target := range descriptors() {
		if !before[target] {
			opened = append(opened, target)
		}
	}
	return opened
}

func await(t testing.TB, what string, isTrue func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !isTrue(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}
