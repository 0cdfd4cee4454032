package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
)

// A reply is a tool's answer.
type reply[Out any] struct {
	value Out
	// failed marks a call that did not do its work. A command's non-zero exit is not that.
	failed bool
	// indented is for the tools whose predecessor's text was.
	indented bool
}

// addTool fills in both forms of the result itself: the SDK drops the typed one
// from a failed call, and clients differ in which of the two they show.
func addTool[In, Out any](s *server, tool *mcp.Tool, handle func(context.Context, In) (reply[Out], error)) {
	tool.InputSchema, tool.OutputSchema = schemaFor[In](), schemaFor[Out]()
	mcp.AddTool(s.mcp, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		if handled, ok := ctx.Value(handledKey{}).(*bool); ok {
			*handled = true
		}
		r, err := handle(ctx, in)
		if err != nil {
			return nil, nil, err
		}
		text, err := display.JSON(r.value, r.indented)
		return &mcp.CallToolResult{
			Content:           []mcp.Content{&mcp.TextContent{Text: string(text)}},
			StructuredContent: json.RawMessage(text),
			IsError:           r.failed,
		}, nil, err
	})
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

func readOnly() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
}

// handledKey leads to a flag that says whether a call reached its handler.
type handledKey struct{}

// guard records the calls that the SDK refuses by itself, and keeps a panic from ending the server.
func (s *server) guard(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (result mcp.Result, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				result, err = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: fmt.Sprintf("internal error: %v", cause)}
			}
		}()
		call, ok := request.(*mcp.CallToolRequest)
		if !ok || call.Params == nil {
			return next(ctx, method, request)
		}

		call.Params.Arguments = withoutNulls(call.Params.Arguments)
		var handled bool
		result, err = next(context.WithValue(ctx, handledKey{}, &handled), method, request)
		if !handled {
			reason := err
			if refusal, ok := result.(*mcp.CallToolResult); ok && refusal != nil && err == nil {
				reason = refusal.GetError()
			}
			s.supervisor.Reject(call.Params.Name+" "+string(call.Params.Arguments), fmt.Sprint(reason))
		}
		return result, err
	}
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
