package egress

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
)

func TestAllowedNameIsResolvedOnceAndThatAddressDialled(t *testing.T) {
	s := newSite(t, allow("allowed.test 22"), Options{})
	s.serveWith(echo)
	e := s.wantEcho("Allowed.TEST:22")
	if e.Kind != Connection || e.Host != "allowed.test" || e.Port != 22 || e.Address.String() != publicAddress ||
		e.Refused() {
		t.Errorf("%+v", e)
	}
	s.wantOutside("allowed.test", publicAddress+":22")
}

func TestRefusalsNameTheFlagAndApprovalsApplyAtOnce(t *testing.T) {
	s := newSite(t, allow("allowed.test 443"), Options{})
	s.serveWith(echo)
	for address, flag := range map[string]string{
		"allowed.test:22": "allowed.test:22", "allowed.test:80": "allowed.test", publicAddress + ":443": publicAddress,
		"[" + publicAddress6 + "]:22": "[" + publicAddress6 + "]:22",
	} {
		e := s.wantRejected(address, NotAllowed)
		if e.AllowHost() != flag {
			t.Errorf("%s: the flag is %q", address, e.AllowHost())
		}
		s.change(func() { s.rules = allow("allowed.test 443", fmt.Sprint(e.Host, " ", e.Port)) })
		s.wantEcho(address)
	}
}

func TestStarReachesPublicAddressesOnItsPortsOnly(t *testing.T) {
	s := newSite(t, fakeRules{allow: []string{"* 443"}, deny: []string{"11.0.0.2 443"}}, Options{})
	s.serveWith(echo)
	s.wantEcho(publicAddress + ":443")
	s.wantEcho("[" + publicAddress6 + "]:443")
	s.wantRejected(publicAddress+":22", NotAllowed)
	s.wantRejected("11.0.0.2:443", Denied)
	s.wantRejected("127.200.0.1:443", Forgotten)
	s.wantOutside("", publicAddress+":443 ["+publicAddress6+"]:443")
}

func TestConnectFailsWhenTheServerIsDown(t *testing.T) {
	s := newSite(t, allow("* 22"), Options{})
	s.wantRejected("allowed.test:22", Failed)
	if e := s.wantRejected("absent.test:22", Failed); e.Refused() || !strings.Contains(e.Detail, "no address") {
		t.Errorf("%+v", e)
	}
}

func TestUDPFailsAtOnce(t *testing.T) {
	s := newSite(t, allow("* 443"), Options{})
	for _, address := range []string{"192.0.2.1:443", "[2001:db8::1]:443"} {
		var err error
		s.ns.do(func() { _, err = net.Dial("udp", address) })
		if !errors.Is(err, unix.ENETUNREACH) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestSandboxKeepsItsOwnLoopback(t *testing.T) {
	s := newSite(t, allow("* 80"), Options{})
	for _, address := range []string{"127.0.0.1:80", "127.0.0.2:80", "[::1]:80"} {
		if _, err := s.connectTo(address); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("%s: %v", address, err)
		}
		serveOn(t, must(s.listen("tcp", address)), echo)
		if reply, err := exchange(must(s.connectTo(address)), "hi"); reply != "hi" {
			t.Errorf("%s: %q, %v", address, reply, err)
		}
	}
	s.Close()
	if len(s.events) > 0 {
		t.Errorf("%+v", <-s.events)
	}
}

func TestJobAndGateShareAPort(t *testing.T) {
	s := newSite(t, allow("allowed.test 5432", publicAddress6+" 5432"), Options{})
	s.serveWith(echo)
	open := must(s.connectTo("allowed.test:5432"))
	must(open.Write([]byte("x")))
	must(open.Read(make([]byte, 1)))

	own, err := s.listen("tcp", ":5432")
	if err != nil {
		t.Fatal("the gate kept the port from a job:", err)
	}
	serveOn(t, own, func(*net.TCPConn) { t.Error("a connection for the outside reached the job's own server") })
	s.wantEcho("allowed.test:5432")
	s.wantEcho("[" + publicAddress6 + "]:5432")
	s.wantRejected(publicAddress+":5432", NotAllowed)

	// The job's server can restart while a connection that was made beside it is open.
	beside := must(s.connectTo("allowed.test:5432"))
	must(beside.Write([]byte("x")))
	must(beside.Read(make([]byte, 1)))
	own.Close()
	must(s.listen("tcp", ":5432")).Close()

	serveOn(t, must(s.listen("tcp", "127.0.0.1:5432")), echo)
	s.wantEcho("allowed.test:5432")
}

func TestListedLoopbackPortLeadsToTheHost(t *testing.T) {
	ns, events := newNamespace(t), make(chan Event, 8)
	serveOn(t, must(net.Listen("tcp", "127.0.0.1:5432")), echo)
	s := &site{t: t, ns: ns, events: events}
	s.rules = allow("127.0.0.1 5432", "::1 5432", "db.test 5432", "127.0.0.1 6000")
	s.rules.pinned = map[string]string{"db.test": "127.0.0.1"}
	defer must(s.listen("tcp", "127.0.0.1:6000")).Close()
	s.Gate = must(Open(Options{Socket: ns.socket, Rules: s.currentRules, Report: func(e Event) { events <- e }}))
	defer s.Close()

	s.wantReported(PortClash)
	for _, address := range []string{"127.0.0.1:5432", "[::1]:5432", "db.test:5432"} {
		s.wantEcho(address)
	}
}

func TestPublish(t *testing.T) {
	s := newSite(t, allow(), Options{})
	if err := s.Publish(8080, 3000); err != nil {
		t.Fatal(err)
	}
	if err := s.Publish(8080, 3001); !errors.Is(err, unix.EADDRINUSE) ||
		!strings.Contains(err.Error(), "127.0.0.1:8080") {
		t.Errorf("a port in use: %v", err)
	}
	visit := func() (string, error) {
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:8080")))
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return exchange(conn, "hi")
	}
	if reply, _ := visit(); reply != "" {
		t.Errorf("with no server: %q", reply)
	}
	s.wantReported(Failed)
	for _, address := range []string{"127.0.0.1:3000", "[::1]:3000"} {
		listener := must(s.listen("tcp", address))
		serveOn(t, listener, func(conn *net.TCPConn) { echo(conn); fmt.Fprint(conn, "!") })
		reply, err := visit()
		if e := s.nextEvent(); reply != "hi!" || e.Kind != Inbound || e.Sent != 3 || e.Received != 2 {
			t.Errorf("%s: %q, %v, %+v", address, reply, err, e)
		}
		listener.Close()
	}
}

func TestLimitIsShared(t *testing.T) {
	opts := Options{Limit: NewLimit(1)}
	first, second := newSite(t, allow("allowed.test 22"), opts), newSite(t, allow("allowed.test 22"), opts)
	first.serveWith(echo)
	second.serveWith(echo)
	must(first.connectTo("allowed.test:22"))
	second.wantRejected("allowed.test:22", TooMany)
	first.Close()
	second.wantEcho("allowed.test:22")
}

func TestIdleConnectionEnds(t *testing.T) {
	s := newSite(t, allow("allowed.test 443"), Options{IdleTimeout: 200 * time.Millisecond})
	s.serveWith(echo)
	conn, err := s.connectTo("allowed.test:443")
	if err == nil {
		_, err = io.ReadAll(conn)
	}
	if !errors.Is(err, unix.ECONNRESET) {
		t.Error(err)
	}
	s.wantReported(Idle)
}

func TestServerSpeaksFirstAndHalfCloses(t *testing.T) {
	s := newSite(t, allow("allowed.test 7"), Options{})
	heard := make(chan string)
	s.serveWith(func(conn *net.TCPConn) {
		text, _ := exchange(conn, "banner")
		heard <- text
	})
	conn := must(s.connectTo("allowed.test:7"))
	if banner := must(io.ReadAll(conn)); string(banner) != "banner" {
		t.Errorf("%q", banner)
	}
	must(exchange(conn, "late"))
	if text := <-heard; text != "late" {
		t.Errorf("%q", text)
	}
}

func TestServersResetIsNotAnEnd(t *testing.T) {
	s := newSite(t, allow("allowed.test 7"), Options{})
	s.serveWith(func(conn *net.TCPConn) { must(conn.Read(make([]byte, 1))); sockets.Reset(conn) })
	conn := must(s.connectTo("allowed.test:7"))
	must(conn.Write([]byte("x")))
	if _, err := io.ReadAll(conn); !errors.Is(err, unix.ECONNRESET) {
		t.Error(err)
	}
}

func TestManyLargeTransfersAtOnce(t *testing.T) {
	s := newSite(t, allow("allowed.test 7", publicAddress6+" 7"), Options{})
	s.serveWith(echo)
	var clients sync.WaitGroup
	for n := range 64 {
		clients.Go(func() {
			text := "\x00" + strings.Repeat(rand.Text(), 40<<10)
			conn := must(s.connectTo([]string{"allowed.test:7", "[" + publicAddress6 + "]:7"}[n%2]))
			if reply, err := exchange(conn, text); reply != text {
				t.Errorf("%d of %d bytes: %v", len(reply), len(text), err)
			}
		})
	}
	clients.Wait()
}

func TestCloseEndsEverything(t *testing.T) {
	before := descriptors()
	s := newSite(t, allow("allowed.test 7", "127.0.0.1 8"), Options{})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s.change(func() { s.server = listener.Addr().String() })
	if err := s.Publish(8081, 1); err != nil {
		t.Fatal(err)
	}
	client, server := must(s.connectTo("allowed.test:7")), must(listener.Accept())
	must(server.Write([]byte("x")))
	must(client.Read(make([]byte, 1)))

	s.Close()
	if e := s.wantReported(""); e.Received != 1 {
		t.Errorf("%+v", e)
	}
	for _, conn := range []net.Conn{client, server} {
		if _, err := io.ReadAll(conn); !errors.Is(err, unix.ECONNRESET) {
			t.Error(err)
		}
		conn.Close()
	}
	listener.Close()
	if err := s.Publish(8081, 1); !errors.Is(err, net.ErrClosed) {
		t.Error(err)
	}
	if left := openedSince(before); left != nil {
		t.Error("left open:", left)
	}
}

func TestFloodOfRefusalsIsCounted(t *testing.T) {
	const flood = 5 * refusalBurst
	s := newSite(t, allow(), Options{})
	for range flood {
		if _, err := s.connectTo(publicAddress + ":80"); !errors.Is(err, unix.ECONNREFUSED) {
			t.Fatal(err)
		}
	}
	s.Close()
	var total int64
	for len(s.events) > 0 {
		e := <-s.events
		total += e.Dropped
		if e.Kind != Overflow {
			total++
		}
	}
	if total != flood {
		t.Errorf("%d of %d are accounted for", total, flood)
	}
}

func TestThrottle(t *testing.T) {
	var th throttle
	now := time.Now()
	for range refusalBurst + 7 {
		th.admit(now)
	}
	if dropped := th.takeDropped(); dropped != 7 || !th.admit(now.Add(refusalInterval)) ||
		th.admit(now.Add(refusalInterval)) {
		t.Errorf("dropped %d, or refilled wrongly", dropped)
	}
}
