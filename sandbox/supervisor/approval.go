package supervisor

import (
	"context"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
)

// The states of an Approval.
const (
	ApprovalPending  = "pending"
	ApprovalApproved = "approved"
	ApprovalDenied   = "denied"
	// ApprovalActive is a directory, class or host that a live session has been granted.
	ApprovalActive = "active"
)

// An Approval is a question to a person.
type Approval struct {
	ID      string `json:"id"`
	State   string `json:"state"`
	User    string `json:"user"`
	Session string `json:"session,omitempty"`
	// Command is empty where only a directory, class or host is asked for.
	Command string `json:"command"`
	Input   string `json:"input,omitempty"`
	// Writable says that the command would get writable mounts.
	Writable  bool          `json:"writable,omitempty"`
	Directory string        `json:"directory"`
	Reason    string        `json:"reason"`
	Needs     []policy.Need `json:"needs"`
	Created   time.Time     `json:"created"`
	// Expires does not apply while the state is ApprovalActive.
	Expires time.Time `json:"expires"`
	// Workspace is set where the command can be previewed, and Preview says what it did in its preview.
	Workspace string `json:"workspace,omitempty"`
	Preview   string `json:"preview,omitempty"`
	// AnsweredBy says who answered, and where.
	AnsweredBy string `json:"answered_by,omitempty"`
	// Patch is set for a change to files that a command has made already, and that approving puts in place.
	// Such an approval does not expire.
	Patch string `json:"patch,omitempty"`
}

// CanPreview reports whether Supervisor.Preview has anything to show.
func (a Approval) CanPreview() bool { return approval.Approval(a).CanPreview() }

// Approvals lists the approvals that await an answer or their call, were denied lately,
// or are in use, oldest first. It logs and skips a record that cannot be read.
func (g *Registry) Approvals() ([]Approval, error) {
	all, err := g.stores.Approvals.List()
	return convert(all, func(a approval.Approval) Approval { return Approval(a) }), operatorError(err)
}

// Answer approves or denies a request; by says who did, and where. Never call it
// on the word of the program that made the request.
func (g *Registry) Answer(id string, approve bool, by string) (Approval, error) {
	a, err := g.stores.Approvals.Answer(context.Background(), id, approve, by)
	return Approval(a), operatorError(err)
}

// Revoke withdraws a request or its answer. A session that was using it loses
// its sandbox, and with that its running commands, within about a second.
func (g *Registry) Revoke(id string) (Approval, error) {
	a, err := g.stores.Approvals.Revoke(context.Background(), id)
	return Approval(a), operatorError(err)
}

// A Choice is what a person says to a Question.
type Choice int

// The choices.
const (
	// LeavePending is no answer. The call returns StatusApprovalRequired, and the request stays open.
	LeavePending = Choice(pipeline.LeavePending)
	// Approve lets the call go on.
	Approve = Choice(pipeline.Approve)
	// Deny refuses the call, and the same call until the denial expires.
	Deny = Choice(pipeline.Deny)
	// Withdraw refuses only this call, and deletes the request.
	Withdraw = Choice(pipeline.Withdraw)
	// ShowPreview runs a preview and asks once more.
	ShowPreview = Choice(pipeline.ShowPreview)
)

// A Question puts a pending request to a person.
type Question struct {
	Approval Approval
	// PreviewError says why the preview that was asked for has failed.
	PreviewError error
}

// An Approver asks a person about a request, and returns their choice and who and where they are,
// for the log. It must return when ctx ends. It must never answer on the word of the program that made the request.
type Approver func(ctx context.Context, q Question) (choice Choice, by string)

// WithApprover returns the caller with a way to ask a person. A request that needs approval
// then goes on within the same call if the person approves it.
//
// An Approver has the operator's authority over that caller's requests. So this is a
// method of the Supervisor, and code that holds only a Caller cannot give itself one.
func (s *Supervisor) WithApprover(c Caller, ask Approver) Caller {
	c.call.Approver = func(ctx context.Context, a approval.Approval, previewErr error) (pipeline.Choice, string) {
		choice, by := ask(ctx, Question{Approval(a), callerError(previewErr)})
		return pipeline.Choice(choice), by
	}
	return c
}

// WithPreapproval returns the caller with the right to set Request.Approved, which a
// token's holder otherwise lacks. Keep that caller from the program that chooses the commands.
func (s *Supervisor) WithPreapproval(c Caller) Caller {
	c.call.MayPreapprove = true
	return c
}
