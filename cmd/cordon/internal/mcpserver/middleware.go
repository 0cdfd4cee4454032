package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"runtime/debug"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/sandbox/supervisor"
)

type callKey struct{}

// A call is what the middleware and a tool's handler tell each other.
type call struct {
	caller  supervisor.Caller
	token   string
	handled bool
	status  supervisor.Status
	// unanswered is the result to give if the client cannot be asked the question that the tool has returned.
	unanswered *mcp.CallToolResult
}

// middleware finds the caller, records the calls that the SDK refuses by
// itself, and keeps a panic from ending the server.
func (s *Server) middleware(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (result mcp.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				s.Log.Error("a request panicked", "method", method, "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
				result, err = nil,
					&jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "internal error; the server's log has the details"}
			}
		}()
		ctx, leave := s.enterSession(ctx, request)
		defer leave()
		c := &call{}
		c.caller, c.token = s.callerOf(request)
		tool, ok := request.(*mcp.CallToolRequest)
		if !ok || tool.Params == nil {
			// A client that is looking around will soon call a tool.
			if s.HTTP {
				c.caller.Prewarm(ctx)
			}
			result, err = next(ctx, method, request)
			s.describeOwnNetwork(ctx, c.caller, result)
			return result, err
		}

		began, name := time.Now(), tool.Params.Name
		tool.Params.Arguments = ownArguments(tool.Params.Arguments)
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
			c.status = c.caller.Reject(ctx, name+" "+string(tool.Params.Arguments), fmt.Sprint(reason)).Status
			name = "malformed" // A caller must not get to invent the labels of metrics.
		case c.status == "" && reason != nil:
			c.status = supervisor.StatusError
		case c.status == "":
			c.status = supervisor.StatusSuccess
		}
		s.Metrics.CountCall(name, c.status, time.Since(began))
		s.Log.Debug("call", "tool", name, "status", c.status, "duration", time.Since(began))
		return result, err
	}
}

// callerOf returns who makes a request. Over HTTP it also returns the token, which is empty
// if the request has none. That makes the zero principal, which the supervisor refuses.
func (s *Server) callerOf(request mcp.Request) (_ supervisor.Caller, token string) {
	if !s.HTTP {
		return s.supervisor.As(s.Principal), ""
	}
	// The header is this request's own. The context is that of the request which opened the MCP session.
	if extra := request.GetExtra(); extra != nil {
		token = httpd.Bearer(extra.Header)
	}
	return s.supervisor.As(supervisor.Bearer(token)), token
}

// ownArguments returns the arguments that are meant for the tool. A null is one that was not given, which is what
// clients mean by it. Any other unknown argument stays, to be refused: a call that ignored "cwd" would run elsewhere.
func ownArguments(arguments json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(arguments, &fields) != nil {
		return arguments
	}
	given := len(fields)
	delete(fields, geminiOrdering)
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
