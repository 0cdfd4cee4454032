package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/vet"
)

// This file has the requests that only ask something, and run nothing.

// An Explanation says what Run would do with a command.
type Explanation struct {
	authz.Decision
	Command string
	// Code is that of the error which Run would give, or 0.
	Code    int
	Policy  *policy.Policy
	Mounts  []sandbox.Mount
	Hosts   []string
	Limits  sandbox.Limits
	Timeout time.Duration
}

// Check evaluates a command as Run would, and records the question.
func (p *Pipeline) Check(ctx context.Context, call Call, c Command) (Explanation, error) {
	text := output.Truncate(c.Text(), recorder.MaxCommand)
	principal, err := p.authenticate(ctx, call.Credential, auth.Vet, "", text)
	if err != nil {
		return Explanation{}, err
	}
	timeout := commandOperation{p, c}.timeout(principal.Policy)
	ctx, cancel := withSetupDeadline(ctx, timeout)
	defer cancel()
	granted, err := p.sessions.Granted(ctx, principal, call.Session)
	if err != nil {
		return Explanation{}, err
	}
	d, err := p.evaluator.Evaluate(ctx, p.sessions.WithRoot(principal, call.Session), granted, c.Command)
	if err != nil {
		return Explanation{}, err
	}

	own := principal.Policy
	mounts, err := session.Mounts(own, d.Writable, slices.Concat(granted.Directories, d.Directories))
	if err != nil {
		return Explanation{}, failure.From(err, failure.Sandbox)
	}
	e := Explanation{
		Decision: d, Command: text, Policy: own, Limits: session.Limits(own), Timeout: timeout,
		Mounts: mounts, Hosts: slices.Concat(own.Config.Network.Allow, granted.Hosts),
	}
	if d.Action != policy.Allow {
		e.Code = d.Refusal(failure.Denied, "").Code
	}
	record := p.newRecord(principal, audit.Check, text, d.Cwd)
	record.Status, record.Decision = string(result.Success), string(d.Action)
	addReport(&record, d.Report)
	return e, p.append(ctx, record)
}

// Vet judges bash text with no regard to where it would run, and records the question.
func (p *Pipeline) Vet(ctx context.Context, call Call, script string, chain bool) (vet.Report, error) {
	principal, err := p.authenticate(ctx, call.Credential, auth.Vet, "", script)
	if err != nil {
		return vet.Report{}, err
	}
	ctx, cancel := withSetupDeadline(ctx, 0)
	defer cancel()
	report, err := p.evaluator.Vet(ctx, principal, script, chain)
	if err != nil {
		return vet.Report{}, err
	}
	record := p.newRecord(principal, audit.Vet, script, "")
	record.Status = string(result.Success)
	addReport(&record, report)
	return report, p.append(ctx, record)
}

// Policy returns the one that holds for the caller.
func (p *Pipeline) Policy(ctx context.Context, call Call) (*policy.Policy, error) {
	principal, err := p.authenticate(ctx, call.Credential, anyPermission, "", "")
	if err != nil {
		return nil, err
	}
	return principal.Policy, nil
}

// Reject records a request that was too malformed to be evaluated, and returns its result.
func (p *Pipeline) Reject(ctx context.Context, call Call, text, reason string) result.Result {
	r := newRequest(call, text)
	if err := p.enter(); err != nil {
		r.result.Fail(failure.ErrClosed)
		return r.result
	}
	defer p.requests.Done()
	var err error
	r.principal, err = p.authenticate(ctx, call.Credential, anyPermission, r.result.ID, text)
	if err != nil {
		r.result.Refuse(failure.From(err, failure.Storage))
		return r.result
	}
	r.decision.Action, r.result.Cwd = policy.Deny, r.principal.Policy.Workspace
	r.result.Refuse(failure.New(failure.Invalid, "%s", reason))
	p.recordResult(ctx, 0, p.recordOf(r, audit.Finish), nil, &r.result)
	return r.result
}

// Prewarm has a sandbox built for the caller's next session.
func (p *Pipeline) Prewarm(ctx context.Context, call Call) {
	if p.enter() != nil {
		return
	}
	defer p.requests.Done()
	// A caller that is refused here is refused again, with a record, at its first real request.
	if principal, err := p.authenticator.Authenticate(ctx, call.Credential); err == nil {
		p.sessions.Prewarm(principal)
	}
}
