package test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// A client is an MCP client with a "cordon serve" of its own.
type client struct {
	*mcp.ClientSession
	t      testing.TB
	server *exec.Cmd
}

func (f *fixture) serve(flags ...string) *client {
	f.t.Helper()
	return f.serveTo(nil, flags...)
}

func (f *fixture) serveCommand(flags ...string) *exec.Cmd {
	// Emulation can take longer than the default timeout of a call.
	return f.command(append([]string{"serve", "--ro", binDir, "--timeout", patience.String()}, flags...)...)
}

func (f *fixture) serveTo(opts *mcp.ClientOptions, flags ...string) *client {
	f.t.Helper()
	cmd := f.serveCommand(flags...)
	cmd.Stderr = os.Stderr
	return f.connect(&mcp.CommandTransport{Command: cmd, TerminateDuration: patience}, cmd, opts, "")
}

// connect speaks the given revision of the protocol, or else the newest.
func (f *fixture) connect(transport mcp.Transport, server *exec.Cmd, opts *mcp.ClientOptions, revision string) *client {
	f.t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, opts).
		Connect(context.Background(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	check(f.t, err)
	f.t.Cleanup(func() { session.Close() })
	return &client{session, f.t, server}
}

// outputSchemas holds a *jsonschema.Resolved for each tool's name. Every server has the same.
var outputSchemas sync.Map

// CallTool also checks that the result fits the tool's schema, since strict clients drop one that does not.
func (c *client) CallTool(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	if _, known := outputSchemas.Load(params.Name); !known {
		for tool, err := range c.Tools(ctx, nil) {
			if err != nil {
				return nil, err
			}
			published, _ := json.Marshal(tool.OutputSchema) // it was JSON a moment ago
			schema, err := decode[*jsonschema.Schema](c.t, string(published)).Resolve(nil)
			check(c.t, err)
			outputSchemas.Store(tool.Name, schema)
		}
	}
	result, err := c.ClientSession.CallTool(ctx, params)
	if err == nil && result.StructuredContent != nil {
		stored, _ := outputSchemas.Load(params.Name)
		structured, _ := json.Marshal(result.StructuredContent) // as above
		if schema, listed := stored.(*jsonschema.Resolved); !listed {
			c.t.Errorf("%s gave a result, but is not listed", params.Name)
		} else if err := schema.Validate(decode[any](c.t, string(structured))); err != nil {
			c.t.Errorf("the result of %s does not fit its schema: %v", params.Name, err)
		}
	}
	return result, err
}

// raw calls a tool with arguments written as JSON.
func (c *client) raw(tool, format string, args ...any) outcome {
	c.t.Helper()
	result, err := c.CallTool(context.Background(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(fmt.Sprintf(format, args...))})
	check(c.t, err)
	if result.IsError {
		return outcome{stdout: text(c.t, result), status: 1}
	}
	return outcome{stdout: text(c.t, result)}
}

// arguments are those of any tool.
type arguments struct {
	Command    string   `json:"command"`
	Args       []string `json:"args,omitempty"`
	Stdin      string   `json:"stdin,omitempty"`
	Timeout    float64  `json:"timeout,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	SessionID  string   `json:"session_id,omitempty"`
	Background bool     `json:"background,omitempty"`
	PTY        bool     `json:"pty,omitempty"`
}

func text(t testing.TB, result *mcp.CallToolResult) string {
	t.Helper()
	if len(result.Content) == 1 {
		if content, ok := result.Content[0].(*mcp.TextContent); ok {
			return content.Text
		}
	}
	t.Fatalf("want one text block, got %v", result.Content)
	return ""
}

// call returns a tool's value, having checked that both forms of the result carry all of it.
func call[Out, In any](c *client, tool string, in In) (value Out, isError bool) {
	c.t.Helper()
	result, err := c.CallTool(context.Background(), &mcp.CallToolParams{Name: tool, Arguments: in})
	check(c.t, err)
	structured, err := json.Marshal(result.StructuredContent)
	check(c.t, err)
	value = decode[Out](c.t, text(c.t, result))
	if !reflect.DeepEqual(value, decode[Out](c.t, string(structured))) {
		c.t.Errorf("the text and the structured content differ:\n%s\n%s", text(c.t, result), structured)
	}
	return value, result.IsError
}

func (c *client) run(tool string, in arguments) supervisor.Result {
	c.t.Helper()
	result, isError := call[supervisor.Result](c, tool, in)
	if isError != (result.Error != nil || result.TimedOut) {
		c.t.Errorf("isError is %v for %+v", isError, result)
	}
	return result
}

func (c *client) bash(script string) supervisor.Result {
	c.t.Helper()
	return c.run("run_bash", arguments{Command: script})
}

// output runs a script that must succeed.
func (c *client) output(script string) string {
	c.t.Helper()
	result := c.bash(script)
	if result.Status != supervisor.StatusSuccess {
		c.t.Fatalf("%s: %+v (%v)", script, result, result.Error)
	}
	return result.Stdout
}

// start runs a call in the background. Its result is nil if the call was cancelled or the server ended.
func (c *client) start(ctx context.Context, in arguments) (wait func() *supervisor.Result) {
	done := make(chan *mcp.CallToolResult, 1)
	go func() {
		result, _ := c.CallTool(ctx, &mcp.CallToolParams{Name: "run_bash", Arguments: in})
		done <- result
	}()
	return func() *supervisor.Result {
		if result := <-done; result != nil {
			return new(decode[supervisor.Result](c.t, text(c.t, result)))
		}
		return nil
	}
}
