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
	return must(ParseProxy(func(name string) string { return env[name] }))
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
