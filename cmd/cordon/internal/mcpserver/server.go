// Package mcpserver offers the supervisor to MCP clients.
package mcpserver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

type server struct {
	mcp        *mcp.Server
	supervisor *supervisor.Supervisor
	policy     *policy.Policy
}

// New returns a server with the named sets of tools. No names, or "all", means every set.
func New(sup *supervisor.Supervisor, p *policy.Policy, version string, names []string) (*mcp.Server, error) {
	s := &server{supervisor: sup, policy: p}
	s.mcp = mcp.NewServer(&mcp.Implementation{Name: "cordon", Version: version}, &mcp.ServerOptions{
		Instructions: "Runs shell commands in a sandbox. The workspace is " + p.Workspace +
			". Files outside the whitelist do not exist for a command, and there is no network.",
		// The default would advertise logging.
		Capabilities: &mcp.ServerCapabilities{},
	})
	s.mcp.AddReceivingMiddleware(s.guard)

	sets := map[string]func(){"exec": s.addExecTools, "vet": s.addVetTools}
	for _, name := range names {
		if sets[name] == nil && name != "all" {
			return nil, fmt.Errorf("--tools: unknown set %q; the sets are %s", name, strings.Join([]string{"exec", "vet", "all"}, ", "))
		}
	}
	for name, add := range sets {
		if len(names) == 0 || slices.Contains(names, "all") || slices.Contains(names, name) {
			add()
		}
	}
	return s.mcp, nil
}
