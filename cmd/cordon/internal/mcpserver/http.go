package mcpserver

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// statelessRevision is the first revision of the protocol that has no sessions.
	statelessRevision = "2026-07-28"
	maxBody           = 4 << 20
	// connectionsPerSession allows for older clients that reconnect without saying goodbye.
	connectionsPerSession = 4
	// drainTime is for the last replies, once the commands have been ended.
	drainTime = 2 * time.Second
)

// Listen opens the address, with TLS if the configuration has a certificate.
func (s *Server) Listen(address string) (net.Listener, error) {
	described := s.policy.Config.Server
	var secure *tls.Config
	if described.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(described.TLSCert, described.TLSKey)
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

// Serve answers HTTP until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.Handle("/mcp", s.requireToken(s.mcpHandler()))
	routes.Handle("GET /metrics", s.requireToken(http.HandlerFunc(s.serveMetrics)))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })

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
	patience, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if err := server.Shutdown(patience); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}

// mcpHandler has one handler for each era of the protocol, since neither serves both in full.
func (s *Server) mcpHandler() http.Handler {
	config := s.policy.Config
	server := func(*http.Request) *mcp.Server { return s.mcp }
	// The SDK's own check of the host would also refuse a local reverse proxy.
	stateless := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		Stateless: true, PropagateRequestCancellation: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	stateful := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		SessionTimeout: time.Duration(config.Security.SessionTimeout), DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		most := connectionsPerSession * config.Limits.MaxSessions
		switch {
		case r.ContentLength > maxBody:
			s.turnAway(w, r, http.StatusRequestEntityTooLarge, supervisor.CodeUnauthorized, "the request is larger than the limit of 4 MiB")
		case r.Header.Get("MCP-Protocol-Version") >= statelessRevision:
			stateless.ServeHTTP(w, r)
		case most > 0 && r.Header.Get("Mcp-Session-Id") == "" && s.connections() >= most:
			s.turnAway(w, r, http.StatusServiceUnavailable, supervisor.CodeExecution,
				fmt.Sprintf("%d MCP sessions are open, which is the most that limits.max_sessions allows; close one, or wait for one to time out", most))
		default:
			stateful.ServeHTTP(w, r)
		}
	})
}

func (s *Server) connections() (n int64) {
	for session := range s.mcp.Sessions() {
		if session.ID() != "" {
			n++
		}
	}
	return n
}

// turnAway refuses a request that has not reached the supervisor, and so has no record yet.
func (s *Server) turnAway(w http.ResponseWriter, r *http.Request, status, code int, message string) {
	s.supervisor.NoteRefusal(r.RemoteAddr, message)
	refuse(w, status, code, message)
}

func refuse(w http.ResponseWriter, status, code int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // a client that has gone needs no answer
		Error supervisor.Error `json:"error"`
	}{supervisor.Error{Code: code, Message: message}})
}

func (s *Server) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := s.supervisor.Authenticate(bearer(r.Header), r.RemoteAddr)
		if refusal, ok := errors.AsType[*supervisor.Error](err); ok && refusal.Code == supervisor.CodeToken {
			s.metrics.refusedTokens.Add(1)
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, refusal.Code, refusal.Message)
			return
		} else if err != nil {
			refuse(w, http.StatusInternalServerError, supervisor.CodeExecution, err.Error())
			return
		}
		// This is how the SDK learns whose an MCP session is, and keeps other tokens out of it.
		known := func(context.Context, string, *http.Request) (*auth.TokenInfo, error) {
			return &auth.TokenInfo{UserID: id}, nil
		}
		auth.RequireBearerToken(known, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})(next).ServeHTTP(w, r)
	})
}

// checkHostAndOrigin keeps a web page from reaching the server through its visitor's browser.
func (s *Server) checkHostAndOrigin(next http.Handler) http.Handler {
	described := s.policy.Config.Server
	listed := func(list []string, text string) bool {
		return slices.ContainsFunc(list, func(entry string) bool { return strings.EqualFold(strings.TrimSuffix(entry, "/"), text) })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin")
		// Rebinding needs a name that the attacker controls, which an address is not.
		_, notAddress := netip.ParseAddr(host)
		ours := notAddress == nil || strings.EqualFold(host, "localhost") || listed(described.AllowedHosts, host) || listed(described.AllowedHosts, r.Host)
		switch {
		case !ours:
			s.turnAway(w, r, http.StatusForbidden, supervisor.CodeUnauthorized, fmt.Sprintf("the host %q is not in server.allowed_hosts", host))
		case origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host && !listed(described.AllowedOrigins, origin):
			s.turnAway(w, r, http.StatusForbidden, supervisor.CodeUnauthorized, fmt.Sprintf("the origin %q is not in server.allowed_origins", origin))
		default:
			next.ServeHTTP(w, r)
		}
	})
}
