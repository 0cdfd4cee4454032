package pipeline

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// previewTimeout is as long as a person will wait at a prompt.
const previewTimeout = 40 * time.Second

// Preview runs the command of a pending approval in a throwaway session, as the principal
// that asked for it, and returns the approval with a description of what the command did.
func (p *Pipeline) Preview(ctx context.Context, id string) (approval.Approval, error) {
	if err := p.enter(); err != nil {
		return approval.Approval{}, err
	}
	defer p.requests.Done()
	pending, err := p.stores.Approvals.Find(id)
	if err != nil {
		return pending.Approval, err
	}
	if !pending.CanPreview() {
		return pending.Approval, failure.New(failure.Conflict,
			"the request %s has no preview: that is for a pending command which could change files", id)
	}
	principal, err := p.authenticator.Lookup(pending.Caller)
	if err != nil {
		return pending.Approval, fmt.Errorf("the request %s has no preview, because of its caller: %w", id, err)
	}
	if principal.Policy.Workspace != pending.Workspace {
		return pending.Approval,
			failure.New(failure.Conflict, "the request %s is for the workspace %s", id, pending.Workspace)
	}
	text, err := p.dryRun(ctx, principal, pending)
	if err != nil {
		return pending.Approval, fmt.Errorf("there is no preview: %w", err)
	}
	return p.stores.Approvals.SetPreview(ctx, id, text)
}

// dryRun is the path for a command that a person has not approved yet. The session
// takes the place of that approval: nothing that the command does there lasts.
func (p *Pipeline) dryRun(
	ctx context.Context, principal *auth.Principal, pending approval.Record,
) (_ string, err error) {
	command := Command{KillOrphans: true, Command: authz.Command{
		Argv: pending.Argv, Input: pending.Input, Dir: pending.Directory,
		Timeout: min(previewTimeout, authz.LongestTimeout(principal.Policy)),
	}}
	if pending.Argv == nil {
		command.Script = pending.Command
	}
	op := commandOperation{p, command}
	r := newRequest(Call{Session: pending.Session}, pending.Command)
	r.principal, r.tool, r.timeout = principal, "preview", command.Timeout
	r.session, err = p.sessions.StartPreview(principal, pending.Session)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, r.session.Close()) }()
	defer r.reserved.release()
	ctx, cancel := endingWith(ctx, r.session.Lifetime())
	defer cancel()
	setup, cancelSetup := withSetupDeadline(ctx, r.timeout)
	defer cancelSetup()

	if err := p.evaluate(setup, r, op); err != nil {
		return "", err
	}
	if r.decision.Action == policy.Deny {
		return "", r.decision.Refusal(deniedKind(r.decision.About), "")
	}
	// The caller's session may have been granted writing, which this one has not.
	r.decision.Writable = principal.Has(auth.Write)
	for _, dir := range r.decision.Directories {
		r.session.Grants.Add([]policy.Need{{About: policy.AboutDirectory, Name: dir}})
	}
	if err := op.reserve(setup, r); err != nil {
		return "", err
	}

	began := p.stores.Now()
	r.approval.ID = pending.ID
	prog := programOf(command, principal.Policy, r.result.Cwd)
	prog.env = withoutSecretValues(prog.env, principal.Policy)
	e := p.execute(ctx, setup, r, command, prog)
	// The set is thrown away, so the log does not name it.
	r.result.Duration, r.result.ChangesID = p.stores.Now().Sub(began), ""
	p.finish(ctx, r)
	if e == nil {
		return "", failureOf(r.result)
	}
	status, err := e.lease.Stage.Status()
	if err != nil {
		return "", err
	}
	return describePreview(r.result, status.Report, command.Timeout), nil
}

func failureOf(res result.Result) error {
	if res.Error != nil {
		return res.Error
	}
	return failure.New(failure.Stalled, "it did not start in time")
}

func describePreview(res result.Result, report changeset.Report, timeout time.Duration) string {
	notes := []string{changeset.Summarize(report.Files)}
	switch {
	case res.TimedOut:
		notes = append(notes, fmt.Sprintf("it was stopped after %v, and may do more", timeout))
	case res.Error != nil:
		notes = append(notes, res.Error.Error()+", so it may do more")
	case res.ExitCode != 0:
		notes = append(notes, fmt.Sprintf("it failed with the status %d, and may do more for real", res.ExitCode))
	}
	if len(report.LeftOut) > 0 {
		notes = append(notes, fmt.Sprintf("it also touches %d protected or special paths, such as %s",
			len(report.LeftOut), hint.Quote(output.Truncate(report.LeftOut[0].Path, recorder.MaxLine))))
	}
	return strings.Join(notes, "; ")
}
