package test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// greeting is what the tests' servers answer.
const greeting = "hello from outside"

func greet(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, greeting) }

// pinNames leads the tests' names to the host's loopback, and allows none. The settings are further keys of the section.
func (f *fixture) pinNames(settings ...string) {
	f.configure("network:\n  hosts: {allowed.test: 127.0.0.1, other.test: 127.0.0.1}\n  " + strings.Join(settings, "\n  "))
}

// An origin is a server on the host's loopback.
type origin struct {
	port string
	// host is allowed.test with the port, and other is other.test.
	host, other string
	// visits counts connections, or for HTTP requests.
	visits atomic.Int32
	// authority is the certificate that a client must trust, if the origin speaks TLS.
	authority string
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

func originAt(address string) *origin {
	port := portOf(address)
	return &origin{port: port, host: "allowed.test:" + port, other: "other.test:" + port}
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return portOf(listener.Addr().String())
}

func tcpOrigin(t testing.TB, handle func(*net.TCPConn)) *origin {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	o := originAt(listener.Addr().String())
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			o.visits.Add(1)
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return o
}

func echoOrigin(t testing.TB) *origin {
	return tcpOrigin(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
}

func unstartedOrigin(t testing.TB, handle http.HandlerFunc) (*origin, *httptest.Server) {
	server := httptest.NewUnstartedServer(nil)
	t.Cleanup(server.Close)
	o := originAt(server.Listener.Addr().String())
	// Handshakes that the gate cuts short are expected.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.visits.Add(1)
		handle(w, r)
	})
	return o, server
}

func httpOrigin(t testing.TB, handle http.HandlerFunc) *origin {
	o, server := unstartedOrigin(t, handle)
	server.Start()
	return o
}

// httpsOrigin has one certificate for both names, so that only the gate can tell them apart.
func httpsOrigin(t testing.TB, handle http.HandlerFunc) *origin {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, DNSNames: []string{"allowed.test", "other.test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	o, server := unstartedOrigin(t, handle)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	server.StartTLS()
	o.authority = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return o
}

// trust sets the variables that a user with a company's CA has. The file is ca.pem in the workspace.
func (f *fixture) trust(o *origin) {
	file := f.write("ws/ca.pem", o.authority)
	f.env = append(f.env, "SSL_CERT_FILE="+file, "CURL_CA_BUNDLE="+file, "NODE_EXTRA_CA_CERTS="+file)
}

// awaitConnection returns the first record of the gate's that matches. One that was allowed is written only when it has ended.
func (f *fixture) awaitConnection(matches func(audit.Network) bool) (found audit.Record) {
	f.t.Helper()
	eventually(f.t, "a connection's record", func() bool {
		records := f.records()
		i := slices.IndexFunc(records, func(r audit.Record) bool { return r.Network != nil && matches(*r.Network) })
		if i >= 0 {
			found = records[i]
		}
		return i >= 0
	})
	return found
}

func (o *origin) wantVisits(t testing.TB, want int32) {
	t.Helper()
	if got := o.visits.Load(); got != want {
		t.Errorf("the server had %d visits, want %d", got, want)
	}
}

func curl(host string) string { return "curl -fsS http://" + host + "/" }

// dialOn opens a connection on one of bash's descriptors.
func dialOn(descriptor, host string) string {
	return "exec " + descriptor + "<>/dev/tcp/" + strings.Replace(host, ":", "/", 1)
}

// exitOf is outcomeOf for a result that may have hints.
func exitOf(result supervisor.Result) outcome {
	// Otherwise a command that never ran fails its test with no cause.
	if result.Error != nil {
		result.Stderr += result.Error.Message
	}
	return outcome{result.Stdout, result.Stderr, result.ExitCode}
}
