package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// authorize reports whether the request may act, in which case it has reserved what it needs
// and the session has its grants. Otherwise authorize fills in the result.
func (p *Pipeline) authorize(ctx, setup context.Context, r *request, op operation) bool {
	d := r.decision
	if d.Action == policy.Deny {
		r.result.Refuse(d.Refusal(deniedKind(d.About), ""))
		addHints(&r.result, d.Hints)
		return false
	}
	needsPerson := d.Action == policy.Ask && !r.operatorApproves
	if needsPerson && !p.findApproval(setup, r, op) {
		return false
	}
	if err := op.reserve(setup, r); err != nil {
		r.approval = approval.Approval{}
		r.fail(ctx, fmt.Errorf("the command did not run: %w", err), failure.Sandbox)
		return false
	}
	if needsPerson && !p.spendApproval(setup, r, op) {
		return false
	}

	if d.Action == policy.Ask && r.operatorApproves {
		r.approval.AnsweredBy = "operator"
		r.session.Grants.Add(d.Needs)
	}
	// With security.directory_mode auto, a directory is granted without being a need.
	for _, dir := range d.Directories {
		if need := (policy.Need{About: policy.AboutDirectory, Name: dir}); !slices.Contains(d.Needs, need) {
			r.session.Grants.Add([]policy.Need{need})
		}
	}
	return true
}

func deniedKind(about policy.Subject) failure.Kind {
	if about == policy.AboutDirectory {
		return failure.Directory
	}
	return failure.Denied
}

func (r *request) approvalRequest(op operation) approval.Record {
	record := approval.Record{
		Approval: approval.Approval{Directory: r.result.Cwd, Reason: r.decision.Reason, Needs: r.decision.Needs},
	}
	op.describe(r, &record)
	return record
}

// findApproval reports whether a person has approved this very request, and sets r.approval
// if so. Otherwise it files the request, unless that has been done, and fills in the result.
func (p *Pipeline) findApproval(ctx context.Context, r *request, op operation) bool {
	d := r.decision
	a, err := r.session.Grants.Request(ctx, r.approvalRequest(op))
	switch {
	case err != nil:
		r.result.Fail(failure.From(fmt.Errorf("approval is required, and could not be requested: %w", err), failure.Storage))
	case a.State == approval.Approved:
		r.approval = a
		return true
	case a.State == approval.Denied:
		r.result.ApprovalID = a.ID
		r.result.Refuse(d.Refusal(deniedKind(d.About), "a person denied this request: "))
		r.result.Note("Do not ask again; find another way, or ask the user.")
	default:
		r.result.Status, r.result.Error = result.ApprovalRequired, d.Refusal(failure.ApprovalRequired, "approval required: ")
		r.result.ApprovalID, r.result.Approval = a.ID, &a
		addHints(&r.result, d.Hints)
		r.result.Note("A person can approve it with `cordon approvals approve %s`; then repeat the same call.", a.ID)
		if a.CanPreview() {
			r.result.Note("`cordon approvals preview %s` first shows them what it would do to files.", a.ID)
		}
	}
	return false
}

// spendApproval uses up the approval that findApproval has found. If it cannot, it fills in the result.
func (p *Pipeline) spendApproval(ctx context.Context, r *request, op operation) bool {
	// A person could approve the request again between two tries, but not for ever.
	const maxTries = 3
	for range maxTries {
		var err error
		r.spent, err = r.session.Grants.Spend(ctx, r.approvalRequest(op))
		if err == nil && (r.spent != nil || r.hasLastingNeeds()) {
			return true
		}
		r.approval = approval.Approval{}
		if err != nil {
			r.result.Fail(failure.From(fmt.Errorf("its approval could not be used: %w", err), failure.Storage))
			return false
		}
		// Another call has spent it, or it was withdrawn. This call needs one of its own.
		if !p.findApproval(ctx, r, op) {
			return false
		}
	}
	r.approval = approval.Approval{}
	r.result.Fail(failure.New(failure.Conflict, "other calls keep using its approval; repeat the call"))
	return false
}

// hasLastingNeeds reports whether the session now holds all that the request needs, through the
// approval that was found for it. That is so when a concurrent call of the session has spent it.
func (r *request) hasLastingNeeds() bool {
	isOneOff := slices.ContainsFunc(r.decision.Needs, func(n policy.Need) bool { return n.About == policy.AboutCommand })
	return !isOneOff && slices.Contains(r.session.Grants.Snapshot().ApprovalIDs, r.approval.ID)
}

// refund gives the person's approval back to a request whose command could not start, for a reason
// that may pass. A request that was cancelled, or has lost a grant or its token, gets nothing back.
func (p *Pipeline) refund(ctx context.Context, r *request) {
	if r.spent == nil || r.result.Error == nil {
		return
	}
	if kind := r.result.Error.Kind; kind != failure.Audit && kind != failure.Sandbox && kind != failure.Stalled {
		return
	}
	if err := r.session.Grants.Refund(ctx, *r.spent); err != nil {
		r.result.Note("Its approval is used up, and could not be put back: %v.", err)
	}
}
