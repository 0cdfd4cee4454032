package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

type callKey struct{}

// A call is what the guard and a tool's handler tell each other.
type call struct {
	token   string
	handled bool
	status  supervisor.Status
	// unanswered is the result to give if the question that is out cannot be put.
	unanswered *mcp.CallToolResult
}

// guard finds the caller's token, records the calls that the SDK refuses by
// itself, and keeps a panic from ending the server.
func (s *Server) guard(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (result mcp.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				s.Log.Error("a request panicked", "method", method, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
				result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "internal error; the server's log has the details"}
			}
		}()
		tool, ok := request.(*mcp.CallToolRequest)
		if !ok || tool.Params == nil {
			// A client that is looking around will soon call.
			if extra := request.GetExtra(); s.HTTP && extra != nil && bearer(extra.Header) != "" {
				s.supervisor.KeepReady(bearer(extra.Header))
			}
			return next(ctx, method, request)
		}

		c := &call{token: s.Token}
		if s.HTTP {
			// From this request, not from the context, which is that of the one that opened the session.
			// With no token the supervisor would take the caller for the operator.
			if tool.Extra != nil {
				c.token = bearer(tool.Extra.Header)
			}
			if c.token == "" {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: "a bearer token is required"}
			}
		}
		began, name := time.Now(), tool.Params.Name
		tool.Params.Arguments = withoutNulls(tool.Params.Arguments)
		result, err = next(context.WithValue(ctx, callKey{}, c), method, request)
		if err != nil && c.unanswered != nil {
			result, err = c.unanswered, nil
		}

		reason := err
		if outcome, ok := result.(*mcp.CallToolResult); ok && outcome != nil && err == nil {
			reason = outcome.GetError()
		}
		switch {
		case !c.handled:
			c.status = s.supervisor.Reject(c.token, name+" "+string(tool.Params.Arguments), fmt.Sprint(reason)).Status
			name = "malformed" // a caller must not get to invent labels
		case c.status == "" && reason != nil:
			c.status = supervisor.StatusError
		case c.status == "":
			c.status = supervisor.StatusSuccess
		}
		s.metrics.count(name, c.status, time.Since(began))
		s.Log.Debug("call", "tool", name, "status", c.status, "duration", time.Since(began))
		return result, err
	}
}

func bearer(header http.Header) string {
	if words := strings.Fields(header.Get("Authorization")); len(words) == 2 && strings.EqualFold(words[0], "bearer") {
		return words[1]
	}
	return ""
}

// withoutNulls takes a null argument as one that was not given, which is what clients mean by it.
func withoutNulls(arguments json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(arguments, &fields) != nil {
		return arguments
	}
	given := len(fields)
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	if len(fields) == given {
		return arguments
	}
	cleaned, err := json.Marshal(fields)
	if err != nil {
		return arguments
	}
	return cleaned
}
