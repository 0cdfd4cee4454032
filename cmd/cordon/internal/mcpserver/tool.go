package mcpserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A reply is a tool's answer.
type reply[Out any] struct {
	value Out
	// text replaces the value's JSON as the text of the result.
	text *string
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
	tool.InputSchema, tool.OutputSchema = schemaFor[In](), schemaFor[Out]()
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
	return &mcp.CallToolResult{
		Content:           []mcp.Content{&mcp.TextContent{Text: text}},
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

type inSession struct {
	SessionID string `json:"session_id,omitempty" jsonschema:"Any name, for a separate session with its own /tmp and approvals. Usually omit it."`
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

func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err) // T is one of our own structs
	}
	dropNull(schema)
	return schema
}

// dropNull gives a property one type, since Gemini refuses a list of them. Ours
// are left out when they have no value, except a required one that is a pointer.
func dropNull(schema *jsonschema.Schema) {
	for name, property := range schema.Properties {
		if len(property.Types) == 2 && (property.Items != nil || !slices.Contains(schema.Required, name)) {
			property.Type, property.Types = property.Types[1], nil
		}
		dropNull(property)
	}
	if schema.Items != nil {
		dropNull(schema.Items)
	}
}

// list keeps a required array from being sent as null.
func list[T any](items []T) []T { return append([]T{}, items...) }

func readOnly() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
}

func changes(destructive bool) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{DestructiveHint: &destructive, OpenWorldHint: new(false)}
}
