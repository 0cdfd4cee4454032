package mcpserver

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// statelessRevision is the first revision of the protocol that has no sessions.
	statelessRevision = "2026-07-28"
	maxBody           = 4 << 20
	// connectionsPerSession allows for older clients that reconnect without ending their MCP session.
	connectionsPerSession = 4
)

// Handler returns the handler of /mcp, which needs a token.
func (s *Server) Handler(front *httpd.Server) http.Handler {
	// This is how the SDK learns whose an MCP session is, and keeps other tokens out of it.
	identify := func(_ context.Context, _ string, r *http.Request) (*auth.TokenInfo, error) {
		return &auth.TokenInfo{UserID: httpd.PrincipalID(r)}, nil
	}
	bindSessions := auth.RequireBearerToken(identify, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})
	return front.RequireToken(bindSessions(s.transport(front)))
}

// transport has one of the SDK's handlers for the revisions with sessions and one for those
// without, since neither serves both.
func (s *Server) transport(front *httpd.Server) http.Handler {
	config := s.policy.Config
	server := func(*http.Request) *mcp.Server { return s.mcp }
	// The SDK's own check of the host would also refuse a local reverse proxy.
	stateless := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		Stateless: true, PropagateRequestCancellation: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	stateful := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		SessionTimeout:             time.Duration(config.Security.SessionTimeout),
		DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limit := connectionsPerSession * config.Limits.MaxSessions
		switch {
		case r.ContentLength > maxBody:
			front.Refuse(w, r, http.StatusRequestEntityTooLarge, supervisor.Error{
				Code: supervisor.CodeUnauthorized, Kind: supervisor.KindInvalid,
				Message: "the request is larger than the limit of 4 MiB",
			})
		case r.Header.Get("MCP-Protocol-Version") >= statelessRevision:
			stateless.ServeHTTP(w, r)
		case limit > 0 && r.Header.Get("Mcp-Session-Id") == "" && s.connections() >= limit:
			front.Refuse(w, r, http.StatusServiceUnavailable, supervisor.Error{
				Code: supervisor.CodeExecution, Kind: supervisor.KindCapacity,
				Message: fmt.Sprintf("%d MCP sessions are open, which is the most that limits.max_sessions allows; "+
					"close one, or wait for one to time out", limit),
			})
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
