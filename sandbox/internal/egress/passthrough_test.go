package egress

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	get      = "GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"
	getOther = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	post     = "POST / HTTP/1.1\r\nHost: allowed.test\r\n"
	upgrade  = "GET / HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: websocket\r\n\r\n"
)

func TestTLSThroughTheGate(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	s := newSite(t, allow("allowed.test 443"), Options{})
	s.change(func() { s.server = server.Listener.Addr().String() })
	handshake := func(name string) error {
		return tls.Client(must(s.connectTo("allowed.test:443")),
			&tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	}
	if err := handshake("allowed.test"); err != nil {
		t.Error(err)
	}
	if handshake("other.test") == nil {
		t.Error("another name got through")
	}
	if e := s.wantReported(Mismatch); e.Claimed != "other.test" || e.Sent != 0 {
		t.Errorf("%+v", e)
	}
}

func TestCheckHoldsAfterTheServerHasSpokenAndOnLaterRequests(t *testing.T) {
	s := newSite(t, allow("allowed.test 8080"), Options{})
	s.serveWith(func(conn *net.TCPConn) { must(conn.Write([]byte("banner"))); echo(conn) })
	conn := must(s.connectTo("allowed.test:8080"))
	must(io.ReadFull(conn, make([]byte, len("banner"))))
	// The server's echo of each part shows that the gate held nothing back.
	for _, part := range []string{"POST", post[4:] + "Content-Length: 100000\r\n\r\n", strings.Repeat("a", 100000),
		get} {
		must(io.WriteString(conn, part))
		must(io.ReadFull(conn, make([]byte, len(part))))
	}
	if reply, _ := exchange(conn, getOther); reply != "" {
		t.Errorf("%q", reply)
	}
	s.wantReported(Mismatch)
}

func TestConnectionToAnAddressRequestsOnlyAllowedHosts(t *testing.T) {
	rules := fakeRules{allow: []string{"allowed.test 80", "2a00::1 80"}, deny: []string{"denied.test 80"}}
	s := newSite(t, rules, Options{})
	s.serveWith(echo)
	for host, want := range map[string]Reason{
		"[2a00::1]": "", "[2a00:0::1]:80": "", "allowed.test": "",
		"[2a00::2]": Mismatch, "other.test": Mismatch, "denied.test": Denied, "a b": Unreadable,
	} {
		request := strings.Replace(get, "allowed.test", host, 1)
		reply, _ := exchange(must(s.connectTo("[2a00::1]:80")), request)
		if e := s.nextEvent(); e.Reason != want || (reply == request) != (want == "") {
			t.Errorf("%s: %q, %+v", host, reply, e)
		}
	}
}
