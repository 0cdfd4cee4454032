package mcpserver

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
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
	opts.Log, opts.Metrics = slog.New(slog.DiscardHandler), &httpd.Metrics{}
	s, err := New(sup, p, opts)
	if err != nil {
		t.Fatal(err)
	}
	addTool(s, &mcp.Tool{Name: "broken"},
		func(context.Context, supervisor.Caller, struct{}) (reply[struct{}], error) { panic("a bug") })

	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	if _, err := s.mcp.Connect(t.Context(), serverEnd, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientEnd, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func TestAPanicEndsOnlyItsCall(t *testing.T) {
	session := connect(t, Options{Principal: supervisor.Operator()})
	if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "broken"}); err == nil ||
		!strings.Contains(err.Error(), "internal error") {
		t.Errorf("got %v", err)
	}
	if result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "list_directories"}); err != nil ||
		result.IsError {
		t.Errorf("the next call: %+v, %v", result, err)
	}
}

func TestACallWithNoTokenIsNeverTheOperators(t *testing.T) {
	// The first is a request that has got past the HTTP handler's check, and the second a server that
	// was given no principal.
	for _, opts := range []Options{{HTTP: true, Principal: supervisor.Operator()}, {}} {
		result, err := connect(t, opts).CallTool(t.Context(), &mcp.CallToolParams{Name: "list_directories"})
		if err != nil || !result.IsError || !strings.Contains(fmt.Sprint(result.Content[0]), "error 101") {
			t.Errorf("%+v: got %+v, %v", opts, result, err)
		}
	}
}
