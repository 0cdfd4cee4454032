package e2e

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

const proxyPassword, proxyLogin = "hunter2", "bWU6aHVudGVyMg" // The latter is me:hunter2.

// proxies are an HTTP proxy and a SOCKS5 proxy that demand a password, and note what they are asked for.
type proxies struct {
	http, socks string

	mu    sync.Mutex
	asked []string
}

func startProxies(t *testing.T) *proxies {
	p := new(proxies)
	p.http = "127.0.0.1:" + harness.HTTPOrigin(t, p.serveHTTP).Port
	p.socks = "127.0.0.1:" + harness.TCPOrigin(t, p.serveSOCKS).Port
	return p
}

func (p *proxies) note(request string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = append(p.asked, request)
}

// take returns what has been asked since its last call.
func (p *proxies) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	asked := strings.Join(p.asked, ", ")
	p.asked = nil
	return asked
}

// tunnel sends near the reply, and joins it to address. The client reports any failure.
func tunnel(near net.Conn, reply, address string) {
	defer near.Close()
	far, err := net.Dial("tcp", strings.Replace(address, "unresolved.test", harness.PublicAddress, 1))
	if err != nil {
		return
	}
	defer far.Close()
	_, _ = io.WriteString(near, reply)
	go func() { _, _ = io.Copy(near, far) }()
	_, _ = io.Copy(far, near)
}

func (p *proxies) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Proxy-Authorization") != "Basic "+proxyLogin+"==" {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	p.note(r.Method + " " + r.RequestURI)
	if r.Method != http.MethodConnect {
		forward := httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: new(http.Transport)}
		forward.ServeHTTP(w, r)
	} else if near, _, err := http.NewResponseController(w).Hijack(); err == nil {
		tunnel(near, "HTTP/1.1 200 OK\r\n\r\n", r.Host)
	}
}

// serveSOCKS speaks as much of RFC 1928 and RFC 1929 as a client that sends a name needs.
func (p *proxies) serveSOCKS(conn *net.TCPConn) {
	read := func(n int) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(conn, data) // Zeros make no valid request.
		return data
	}
	counted := func(skip int) string { return string(read(int(read(skip + 1)[skip]))) }
	counted(1)
	fmt.Fprint(conn, "\x05\x02")
	if counted(1) != "me" || counted(0) != proxyPassword {
		fmt.Fprint(conn, "\x01\x01")
		return
	}
	fmt.Fprint(conn, "\x01\x00")
	address := counted(4) + ":" + strconv.Itoa(int(binary.BigEndian.Uint16(read(2))))
	p.note("SOCKS " + address)
	tunnel(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00", address)
}

func TestNetworkUpstreamProxy(t *testing.T) {
	harness.InNetworkNamespace(t, func(t *testing.T) {
		_, secure := webOrigins(t)
		harness.HTTPOriginOn(t, harness.PublicAddress+":8080", harness.Greet)
		harness.HTTPOriginOn(t, harness.PrivateAddress+":5432", harness.Greet)
		p := startProxies(t)
		login := "://me:" + proxyPassword + "@"
		web := []string{"HTTP_PROXY=http" + login + p.http, "HTTPS_PROXY=http" + login + p.http}
		const both = "http://allowed.test https://allowed.test"
		harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
			f.Configure("network:\n  hosts: {db.test: " + harness.PrivateAddress + "}\n" +
				"  allow: [allowed.test, 'db.test:5432', '*.test:8080', '*.test:8081']")
			f.Trust(secure)
			var seen strings.Builder
			run := func(urls, asked string, variables ...string) harness.Outcome {
				t.Helper()
				cmd := f.Command("run", "-c", "{ env; cat /proc/*/environ /proc/*/cmdline; } > seen 2>&-; "+
					"curl --fail-early -fsS "+urls)
				cmd.Env = slices.Concat(cmd.Env, variables)
				got := f.Finish(cmd)
				seen.WriteString(got.Stdout + got.Stderr + f.Read("ws/seen"))
				if took := p.take(); took != asked {
					t.Errorf("%s with %q: the proxies were asked for %q, want %q", urls, variables, took, asked)
				}
				return got
			}
			run(both+" allowed.test:8080 db.test:5432 unresolved.test:8080",
				"GET http://allowed.test/, CONNECT allowed.test:443, CONNECT unresolved.test:8080", web...).
				Want(t, 0, strings.Repeat(harness.Greeting, 5))
			run(both+" allowed.test:8080 db.test:5432",
				"SOCKS allowed.test:80, SOCKS allowed.test:443, SOCKS allowed.test:8080",
				"all_proxy=socks"+login+p.socks+"/").
				Want(t, 0, strings.Repeat(harness.Greeting, 4))
			run("db.test:5432", "CONNECT "+harness.PrivateAddress+":5432", web[1], "CORDON_NETWORK_PROXY_PORTS=all").
				Want(t, 0, harness.Greeting)
			run(both, "", append(web, "NO_PROXY=.test")...).Want(t, 0, harness.Greeting+harness.Greeting)
			run("allowed.test:8081", "", web...).Want(t, 7, "add 8081 to network.proxy_ports")

			// A variable that is of no use fails only what needs it, and that does not go direct.
			run("https://allowed.test allowed.test:8080", "CONNECT allowed.test:443", web[1],
				"ALL_PROXY=ftp"+login+p.socks).
				Want(t, 7, harness.Greeting, "ALL_PROXY cannot be used: its scheme must be")
			run("https://allowed.test", "", "HTTPS_PROXY=http://you:"+proxyPassword+"@"+p.http).
				Want(t, 7, "through the host's proxy failed", "407")
			run("https://allowed.test", "", "ALL_PROXY=socks5h://you:"+proxyPassword+"@"+p.socks).
				Want(t, 7, "through the host's proxy failed")

			f.AwaitConnection(func(n audit.Network) bool { return n.Proxy == p.http && n.BytesReceived > 0 })
			all := seen.String() + f.Read("state/audit.jsonl")
			if strings.Contains(all, proxyPassword) || strings.Contains(all, proxyLogin) {
				t.Errorf("the proxy's password got out:\n%s", all)
			}
		})
	})
}
