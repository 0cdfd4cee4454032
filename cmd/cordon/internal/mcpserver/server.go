// Package mcpserver offers the supervisor to MCP clients.
package mcpserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// Options configure a Server.
type Options struct {
	Version string
	// Tools names the sets to offer. None means the default for the policy.
	Tools []string
	// HTTP says that every request carries its own token. Otherwise Principal is the one client.
	HTTP      bool
	Principal supervisor.Principal
	Metrics   *httpd.Metrics
	Log       *slog.Logger
}

// A Server is cordon's set of MCP tools.
type Server struct {
	Options
	mcp        *mcp.Server
	supervisor *supervisor.Supervisor
	sessions   sessionTable
	// networkNote is the sentence of the instructions that lists the server's hosts.
	networkNote string
	// stateKey signs what a client must hand back with a person's answer.
	stateKey string
}

// New returns a server. It fails only on the name of a set that does not exist.
func New(sup *supervisor.Supervisor, p *policy.Policy, opts Options) (*Server, error) {
	s := &Server{Options: opts, supervisor: sup, stateKey: rand.Text(), networkNote: networkNote(p)}
	s.sessions.byID = map[string]*protocolSession{}
	described := p.Config.Server
	instructions := "Runs shell commands in a sandbox. Files outside the whitelist do " +
		"not exist for a command. Relative paths start at the workspace. Omit session_id, unless you want a separate " +
		"session with its own /tmp, jobs and approvals. " + s.networkNote
	if p.Config.Stage.Enabled {
		instructions += " Changes to files are staged: commands see them, and the host does not until they are applied."
	}
	if !opts.HTTP && opts.Principal == supervisor.Operator() {
		instructions += " The workspace is " + p.Workspace + "."
	}
	s.mcp = mcp.NewServer(&mcp.Implementation{Name: described.Name, Version: cmp.Or(described.Version, opts.Version)},
		&mcp.ServerOptions{
			Instructions: strings.TrimSpace(described.Description + " " + instructions),
			// The default would advertise logging.
			Capabilities: &mcp.ServerCapabilities{},
		})
	s.mcp.AddReceivingMiddleware(s.middleware)

	commands := p.Config.Commands
	sets := []struct {
		name      string
		isDefault bool
		add       func()
	}{
		{"exec", true, s.addExecTools},
		{"jobs", true, s.addJobTools},
		{"files", true, s.addFileTools},
		{"vet", true, s.addVetTools},
		{"commands", commands.Unlisted == policy.Deny || len(commands.Approve) > 0, s.addCommandTools},
		{"network", len(p.Config.Network.Allow) > 0, s.addNetworkTools},
		{"changes", p.Config.Stage.Enabled, s.addChangeTools},
	}
	var known []string
	for _, set := range sets {
		known = append(known, set.name)
		if len(opts.Tools) == 0 && set.isDefault || slices.Contains(opts.Tools, "all") ||
			slices.Contains(opts.Tools, set.name) {
			set.add()
		}
	}
	for _, name := range opts.Tools {
		if name != "all" && !slices.Contains(known, name) {
			return nil, fmt.Errorf("--tools: unknown set %q; the sets are %s and all", name, strings.Join(known, ", "))
		}
	}
	return s, nil
}

// policy returns the server's policy, as it was last reloaded.
func (s *Server) policy() *policy.Policy { return s.supervisor.Server().Policy() }

// ServeStdio serves one client until it goes away or ctx ends.
func (s *Server) ServeStdio(ctx context.Context) error {
	s.supervisor.As(s.Principal).Prewarm(ctx)
	if err := s.mcp.Run(ctx, &mcp.StdioTransport{}); err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("the MCP connection failed: %w", err)
	}
	return nil
}
