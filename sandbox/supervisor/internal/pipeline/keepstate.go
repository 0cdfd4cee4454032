package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/sandbox/supervisor/internal/shellstate"
)

// takeTimeout is how long a call waits for its script's state, after the script has ended.
const takeTimeout = 10 * time.Second

// A keepingOperation runs a script that starts from the session's kept state, and keeps the state that it ends with.
type keepingOperation struct {
	// The embedded operation's command has the kept state in it, once subject has been called.
	commandOperation
	// given is the command as the caller gave it, and kept is the state that was added to it.
	given authz.Command
	kept  session.ShellState
}

// runKeepingState is perform for a command with KeepState.
func (p *Pipeline) runKeepingState(ctx context.Context, r *request, c Command) {
	op := &keepingOperation{commandOperation: commandOperation{p, c}, given: c.Command}
	p.perform(ctx, r, op)

	err := r.result.Error
	isAboutDirectory := err != nil && (err.Kind == failure.Directory || r.decision.About == policy.AboutDirectory)
	if isAboutDirectory && c.Dir == "" && op.kept.Dir != "" {
		r.result.Note("The directory is the one that keep_state kept; give working_dir to start in another.")
	}
}

// subject adds the kept state to the command, as if the caller had given it.
func (op *keepingOperation) subject(ctx context.Context, r *request) (authz.Subject, error) {
	if op.given.Argv != nil {
		return nil, failure.New(failure.Invalid, "only a script can keep its state, and this is a program")
	}
	op.kept = r.session.Memory.Shell()
	// A variable that the call sets replaces the kept one, which then is not checked.
	c := op.given
	c.Dir, c.Env, c.Unset = cmp.Or(c.Dir, op.kept.Dir), withVariables(op.kept.Env, c.Env), op.kept.Unset
	op.command.Command = c
	r.result.Command = output.Truncate(c.Text(), recorder.MaxCommand)
	return op.commandOperation.subject(ctx, r)
}

func (op *keepingOperation) act(ctx, setup context.Context, r *request) {
	if op.command.Background {
		// Its end would change the state under a later call.
		op.commandOperation.act(ctx, setup, r)
		return
	}
	path := "/tmp/.cordon-state-" + r.result.ID
	prog := op.program(r)
	script, err := shellstate.Saving(op.command.Inlined().Script, path)
	if err == nil {
		prog.args = bashArgs(script)
	}
	e := op.pipeline.execute(ctx, setup, r, op.command, prog)
	if e == nil {
		return
	}
	if err == nil {
		err = op.keep(ctx, r, e, path)
	}
	if err != nil {
		r.result.Note("This call's directory and variables were not kept: %v. The next starts where this one did.", err)
	}
}

// keep reads the state that the execution has written to path, and gives it to the session.
func (op *keepingOperation) keep(ctx context.Context, r *request, e *execution, path string) error {
	ctx, cancel := context.WithTimeout(ctx, takeTimeout)
	defer cancel()
	data, err := take(ctx, r.principal.Policy, e.lease.Sandbox, path)
	if err != nil {
		return err
	}
	if r.result.TimedOut {
		return errors.New("the script timed out")
	}
	state, err := shellstate.Parse(string(data), e.program.env)
	if err != nil {
		return err
	}

	// The next call is checked whole. But variables that are denied by themselves would have it denied whatever it is,
	// even if it only unsets them.
	if !slices.Equal(state.Env, op.kept.Env) || !slices.Equal(state.Unset, op.kept.Unset) {
		alone := authz.Command{Script: ":", Env: state.Env, Unset: state.Unset}
		d, err := op.pipeline.evaluator.Evaluate(ctx, r.principal, r.granted.Grants, alone)
		if err != nil {
			return err
		}
		if d.Action == policy.Deny {
			return errors.New("a call with these variables would be denied (" + d.Reason + ")")
		}
	}
	r.session.Memory.KeepShell(state)
	return nil
}

// take reads and removes a file in the sandbox. The helper does that, since a command chooses what the path leads to.
func take(ctx context.Context, p *policy.Policy, sb *sandbox.Sandbox, path string) ([]byte, error) {
	if err := sb.Check(); err != nil {
		return nil, err
	}
	prog := fileProgram()
	command := sandbox.Command{Path: prog.path, Args: prog.args, Env: prog.env, Limits: prog.limits}
	reply, err := sb.CallHelper(ctx, helperCall(p, command, fileop.Request{Op: fileop.Take, Path: path}))
	if err := cmp.Or(err, reply.Err); err != nil {
		return nil, err
	}
	var response fileop.Response
	switch {
	case json.Unmarshal(reply.Response, &response) != nil:
		return nil, errors.New("they could not be read")
	case response.IsMissing:
		return nil, errors.New("the shell was killed, used exec, or exited early with an EXIT trap of its own")
	case response.Error != "":
		return nil, errors.New(output.Truncate(response.Error, recorder.MaxLine))
	}
	return response.Data, nil
}
