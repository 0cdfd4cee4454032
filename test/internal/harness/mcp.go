package harness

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

// A Client is an MCP client with a "cordon serve" of its own.
type Client struct {
	*mcp.ClientSession
	T      testing.TB
	Server *exec.Cmd
	// outputSchemas holds a *jsonschema.Resolved for each tool's name.
	outputSchemas *sync.Map
}

// Serve starts a server on stdio, and returns a client of it. Both end with the test.
func (f *Fixture) Serve(flags ...string) *Client {
	f.T.Helper()
	return f.ServeTo(nil, flags...)
}

// ServeCommand returns a "cordon serve" command whose sandboxes can run the probe.
func (f *Fixture) ServeCommand(flags ...string) *exec.Cmd {
	// Emulation can take longer than the default timeout of a call.
	return f.Command(append([]string{"serve", "--ro", BinDir, "--timeout", Timeout.String()}, flags...)...)
}

// ServeTo is Serve for a client with the given options.
func (f *Fixture) ServeTo(opts *mcp.ClientOptions, flags ...string) *Client {
	f.T.Helper()
	cmd := f.ServeCommand(flags...)
	cmd.Stderr = os.Stderr
	return f.Connect(&mcp.CommandTransport{Command: cmd, TerminateDuration: Timeout}, cmd, opts, "")
}

// Connect opens an MCP session, which ends with the test. An empty revision means the protocol's newest.
func (f *Fixture) Connect(transport mcp.Transport, server *exec.Cmd, opts *mcp.ClientOptions, revision string) *Client {
	f.T.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, opts).
		Connect(context.Background(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	Check(f.T, err)
	f.T.Cleanup(func() { session.Close() })
	return &Client{session, f.T, server, new(sync.Map)}
}

// CallTool calls a tool, and checks that the result fits the tool's output schema. Strict clients drop a result that
// does not.
func (c *Client) CallTool(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	if _, known := c.outputSchemas.Load(params.Name); !known {
		for tool, err := range c.Tools(ctx, nil) {
			if err != nil {
				return nil, err
			}
			published, _ := json.Marshal(tool.OutputSchema) // it was JSON a moment ago
			schema, err := Decode[*jsonschema.Schema](c.T, string(published)).Resolve(nil)
			Check(c.T, err)
			c.outputSchemas.Store(tool.Name, schema)
		}
	}
	result, err := c.ClientSession.CallTool(ctx, params)
	if err == nil && result.StructuredContent != nil {
		stored, _ := c.outputSchemas.Load(params.Name)
		structured, _ := json.Marshal(result.StructuredContent) // as above
		if schema, listed := stored.(*jsonschema.Resolved); !listed {
			c.T.Errorf("%s gave a result, but is not listed", params.Name)
		} else if err := schema.Validate(Decode[any](c.T, string(structured))); err != nil {
			c.T.Errorf("the result of %s does not fit its schema: %v", params.Name, err)
		}
	}
	return result, err
}

// CallJSON calls a tool with the JSON arguments that format and args produce. The outcome's status is 1 if the result
// is an error.
func (c *Client) CallJSON(tool, format string, args ...any) Outcome {
	c.T.Helper()
	result, err := c.CallTool(context.Background(),
		&mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(fmt.Sprintf(format, args...))})
	Check(c.T, err)
	if result.IsError {
		return Outcome{Stdout: TextOf(c.T, result), Status: 1}
	}
	return Outcome{Stdout: TextOf(c.T, result)}
}

// Arguments are the arguments of the tools that run a command.
type Arguments struct {
	Command    string   `json:"command"`
	Args       []string `json:"args,omitempty"`
	Stdin      string   `json:"stdin,omitempty"`
	Timeout    float64  `json:"timeout,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
	SessionID  string   `json:"session_id,omitempty"`
	Background bool     `json:"background,omitempty"`
	PTY        bool     `json:"pty,omitempty"`

	Env       map[string]string `json:"env,omitempty"`
	KeepState bool              `json:"keep_state,omitempty"`
}

// TextOf returns the text of a result, which must have exactly one block.
func TextOf(t testing.TB, result *mcp.CallToolResult) string {
	t.Helper()
	if len(result.Content) == 1 {
		if content, ok := result.Content[0].(*mcp.TextContent); ok {
			return content.Text
		}
	}
	t.Fatalf("want one text block, got %v", result.Content)
	return ""
}

// Call calls a tool and returns its value. It checks that the text and the structured content are equal.
func Call[Out, In any](c *Client, tool string, in In) (value Out, isError bool) {
	c.T.Helper()
	result, err := c.CallTool(context.Background(), &mcp.CallToolParams{Name: tool, Arguments: in})
	Check(c.T, err)
	structured, err := json.Marshal(result.StructuredContent)
	Check(c.T, err)
	value = Decode[Out](c.T, TextOf(c.T, result))
	if !reflect.DeepEqual(value, Decode[Out](c.T, string(structured))) {
		c.T.Errorf("the text and the structured content differ:\n%s\n%s", TextOf(c.T, result), structured)
	}
	return value, result.IsError
}

// Run calls a tool that runs a command, and checks that isError agrees with the result.
func (c *Client) Run(tool string, in Arguments) supervisor.Result {
	c.T.Helper()
	result, isError := Call[supervisor.Result](c, tool, in)
	if isError != (result.Error != nil || result.TimedOut) {
		c.T.Errorf("isError is %v for %+v", isError, result)
	}
	return result
}

// Bash runs a script in the default session.
func (c *Client) Bash(script string) supervisor.Result {
	c.T.Helper()
	return c.Run("run_bash", Arguments{Command: script})
}

// Output runs a script that must succeed, and returns its standard output.
func (c *Client) Output(script string) string {
	c.T.Helper()
	result := c.Bash(script)
	if result.Status != supervisor.StatusSuccess {
		c.T.Fatalf("%s: %+v (%v)", script, result, result.Error)
	}
	return result.Stdout
}

// Start calls run_bash in a goroutine. The wait function returns nil if the call was cancelled or the server ended.
func (c *Client) Start(ctx context.Context, in Arguments) (wait func() *supervisor.Result) {
	done := make(chan *mcp.CallToolResult, 1)
	go func() {
		result, _ := c.CallTool(ctx, &mcp.CallToolParams{Name: "run_bash", Arguments: in})
		done <- result
	}()
	return func() *supervisor.Result {
		if result := <-done; result != nil {
			return new(Decode[supervisor.Result](c.T, TextOf(c.T, result)))
		}
		return nil
	}
}

// WantOutput runs a script that must succeed, with each of the texts in its output.
func (c *Client) WantOutput(script string, texts ...string) {
	c.T.Helper()
	result := c.Bash(script)
	if result.Error != nil {
		c.T.Fatalf("%s: %v", script, result.Error)
	}
	Outcome{result.Stdout, result.Stderr, result.ExitCode}.Want(c.T, 0, texts...)
}
