// Package httpd is what every HTTP front end of cordon needs: the listener with TLS, bearer
// tokens, the checks of Host and Origin, and the routes /healthz and /metrics.
package httpd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// drainTime is for the last replies, once the commands have been ended.
const drainTime = 2 * time.Second

// A Server serves HTTP for a supervisor. All its fields are required.
type Server struct {
	Config     policy.Server
	Supervisor *supervisor.Supervisor
	Metrics    *Metrics
	Log        *slog.Logger
}

// Listen opens the address, with TLS if the configuration has a certificate.
func (s *Server) Listen(address string) (net.Listener, error) {
	var secure *tls.Config
	if s.Config.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(s.Config.TLSCert, s.Config.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("loading the TLS certificate: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	if secure != nil {
		s.Log.Info("listening", "url", "https://"+listener.Addr().String()+"/mcp")
		return tls.NewListener(listener, secure), nil
	}
	s.Log.Info("listening", "url", "http://"+listener.Addr().String()+"/mcp")
	if bound, ok := listener.Addr().(*net.TCPAddr); ok && !bound.IP.IsLoopback() {
		s.Log.Warn("tokens will cross the network unencrypted; use --tls-cert and --tls-key, or a proxy that has TLS")
	}
	return listener, nil
}

// Serve answers HTTP until ctx ends. It adds its own routes to those given.
func (s *Server) Serve(ctx context.Context, listener net.Listener, routes *http.ServeMux) error {
	routes.Handle("GET /metrics", s.RequireToken(http.HandlerFunc(s.serveMetrics)))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "ok") // A client that has gone needs no answer.
	})

	server := &http.Server{
		Handler: s.checkHostAndOrigin(routes), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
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
	draining, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if err := server.Shutdown(draining); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
