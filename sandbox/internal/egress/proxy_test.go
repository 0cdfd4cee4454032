package egress

import (
	"bufio"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

const credentials = "Basic dXNlcjpwQHNz" // user:p@ss

func proxyFrom(env map[string]string) *Proxy {
	return ParseProxy(func(name string) string { return env[name] })
}

// tunnelling is a proxy whose tunnels echo.
func tunnelling(targets chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != credentials || r.Host == "forbidden.test:443" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		targets <- r.Method + " " + r.RequestURI
		if conn, in, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			_, _ = io.Copy(conn, in)
		}
	}
}

func TestTunnelThroughProxy(t *testing.T) {
	for scheme, start := range map[string]func(http.Handler) *httptest.Server{"http": httptest.NewServer,
		"https": httptest.NewTLSServer} {
		targets := make(chan string, 1)
		server := start(tunnelling(targets))
		defer server.Close()
		rules := fakeRules{allow: []string{"* 443"}, pinned: map[string]string{"pinned.test": "10.0.0.5",
			"local.test": "127.0.0.1"}}
		proxy := proxyFrom(map[string]string{"HTTPS_PROXY": scheme + "://user:p%40ss@example.com:3128"})
		s := newSite(t, rules, Options{Proxy: proxy}, func(_ *Options, outside *upstream.Network) {
			if scheme == "https" {
				outside.Roots = x509.NewCertPool()
				outside.Roots.AddCert(server.Certificate())
			}
		})
		s.change(func() { s.server = server.Listener.Addr().String() })
		for name, want := range map[string]string{"allowed.test": "allowed.test", "unresolved.test": "unresolved.test",
			"pinned.test": "10.0.0.5"} {
			if e, got := s.wantEcho(name+":443"), <-targets; got != "CONNECT "+want+":443" ||
				e.Proxy != "example.com:3128" {
				t.Errorf("%s: %q, %+v", name, got, e)
			}
		}
		if e := s.wantRejected("forbidden.test:443", Failed); !strings.Contains(e.Detail, "403") {
			t.Errorf("%+v", e)
		}
		s.addRecords(map[string][]string{"mixed.test": {publicAddress, "10.0.0.1"}})
		s.wantRejected("mixed.test:443", Private)

		s.serveWith(echo)
		if e := s.wantEcho("local.test:443"); e.Proxy != "" {
			t.Errorf("loopback went to the proxy: %+v", e)
		}
	}
}

func TestPlainHTTPIsForwardedToProxy(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RequestURI, r.Header["Proxy-Authorization"], r.Header["Upgrade"])
	}))
	defer server.Close()
	proxy := proxyFrom(map[string]string{"http_proxy": "user:p%40ss@proxy.test"})
	s := newSite(t, allow("allowed.test 80"), Options{Proxy: proxy})
	s.change(func() { s.server = server.Listener.Addr().String() })
	conn := must(s.connectTo("allowed.test:80"))
	in := bufio.NewReader(conn)
	for _, text := range []string{get, upgrade, post + "Proxy-Authorization: mine\r\n\r\n"} {
		must(io.WriteString(conn, text))
		reply, err := http.ReadResponse(in, nil)
		if err != nil {
			t.Fatal(err)
		}
		if body := string(must(io.ReadAll(reply.Body))); body != "http://allowed.test/["+credentials+"] []" {
			t.Errorf("%q: %s", text, body)
		}
		reply.Body.Close()
	}
	for _, text := range []string{"TRACE" + get[3:], "SSH-2.0-x\r\n", "\x16\x03\x01",
		"CONNECT allowed.test:80 HTTP/1.1\r\n\r\n"} {
		if reply, _ := exchange(must(s.connectTo("allowed.test:80")), text); reply != "" {
			t.Errorf("%q: %q", text, reply)
		}
		s.wantReported(Unreadable)
	}
}

func TestTunnelThroughSOCKS(t *testing.T) {
	proxy := proxyFrom(map[string]string{"ALL_PROXY": "socks5://u:p@proxy.test"})
	s := newSite(t, allow("allowed.test 22"), Options{Proxy: proxy})
	s.serveWith(func(conn *net.TCPConn) {
		for _, turn := range [][2]string{
			{"\x05\x02\x00\x02", "\x05\x02"}, {"\x01\x01u\x01p", "\x01\x00"},
			{"\x05\x01\x00\x03\x0callowed.test\x00\x16", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"},
		} {
			if got := must(io.ReadAll(io.LimitReader(conn, int64(len(turn[0]))))); string(got) != turn[0] {
				t.Errorf("%q, want %q", got, turn[0])
			}
			fmt.Fprint(conn, turn[1])
		}
		echo(conn)
	})
	s.wantEcho("allowed.test:22")
	s.wantOutside("allowed.test", "proxy.test:1080")
}

func TestWhatGoesThroughTheProxy(t *testing.T) {
	const direct = ""
	web := map[string]string{"HTTPS_PROXY": "web:1"}
	gnome := map[string]string{"HTTPS_PROXY": "web:1", "all_proxy": "socks://all/"}
	broken := map[string]string{"HTTPS_PROXY": "web:1", "ALL_PROXY": "ftp://all"}
	excepted := map[string]string{"HTTPS_PROXY": "web:1", "NO_PROXY": publicAddress + ":443"}
	rules := fakeRules{pinned: map[string]string{"db.test": "10.0.0.5"}}
	const listedPort = 8443
	for _, row := range []struct {
		env  map[string]string
		name string
		port uint16
		want string
	}{
		{web, "allowed.test", 443, "web:1"}, {web, "db.test", 443, "web:1"}, {web, "allowed.test", 80, direct},
		{web, "allowed.test", 22, direct}, {web, "db.test", 5432, direct}, {web, "unresolved.test", 22, "web:1"},
		{web, "allowed.test", listedPort, "web:1"}, {web, "db.test", listedPort, "web:1"},
		{gnome, "allowed.test", 22, "all:1080"}, {gnome, "allowed.test", 80, "all:1080"},
		{gnome, "db.test", 5432, direct},
		{broken, "allowed.test", 443, "web:1"}, {broken, "allowed.test", 22, "$ALL_PROXY"},
		{excepted, "allowed.test", 443, direct},
	} {
		// The fake dialer has no server, so every connection fails, and its event says which way it went.
		s := &site{t: t, records: map[string][]string{"allowed.test": {publicAddress}}}
		isListed := func(port uint16) bool { return port == listedPort }
		g := newGate(Options{Proxy: proxyFrom(row.env), IsProxyPort: isListed}, s.fakeNetwork())
		e := Event{Reason: Failed}
		_, err := g.dial(target{name: row.name, port: row.port, rules: rules}, &e)
		e.Detail = err.Error()
		isUnusable := strings.HasPrefix(row.want, "$")
		if e.Proxy != row.want || isUnusable != (len(s.dialled) == 0) ||
			e.PassedProxyBy() != (row.want == direct && row.port != 80 && row.port != 443) {
			t.Errorf("%+v: %+v, dialled %q", row, e, s.dialled)
		}
	}
}
