package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
)

// An Agent is a program to run beside its commands. supervisor.Agent documents the fields.
type Agent struct {
	session.AgentOptions
	Launcher string
	IsQuiet  func(host string) bool
	OnStart  func(env []string)
}

// An AgentSummary says what a whole session has done. supervisor.AgentSummary documents the fields.
type AgentSummary struct{ AgentHosts, CommandHosts, ProtectedChanges []string }

// RunAgent takes an agent down the path, and waits for it. It then ends the session, with all that the agent's
// commands have left running.
func (p *Pipeline) RunAgent(ctx context.Context, call Call, a Agent, c Command) (result.Result, AgentSummary) {
	c.KillOrphans = true
	r := newRequest(call, c.Text())
	r.tool, r.operatorApproves = "agent", c.Approved && (call.MayPreapprove || call.Credential == auth.Operator())
	op := &agentOperation{pipeline: p, options: a, command: c}
	res := p.perform(ctx, r, op)
	if op.agent == nil {
		return res, AgentSummary{}
	}
	// Connections are reported when they end, and closing the session ends them all.
	if err := r.session.Close(); err != nil {
		res.Note("The session did not close cleanly: %v.", err)
	}
	own := op.agent.Network.Tally()
	if res.Status != result.Success || own.Reached == nil {
		refused := slices.DeleteFunc(own.Refused, func(r hint.Refusal) bool { return a.IsQuiet(r.Host) })
		res.Hints = append(res.Hints, hint.AgentRefusals(refused)...)
	}
	return res, AgentSummary{own.Reached, r.session.Network.Tally().Reached, r.session.ChangedPaths()}
}

// An agentOperation runs an agent. The operator has chosen the program, so its text is not vetted. What is decided is
// whether its file tools may write.
type agentOperation struct {
	pipeline *Pipeline
	options  Agent
	command  Command
	// reserve sets agent.
	agent *session.Agent
}

func (*agentOperation) timeout(*policy.Policy) time.Duration { return 0 }

func (op *agentOperation) subject(_ context.Context, r *request) (authz.Subject, error) {
	if r.principal.MayWrite() && !r.principal.WritesUnasked() {
		return authz.Grant{About: policy.AboutClass, Name: string(policy.Write)}, nil
	}
	return authz.Command{Script: ":", Dir: op.command.Dir}, nil
}

func (*agentOperation) describe(r *request, a *approval.Record) {
	a.Command, a.Writable = r.result.Command, r.decision.Writable
}

func (op *agentOperation) reserve(ctx context.Context, r *request) (err error) {
	// The commands' secrets are loaded now, so that a missing one is found before the agent starts.
	if err := r.session.LoadSecrets(ctx); err != nil {
		return err
	}
	op.agent, err = r.session.AddAgent(ctx, op.options.AgentOptions)
	if err != nil {
		return err
	}
	r.isAgent = true
	return op.pipeline.reserveJob(ctx, r, false)
}

func (op *agentOperation) act(ctx, setup context.Context, r *request) {
	prog := programOf(op.command, op.agent.Policy, r.result.Cwd)
	prog.path, prog.args = op.options.Launcher, slices.Concat([]string{op.options.Launcher}, op.command.Argv)
	// The conversation is the user's, and stays out of the log.
	prog.hasPrivateOutput = true
	if op.agent.Secrets != nil {
		prog.env = op.agent.Secrets.Env(prog.env)
	}
	op.options.OnStart(prog.env)
	// The user gets the standing hints with the agent's own result. The model could do nothing about them.
	r.session.Memory.Say(limitsAreNotEnforced)
	r.session.Memory.Say(auditLogIsOff)
	op.pipeline.execute(ctx, setup, r, op.command, prog)
}
