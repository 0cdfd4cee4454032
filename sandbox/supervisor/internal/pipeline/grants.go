package pipeline

import (
	"context"
	"fmt"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// startsNothing has the methods that all operations without a job have in common.
type startsNothing struct{}

func (startsNothing) timeout(*policy.Policy) time.Duration { return minSetup }

func (startsNothing) reserve(context.Context, *request) error { return nil }

// Ask requests a directory, a class of commands or a host for the rest of a session.
func (p *Pipeline) Ask(ctx context.Context, call Call, need policy.Need) result.Result {
	r := newRequest(call, fmt.Sprintf("ask for the %s %s", need.About, need.Name))
	return p.perform(ctx, r, grantOperation{need: need})
}

// A grantOperation does nothing but be authorised, which is what gives the session its grant.
type grantOperation struct {
	startsNothing
	need policy.Need
}

func (op grantOperation) subject(context.Context, *request) (authz.Subject, error) {
	return authz.Grant(op.need), nil
}

func (grantOperation) describe(*request, *approval.Record) {}

func (grantOperation) act(_, _ context.Context, r *request) { r.result.Status = result.Success }

// Granted returns what has been approved for a session.
func (p *Pipeline) Granted(ctx context.Context, call Call) (policy.Grants, error) {
	principal, err := p.authenticate(ctx, call.Credential, anyPermission, "", "")
	if err != nil {
		return policy.Grants{}, err
	}
	ctx, cancel := withSetupDeadline(ctx, minSetup)
	defer cancel()
	return p.sessions.Granted(ctx, principal, call.Session)
}
