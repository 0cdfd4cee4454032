package supervisor

import (
	"fmt"
	"slices"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// keepToOwnFolders denies a token what is another token's workspace, which no approval and no mode may open.
func (r *run) keepToOwnFolders() {
	if !r.caller.isToken || len(r.decision.Directories) == 0 || r.decision.Action == policy.Deny {
		return
	}
	tokens, err := r.Tokens()
	for _, dir := range r.decision.Directories {
		if err != nil || slices.ContainsFunc(tokens, func(t Token) bool {
			overlaps := safefile.Within(dir, t.Workspace) || safefile.Within(t.Workspace, dir)
			return t.Workspace != "" && t.Workspace != r.caller.policy.Workspace && overlaps
		}) {
			r.decision.Action, r.decision.About, r.decision.Hints = policy.Deny, policy.AboutDirectory, nil
			r.decision.Reason = dir + " cannot be approved: it may hold another token's workspace"
		}
	}
}

// authorize fills in the result of a request that may not go on.
func (r *run) authorize() bool {
	d, longest := r.decision, longestTimeout(r.caller.policy)
	switch timeout := r.request.Timeout; {
	case d.Action == policy.Deny:
		r.result.fail(StatusDenied, refusalCode(d), d.Reason, d.Hints...)
		return false
	case timeout < 0 || timeout > longest:
		r.decision.Action = policy.Deny
		r.result.fail(StatusDenied, CodeUnauthorized, fmt.Sprintf("a timeout of %v is not between 0 and limits.max_timeout (%v)", timeout, longest))
		return false
	case d.Action == policy.Ask && r.request.Approved:
		r.approval.AnsweredBy = "operator"
	case d.Action == policy.Ask && !r.seekApproval():
		return false
	}
	r.session.grant(d.Needs, r.approval.ID)
	r.heldApprovals = r.session.approvalIDs()
	// In auto mode a directory is granted with no need to ask.
	for _, dir := range d.Directories {
		if need := (policy.Need{About: policy.AboutDirectory, Name: dir}); !slices.Contains(d.Needs, need) {
			r.session.grant([]policy.Need{need}, "")
		}
	}
	return true
}

// seekApproval reports whether a person has approved this very request, and otherwise asks one to.
func (r *run) seekApproval() bool {
	d := r.decision
	question := Approval{Session: r.request.Session, Directory: r.result.Cwd, Reason: d.Reason, Needs: d.Needs}
	if !r.asksOnly {
		question.Command, question.Input, question.Writable = r.result.Command, r.request.Input, d.Writable
	}
	if r.previewable {
		question.Workspace = r.caller.policy.Workspace
	}
	answer, err := r.ask(r.caller, question)
	switch {
	case err != nil:
		r.result.fail(StatusError, CodeExecution, "approval is required, and could not be requested: "+err.Error())
	case answer.State == ApprovalApproved:
		r.approval = answer
		return true
	case answer.State == ApprovalDenied:
		r.result.ApprovalID = answer.ID
		r.result.fail(StatusDenied, refusalCode(d), "a person denied this request: "+d.Reason, "Do not ask again; find another way, or ask the user.")
	default:
		if len(answer.lasting()) == len(answer.Needs) {
			r.session.await(approvalKey(r.caller, question))
		}
		r.result.ApprovalID, r.result.Approval = answer.ID, &answer
		r.result.fail(StatusApprovalRequired, refusalCode(d), "approval required: "+d.Reason,
			append(d.Hints, fmt.Sprintf("A person can approve it with `cordon approvals approve %s`; then repeat the same call.", answer.ID))...)
		if answer.CanPreview() {
			r.result.Hints = append(r.result.Hints, fmt.Sprintf("`cordon approvals preview %s` first shows them what it would do to files.", answer.ID))
		}
	}
	return false
}

func refusalCode(d policy.Decision) int {
	if d.About == policy.AboutDirectory {
		return CodeDirectory
	}
	return CodeUnauthorized
}
