package mcpserver

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func connect(t *testing.T, opts Options) *mcp.ClientSession {
	t.Helper()
	p, err := policy.Load(policy.Options{Workspace: t.TempDir(), Environ: []string{"HOME=" + t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	sup := supervisor.New(p)
	t.Cleanup(func() { sup.Close() })
	opts.Log = slog.New(slog.DiscardHandler)
	s, err := New(sup, p, opts)
	if err != nil {
		t.Fatal(err)
	}
	addTool(s, &mcp.Tool{Name: "broken"}, func(context.Context, string, struct{}) (reply[struct{}], error) { panic("a bug") })

	ours, theirs := mcp.NewInMemoryTransports()
	if _, err := s.mcp.Connect(t.Context(), ours, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), theirs, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func TestAPanicEndsOnlyItsCall(t *testing.T) {
	session := connect(t, Options{})
	if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "broken"}); err == nil || !strings.Contains(err.Error(), "internal error") {
		t.Errorf("got %v", err)
	}
	if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "list_directories"}); err != nil || result.IsError {
		t.Errorf("the next call: %+v, %v", result, err)
	}
}

func TestACallWithNoTokenIsNeverTheOperators(t *testing.T) {
	// As if it had got past the HTTP handler's check.
	_, err := connect(t, Options{HTTP: true}).CallTool(t.Context(), &mcp.CallToolParams{Name: "list_directories"})
	if err == nil || !strings.Contains(err.Error(), "token is required") {
		t.Errorf("got %v", err)
	}
}
