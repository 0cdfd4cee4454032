package pipeline

import (
	"context"

	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A Choice is what a person says to a request. The values are those of supervisor.Choice, which documents them.
type Choice int

// The choices.
const (
	LeavePending Choice = iota
	Approve
	Deny
	Withdraw
	ShowPreview
)

// An Approver puts a pending request to a person, and returns their choice and who they are.
// After ShowPreview it is called once more, with the preview or with why there is none.
type Approver func(ctx context.Context, pending approval.Approval, previewErr error) (_ Choice, by string)

// consult asks the call's Approver about a pending request, and stores the answer. It
// reports whether there is one, and so whether the request is worth another attempt.
func (p *Pipeline) consult(ctx context.Context, r *request, pending approval.Approval) bool {
	choice, by := r.call.Approver(ctx, pending, nil)
	if choice == ShowPreview {
		previewed, err := p.Preview(ctx, pending.ID)
		if err == nil {
			pending, r.result.Approval = previewed, &previewed
		}
		choice, by = r.call.Approver(ctx, pending, err)
	}

	// An answer counts even if the call has been cancelled since, as by the Ctrl-C that meant no.
	ctx = context.WithoutCancel(ctx)
	switch choice {
	case Approve, Deny:
		_, err := p.stores.Approvals.Answer(ctx, pending.ID, choice == Approve, by)
		// After a conflict somebody else has answered, and the next attempt finds their answer.
		if err == nil || failure.Is(err, failure.Conflict) {
			return true
		}
		r.result.Note("The answer was not taken: %v.", err)
	case Withdraw:
		code := r.result.Error.Code
		r.result.Error = failure.New(failure.ApprovalRequired, "not approved, so nothing ran")
		r.result.Error.Code, r.result.Hints = code, nil
		if _, err := p.stores.Approvals.Revoke(ctx, pending.ID); err != nil {
			r.result.Note("The request could not be withdrawn: %v.", err)
		}
	case LeavePending, ShowPreview:
	}
	return false
}
