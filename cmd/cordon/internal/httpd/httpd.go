// Package httpd is what every HTTP front end of cordon needs: the listener with TLS and its caps on connections,
// bearer tokens, the checks of Host and Origin, and the routes /healthz, /readyz and /metrics.
package httpd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// lastRepliesTime is for the last replies, once the commands have been ended.
	lastRepliesTime = 2 * time.Second
	// maxHeader bounds the memory of a connection that has shown no token.
	maxHeader = 64 << 10
)

// A Server serves HTTP for a supervisor, on which Share has been called. Its exported fields are required.
type Server struct {
	Supervisor *supervisor.Supervisor
	Metrics    *Metrics
	Log        *slog.Logger

	listener *listener
	// certificate is nil without TLS.
	certificate atomic.Pointer[tls.Certificate]
	revocations revocations
}

// config returns the settings as they were last reloaded.
func (s *Server) config() policy.Server { return s.Supervisor.Server().Policy().Config.Server }

// LoadCertificate reads the configuration's certificate, if it has one. Once use is called, new connections get that.
func (s *Server) LoadCertificate(config policy.Server) (use func(), _ error) {
	if config.TLSCert == "" {
		return func() {}, nil
	}
	certificate, err := tls.LoadX509KeyPair(config.TLSCert, config.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("loading the TLS certificate: %w", err)
	}
	return func() { s.certificate.Store(&certificate) }, nil
}

// Listen opens the address, with TLS if the configuration has a certificate.
func (s *Server) Listen(address string) (net.Listener, error) {
	useCertificate, err := s.LoadCertificate(s.config())
	if err != nil {
		return nil, err
	}
	useCertificate()
	local, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	tcp, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, err
	}
	s.listener = &listener{
		TCPListener: tcp, maxAnonymous: s.Supervisor.Server().AnonymousConnections(), metrics: s.Metrics,
		bySource: map[netip.Addr]int{},
	}
	if s.certificate.Load() != nil {
		s.Log.Info("listening", "url", "https://"+tcp.Addr().String()+"/mcp")
		// This offers no HTTP/2, so a connection has one request at a time, and the cap on connections bounds those too.
		return tls.NewListener(s.listener, &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.Load(), nil },
			MinVersion:     tls.VersionTLS12,
		}), nil
	}
	s.Log.Info("listening", "url", "http://"+tcp.Addr().String()+"/mcp")
	if !local.IP.IsLoopback() {
		s.Log.Warn("tokens will cross the network unencrypted; use --tls-cert and --tls-key, or a proxy that has TLS")
	}
	return s.listener, nil
}

// Serve answers HTTP until ctx ends. It adds its own routes to those given.
func (s *Server) Serve(ctx context.Context, listener net.Listener, routes *http.ServeMux) error {
	routes.Handle("GET /metrics", s.RequireToken(http.HandlerFunc(s.serveMetrics)))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "ok") // A client that has gone needs no answer.
	})
	routes.HandleFunc("GET /readyz", s.serveReadiness)
	for _, path := range oauthRoutes() {
		routes.HandleFunc(path, serveNoOAuth)
	}

	server := &http.Server{
		Handler: s.guard(routes), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: maxHeader, ConnContext: withConnection,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// An older client's event stream never ends by itself.
	ending, cancel := context.WithTimeout(context.Background(), lastRepliesTime)
	defer cancel()
	if err := server.Shutdown(ending); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}

// serveReadiness needs no token, so its answer has no paths and no numbers.
func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	err := s.Supervisor.Server().CheckReady()
	if err == nil {
		_, _ = fmt.Fprintln(w, "ok") // A client that has gone needs no answer.
		return
	}
	s.Log.Debug("not ready", "error", err)
	state := "the audit log cannot be written"
	switch {
	case isKind(err, supervisor.KindShuttingDown):
		state = "draining"
	case isKind(err, supervisor.KindCapacity):
		state = "full"
	}
	http.Error(w, state, http.StatusServiceUnavailable)
}
