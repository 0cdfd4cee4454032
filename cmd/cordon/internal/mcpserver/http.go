package mcpserver

import (
	"context"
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
	// bodyTime is how long a request may take over its body.
	bodyTime = time.Minute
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
	server := func(*http.Request) *mcp.Server { return s.mcp }
	// The SDK's own check of the host would also refuse a local reverse proxy.
	stateless := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		Stateless: true, PropagateRequestCancellation: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	stateful := mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{
		DisableLocalhostProtection: true, MaxRequestBodyBytes: maxBody,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// net/http lifts the deadline at the end of the body. This fails only if the connection is already closed.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTime))
		}
		switch {
		case r.ContentLength > maxBody:
			front.Refuse(w, r, http.StatusRequestEntityTooLarge, supervisor.Error{
				Code: supervisor.CodeUnauthorized, Kind: supervisor.KindInvalid,
				Message: "the request is larger than the limit of 4 MiB",
			})
		case r.Header.Get("MCP-Protocol-Version") >= statelessRevision:
			stateless.ServeHTTP(w, r)
		default:
			s.serveStateful(front, stateful, w, r)
		}
	})
}
