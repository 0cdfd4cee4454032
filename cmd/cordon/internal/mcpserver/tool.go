package mcpserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A reply is a tool's answer.
type reply[Out any] struct {
	value Out
	// text replaces the value's JSON as the text of the result.
	text *string
	// image, if not nil, takes the place of the text.
	image *mcp.ImageContent
	// failed marks a call that did not do its work. A command's non-zero exit is not that.
	failed bool
	// indented is for the tools that stand in for another server's, whose JSON was indented.
	indented bool
	// from is the supervisor's result behind it, if there is one.
	from supervisor.Result
}

// A handler gets the caller, which has none of the operator's methods, and the tool's arguments.
type handler[In, Out any] func(ctx context.Context, caller supervisor.Caller, in In) (reply[Out], error)

// addTool fills in both forms of the result itself: the SDK drops the typed one
// from a failed call, and clients differ in which of the two they show.
func addTool[In, Out any](s *Server, tool *mcp.Tool, handle handler[In, Out]) {
	tool.InputSchema, tool.OutputSchema = inputSchema[In](), outlineFor[Out]()
	if s.policy().Config.Server.FullSchemas {
		tool.OutputSchema = schemaFor[Out]()
	}
	mcp.AddTool(s.mcp, tool,
		func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
			c, ok := ctx.Value(callKey{}).(*call)
			if !ok {
				return nil, nil, errors.New("the call did not pass the middleware")
			}
			c.handled = true
			defer reportProgress(ctx, request)()
			dialog := &dialog{server: s, request: request, token: c.token}
			r, err := handle(ctx, s.supervisor.WithApprover(c.caller, dialog.ask), in)
			c.status = r.from.Status

			var result *mcp.CallToolResult
			if err == nil {
				result, err = r.result()
				// Codex shows the model only the structured content, if there is any. Other clients insist on it.
				if r.image != nil && isCodex(request) {
					result.StructuredContent = nil
				}
			}
			if coded, ok := errors.AsType[*supervisor.Error](err); ok {
				err = fmt.Errorf("error %d: %w", coded.Code, err)
			}
			if err != nil {
				result = &mcp.CallToolResult{}
				result.SetError(err)
			}
			if dialog.question != nil {
				c.unanswered = result
				return dialog.question, nil, nil
			}
			c.unanswered = nil
			return result, nil, nil
		})
}

func (r reply[Out]) result() (*mcp.CallToolResult, error) {
	structured, err := display.JSON(r.value, r.indented)
	text := string(structured)
	if r.text != nil {
		text = *r.text
	}
	var content mcp.Content = &mcp.TextContent{Text: text}
	if r.image != nil {
		content = r.image
	}
	return &mcp.CallToolResult{
		Content:           []mcp.Content{content},
		StructuredContent: json.RawMessage(structured), IsError: r.failed,
	}, err
}

// failure returns the error of a result with its hints, for a tool that has no field for them.
func failure(result supervisor.Result) error {
	if result.Error == nil {
		return nil
	}
	return &supervisor.Error{Code: result.Error.Code, Message: explain(result)}
}

func explain(result supervisor.Result) string {
	return strings.Join(append([]string{strings.TrimSuffix(result.Error.Message, ".") + "."}, result.Hints...), " ")
}

// Nearly every tool has this argument, so the server's instructions say what it is for, once.
type inSession struct {
	SessionID string `json:"session_id,omitempty" jsonschema:"Usually omit."`
}

// defaultSession is how results name the session that has no name.
const defaultSession = "default"

// session returns the caller in the session that the arguments name.
func (in inSession) session(caller supervisor.Caller) supervisor.Caller {
	// cmd-line-mcp's clients know the default session by the second name.
	if in.SessionID == defaultSession || in.SessionID == "claude_desktop_fixed_session" {
		return caller
	}
	return caller.InSession(in.SessionID)
}

// list keeps a required array from being sent as null.
func list[T any](items []T) []T { return append([]T{}, items...) }

func readOnly() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
}

func changes(destructive bool) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{DestructiveHint: &destructive, OpenWorldHint: new(false)}
}
