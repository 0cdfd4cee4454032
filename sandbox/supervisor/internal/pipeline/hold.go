package pipeline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// Hold builds a session's sandbox, and keeps the session from ending for idleness until ctx ends. The lifetime ends
// with the session, as when its token is revoked. It is nil unless the result is a success.
func (p *Pipeline) Hold(ctx context.Context, call Call, dir string) (lifetime context.Context, _ result.Result) {
	r := newRequest(call, "session start")
	r.lastEvent, r.operatorApproves = audit.Job, call.MayPreapprove
	op := &holdOperation{pipeline: p, until: ctx, dir: dir}
	res := p.perform(ctx, r, op)
	if res.Status != result.Success {
		return nil, res
	}
	return op.lifetime, res
}

// A holdOperation runs nothing. It is decided on as an empty script in its directory would be.
type holdOperation struct {
	pipeline *Pipeline
	until    context.Context
	dir      string
	// act sets lifetime.
	lifetime context.Context
}

func (*holdOperation) timeout(*policy.Policy) time.Duration { return 0 }

func (op *holdOperation) subject(context.Context, *request) (authz.Subject, error) {
	return authz.Command{Script: ":", Dir: op.dir}, nil
}

func (*holdOperation) describe(r *request, a *approval.Record) {
	a.Command, a.Writable = r.result.Command, r.decision.Writable
}

func (*holdOperation) reserve(context.Context, *request) error { return nil }

func (op *holdOperation) act(ctx, setup context.Context, r *request) {
	// A command would find this out inside the sandbox, but the session must not start only to fail them all.
	if p := r.principal.Policy; !p.IsPrivate(p.Locate(op.dir)) {
		_, err := os.Stat(r.result.Cwd + "/.")
		if err != nil {
			r.result.Fail(failure.New(failure.Directory,
				"cannot enter the directory %s: %w", r.result.Cwd, errors.Unwrap(err)))
			return
		}
	}
	if err := op.build(setup, r); err != nil {
		r.fail(ctx, fmt.Errorf("the session did not start: %w", err), failure.Sandbox)
		return
	}
	r.session.Hold()
	context.AfterFunc(op.until, r.session.Leave)
	op.lifetime, r.result.Status, r.result.ExitCode = r.session.Lifetime(), result.Success, 0
}

func (op *holdOperation) build(ctx context.Context, r *request) error {
	p := op.pipeline
	if _, err := p.checkLimits(ctx, r); err != nil {
		return err
	}
	news, err := r.session.Prepare(ctx, p.needsOf(r))
	p.report(ctx, r, news)
	return err
}
