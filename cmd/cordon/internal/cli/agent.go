package cli

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/agent"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// maxAgentCommands bounds the commands that an agent can have under way at once.
const maxAgentCommands = 64

type agentFlags struct {
	// commandFlags has the policy's flags, the directory and the token.
	commandFlags
	agent agent.Options
	yes   bool
}

func agentCommand() *cobra.Command {
	var flags agentFlags
	cmd := &cobra.Command{
		Use:   "agent " + strings.Join(profiles.AgentNames(), "|") + " [flags] [-- ARG...]",
		Short: "Run a whole coding agent confined, with each of its shell commands vetted",
		Long: `Run a whole coding agent confined, with each of its shell commands vetted and logged.

The agent has a sandbox of its own, with its login and its model's host. Its commands
run in another, to which the flags apply. With "custom", ARG... starts with the program.`,
		Example:   "  cordon agent claude\n  cordon agent codex --allow-host registry.npmjs.org -- exec 'fix the tests'",
		ValidArgs: profiles.AgentNames(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
				return fmt.Errorf("name the agent: one of %s", strings.Join(profiles.AgentNames(), ", "))
			}
			if err := flags.checkToken(cmd); err != nil {
				return err
			}
			flags.agent.Args = args[1:]
			return flags.run(cmd.Context(), args[0])
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w (the agent's own flags go after --; see `cordon agent --help`)", err)
	})
	addPolicyFlags(cmd, &flags.policy)
	flags.addToken(cmd)
	set := cmd.Flags()
	set.StringArrayVar(&flags.agent.ModelHosts, "model-host", nil, "let the agent itself reach its model at `HOST[:PORT]`")
	set.StringArrayVar(&flags.agent.ModelKeys, "model-key", nil,
		"the variable `NAME` has the key for that host; the agent gets a placeholder")
	set.StringVar(&flags.cwd, "cwd", "", "the `DIR` to start in (default: the current one, or else the workspace)")
	set.BoolVar(&flags.yes, "yes", false, "approve each command that the policy would ask about (never what it denies)")
	return cmd
}

// loadFor returns the policy with the agent in it. What the agent needs depends on what commands can write to, so the
// policy is first loaded without it.
func (f *agentFlags) loadFor(name string) (*policy.Policy, *agent.Setup, error) {
	preset, err := agent.LoadPreset(name)
	if err != nil {
		return nil, nil, err
	}
	opts, err := f.optionsFor(f.secret())
	if err != nil {
		return nil, nil, err
	}
	without, err := policy.Load(opts)
	if err != nil {
		return nil, nil, err
	}
	setup, err := agent.Prepare(preset, without, f.agent)
	if err != nil {
		return nil, nil, err
	}
	opts.ReadOnly, opts.Agent = slices.Concat(opts.ReadOnly, setup.ReadOnly), setup.Policy
	p, err := loadPolicy(opts)
	return p, setup, err
}

func (f *agentFlags) run(ctx context.Context, name string) error {
	p, setup, err := f.loadFor(name)
	if err != nil {
		return err
	}
	request := supervisor.Request{Argv: setup.Argv, Dir: f.cwd, Approved: f.yes}
	if !filepath.IsAbs(f.cwd) {
		current, err := p.CurrentDir()
		if err != nil {
			return err
		}
		request.Dir = p.AsReached(filepath.Join(current, f.cwd))
	}

	s := newSupervisor(p)
	// Whoever runs this command is the operator. The shim gets none of that but --yes.
	caller := s.WithPreapproval(s.As(localPrincipal(f.secret())))
	runner := setup.NewRunner(caller, p, f.yes)
	var shims *control.Server
	described := setup.Sandbox(p)
	described.OnStart = runner.SetAgentEnv
	described.Serve = func(listener *net.UnixListener) {
		shims = control.Serve(listener, control.Options{Runner: runner, AnyPeer: true, MaxCommands: maxAgentCommands})
	}
	published, unlisted := publishJobs(s, p, "agent")
	if unlisted != nil {
		say("warning: " + unlisted.Error())
	}

	attached := attach(ctx, &request, false)
	if attached.approver != nil {
		caller = s.WithApprover(caller, attached.approver)
	}
	result, summary := caller.RunAgent(attached.ctx, described, request)
	attached.detach(result)
	closeSupervisor(s)
	if shims != nil {
		shims.Close()
	}
	if unlisted == nil {
		published.Close()
	}
	if result.Isolation != nil {
		for _, line := range runner.Summary(summary, p.Workspace) {
			say(line)
		}
	}
	return attached.exit(result)
}
