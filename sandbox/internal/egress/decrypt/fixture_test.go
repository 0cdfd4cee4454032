package decrypt

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

const (
	// testHost is a name in the certificate of package httptest. No test looks it up.
	testHost  = "example.com"
	realValue = "made-up-value-4f9c1e7b2d8a6035c7e1b9d4"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testKeyring(hosts ...string) *Keyring {
	return must(NewKeyring(context.Background(), []Secret{{
		Name: "TOKEN", Hosts: hosts, Covers: func(string, netip.Addr, uint16) bool { return true },
		Value: func(context.Context) (string, error) { return realValue, nil },
	}}))
}

// A site is a server on loopback, and a gate in front of it.
type site struct {
	keyring *Keyring
	address string
	reports chan Request
	// stop ends the gate's connections, and waits for Serve to return. dialled counts the extra ones to the server.
	stop    func()
	dialled atomic.Int32
}

// newSite starts a server, which has HTTP/2 if the protocols do, and TLS unless they have it unencrypted.
func newSite(t *testing.T, protocols http.Protocols, handle http.HandlerFunc) *site {
	server := httptest.NewUnstartedServer(handle)
	server.Config.ErrorLog, server.Config.Protocols, server.EnableHTTP2 = discard, &protocols, protocols.HTTP2()
	roots := x509.NewCertPool()
	if protocols.UnencryptedHTTP2() {
		server.Start()
	} else {
		server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		if !protocols.HTTP2() {
			server.TLS.NextProtos = []string{"http/1.1"}
		}
		server.StartTLS()
		roots.AddCert(server.Certificate())
	}
	t.Cleanup(server.Close)

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := &site{keyring: testKeyring(testHost), address: listener.Addr().String(), reports: make(chan Request, 1000)}
	dial := func() Dialled { return dialled(must(net.Dial("tcp", server.Listener.Addr().String()))) }
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			serving.Go(func() {
				defer client.Close()
				Serve(ctx, client, Options{
					Keyring: s.keyring, Name: testHost, Port: 443, First: dial(), Roots: roots, Tasks: task.NewGroup(nil),
					Report: func(r Request) { s.reports <- r },
					Dial: func(bool) (Dialled, error) {
						s.dialled.Add(1)
						extra := dial()
						extra.Release = func() { s.dialled.Add(-1) }
						return extra, nil
					},
				})
			})
		}
	})
	s.stop = func() {
		cancel()
		listener.Close()
		serving.Wait()
	}
	t.Cleanup(s.stop)
	return s
}

func dialled(socket net.Conn) Dialled {
	return Dialled{Conn: upstream.Conn{Socket: socket}, IsLoopback: true}
}

func (s *site) tlsConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(s.keyring.authority.certificate)
	return &tls.Config{RootCAs: roots, ServerName: testHost}
}

// client returns one whose every connection leads to the gate.
func (s *site) client(protocols http.Protocols) *http.Client {
	return &http.Client{Transport: &http.Transport{
		Protocols: &protocols, DisableCompression: true, TLSClientConfig: s.tlsConfig(), MaxConnsPerHost: 1,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", s.address) },
	}}
}

// request returns one with the placeholder. headers are pairs of a name and a value.
func (s *site) request(method, path string, body io.Reader, headers ...string) *http.Request {
	r := must(http.NewRequest(method, "https://"+testHost+path, body))
	r.Header.Set("Authorization", "Bearer "+s.keyring.Placeholder("TOKEN"))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

// fetch returns the response with its whole body, and the error that ended that.
func fetch(t *testing.T, client *http.Client, r *http.Request) (http.Response, string, error) {
	t.Helper()
	res, err := client.Do(r)
	if err != nil {
		return http.Response{}, "", err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return *res, string(body), err
}

func only(set func(*http.Protocols, bool)) (p http.Protocols) {
	set(&p, true)
	return p
}

var (
	http1 = only((*http.Protocols).SetHTTP1)
	http2 = only((*http.Protocols).SetHTTP2)
	h2c   = only((*http.Protocols).SetUnencryptedHTTP2)
)

// inEachVersion runs a test for each pair of versions that a client and a server can have over TLS.
func inEachVersion(t *testing.T, handle http.HandlerFunc, test func(*testing.T, *site, *http.Client)) {
	for name, pair := range map[string][2]http.Protocols{"1 to 1": {http1, http1}, "2 to 1": {http2, http1}, "2 to 2": {http2, http2}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, pair[1], handle)
			test(t, s, s.client(pair[0]))
		})
	}
}
