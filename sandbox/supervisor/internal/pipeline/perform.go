package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/vet"
)

// An operation is what one kind of request does at each step of the path.
type operation interface {
	// timeout is how long the operation may run under a policy. Zero is for ever.
	timeout(p *policy.Policy) time.Duration
	// subject returns what is to be decided. An error means that there is nothing to decide, as for an unknown job.
	subject(ctx context.Context, r *request) (authz.Subject, error)
	// describe adds to a request for approval what the person must see of the operation.
	describe(r *request, a *approval.Record)
	// reserve takes what act will need, so that a lack of it is found before an approval is spent.
	// What it adds to r.reserved is released when the request ends.
	reserve(ctx context.Context, r *request) error
	// act does the work, and fills in r.result. Its waits before the start end with setup.
	act(ctx, setup context.Context, r *request)
}

// A request is the state of one call on its way down the path.
type request struct {
	call Call
	// operatorApproves is the operator's yes, in advance, to whatever the policy would ask.
	operatorApproves bool
	// tool names a file tool or a preview in the log.
	tool string
	// isAgent says that the request runs an agent, and not one of its commands.
	isAgent bool
	// lastEvent is that of the record which ends the request. It is empty if a detached job will write that record.
	lastEvent audit.Event

	// The steps of the path set these, in this order.
	principal *auth.Principal
	timeout   time.Duration
	session   *session.Session
	granted   approval.Snapshot
	decision  authz.Decision
	// approval is the one that lets the request act, if it needs one. spent is its record, once it is used up.
	approval approval.Approval
	spent    *approval.Record
	reserved releaser
	// output is the command's, for the log.
	output []string
	result result.Result
}

func newRequest(call Call, command string) *request {
	return &request{
		call: call, lastEvent: audit.Finish,
		result: result.Result{ID: recorder.NewID(), Command: output.Truncate(command, recorder.MaxCommand), ExitCode: -1},
	}
}

// A releaser is a stack of steps that give back what a request has taken.
type releaser []func()

func (rs *releaser) add(step func()) { *rs = append(*rs, step) }

// release runs the steps, last first, and empties the stack.
func (rs *releaser) release() {
	steps := rs.take()
	for i := len(steps) - 1; i >= 0; i-- {
		steps[i]()
	}
}

// take empties the stack and returns its steps, which become the caller's to release.
func (rs *releaser) take() releaser {
	steps := *rs
	*rs = nil
	return steps
}

// perform takes a request down the path.
//
// If a person must approve it and the call has an Approver, perform asks, and then starts
// again from the top: the token, the grants or the host may have changed while they thought.
func (p *Pipeline) perform(ctx context.Context, r *request, op operation) result.Result {
	if err := p.enter(); err != nil {
		r.result.Fail(failure.ErrClosed)
		return r.result
	}
	defer p.requests.Done()
	ctx, cancel := endingWith(ctx, p.lifetime)
	defer cancel()

	fresh := *r
	p.attempt(ctx, r, op)
	if pending := r.result.Approval; pending != nil && r.call.Approver != nil && p.consult(ctx, r, *pending) {
		*r = fresh
		p.attempt(ctx, r, op)
	}
	if r.principal != nil {
		p.finish(ctx, r)
	}
	return r.result
}

// attempt is the path, up to the last record.
func (p *Pipeline) attempt(ctx context.Context, r *request, op operation) {
	began := p.stores.Now()
	defer func() { r.result.Duration = p.stores.Now().Sub(began) }()
	defer r.reserved.release()

	var err error
	r.principal, err = p.authenticate(ctx, r.call.Credential, auth.Read, r.result.ID, r.result.Command)
	if err != nil {
		r.result.Refuse(failure.From(err, failure.Storage))
		return
	}
	r.timeout = op.timeout(r.principal.Policy)

	r.principal, r.session, err = p.join(r.principal, r.call)
	if err != nil {
		r.fail(ctx, err, failure.Capacity)
		return
	}
	r.reserved.add(r.session.Leave)
	ctx, cancel := endingWith(ctx, r.session.Lifetime())
	defer cancel()
	setup, cancelSetup := withSetupDeadline(ctx, r.timeout)
	defer cancelSetup()

	if err := p.evaluate(setup, r, op); err != nil {
		r.fail(ctx, err, failure.Storage)
		return
	}
	if p.authorize(ctx, setup, r, op) {
		op.act(ctx, setup, r)
	}
}

// evaluate sets r.decision.
func (p *Pipeline) evaluate(ctx context.Context, r *request, op operation) (err error) {
	r.granted, err = r.session.SyncGrants(ctx)
	if err != nil {
		return err
	}
	subject, err := op.subject(ctx, r)
	if err != nil {
		return err
	}
	r.decision, err = p.evaluator.Evaluate(ctx, r.principal, r.granted.Grants, subject)
	if err != nil {
		return err
	}
	r.result.Cwd, r.result.Class = r.decision.Cwd, r.decision.Class
	if report := r.decision.Report; report.Verdict != vet.Clean && report.Verdict != "" {
		r.result.Vet = &report
	}
	return nil
}

// fail gives the result an error from before the start. If ctx has ended, that is taken for the cause.
func (r *request) fail(ctx context.Context, err error, fallback failure.Kind) {
	if ctx.Err() != nil {
		setInterrupted(&r.result, causeOf(ctx))
		return
	}
	r.result.Fail(failure.From(err, fallback))
}

// setInterrupted describes a request whose context ended with the cause.
func setInterrupted(res *result.Result, cause error) {
	typed, isTyped := errors.AsType[*failure.Error](cause)
	switch {
	case isTimeout(cause):
		res.Status, res.TimedOut, res.ExitCode, res.LimitHit = result.Timeout, true, -1, "timeout"
	case !isTyped:
		res.Fail(failure.New(failure.Cancelled, "the command was cancelled"))
	case typed.Kind == failure.Cancelled || typed.Kind == failure.StageFull:
		res.Fail(typed)
	default:
		// The session was stopped, as when its token is revoked.
		res.Fail(failure.New(typed.Kind, "the command was ended: %w", cause))
	}
}

// addHints adds hints that package policy has worded.
func addHints(res *result.Result, texts []string) {
	for _, text := range texts {
		res.Hints = append(res.Hints, hint.Hint{Text: text})
	}
}
