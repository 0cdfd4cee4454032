package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/store"
)

const (
	// previewOwner owns the sets of previews, which are no caller's.
	previewOwner = "preview"
	// previewTimeout is as long as a person will wait at a prompt.
	previewTimeout = 40 * time.Second
)

// Preview runs the command of a pending approval in a throwaway stage, with no network and an empty
// home and /tmp, and returns the approval with its Preview filled in. It is for the person who is to answer.
func (s *Supervisor) Preview(ctx context.Context, id string) (Approval, error) {
	if err := s.enter(); err != nil {
		return Approval{}, err
	}
	defer s.requests.Done()
	var callerID string
	a, err := s.updateApproval(id, func(_ approvalTx, e *store.Entry[approvalRecord]) error {
		callerID = e.Record.Caller
		return nil
	})
	if err != nil {
		return a, err
	}
	if !a.CanPreview() {
		return a, fmt.Errorf("the request %s has no preview: that is for a pending command which could change files", id)
	}
	c := &caller{id: callerID, name: a.User, permissions: allPermissions(), policy: s.policy}
	if t, err := s.useToken(callerID, false); err == nil {
		if c.policy, err = s.policyFor(t); err != nil {
			return a, err
		}
	}
	if c.policy.Workspace != a.Workspace {
		return a, fmt.Errorf("the request %s is for the workspace %s", id, a.Workspace)
	}

	text, err := s.rehearse(ctx, c, a)
	if err != nil {
		return a, fmt.Errorf("there is no preview: %w", err)
	}
	return s.updateApproval(id, func(tx approvalTx, e *store.Entry[approvalRecord]) error {
		e.Record.Preview = text
		return tx.Put(e.Key, e.Record)
	})
}

// CanPreview reports whether Supervisor.Preview has anything to show.
func (a Approval) CanPreview() bool {
	return a.State == ApprovalPending && a.Writable && a.Workspace != ""
}

func (s *Supervisor) rehearse(ctx context.Context, c *caller, a Approval) (_ string, err error) {
	request := Request{Script: a.Command, Input: a.Input, Dir: a.Directory, Session: a.Session, NoJob: true, Timeout: previewTimeout}
	r := s.newRun(request, a.Command)
	r.caller, r.session, r.approval.ID, r.result.Cwd = c, s.newSession(c, a.Session), a.ID, a.Directory
	r.session.isPreview = true
	defer func() { err = errors.Join(err, r.session.close()) }()

	r.decision = c.policy.Decide(c.question(request, policy.Grants{}))
	r.keepFromGuardedFolders()
	if r.decision.Action == policy.Deny {
		return "", errors.New(r.decision.Reason)
	}
	r.decision.Writable = true
	for _, dir := range r.decision.Directories {
		r.session.grant([]policy.Need{{About: policy.AboutDirectory, Name: dir}}, "")
	}
	began := time.Now()
	r.execute(ctx)
	r.result.DurationMS, r.result.ChangesID = time.Since(began).Milliseconds(), ""
	if r.finish(); r.result.Changes == nil {
		return "", cmp.Or(r.result.Error, &Error{CodeExecution, strings.Join(r.result.Hints, " ")})
	}

	report := newReport(r.stage.Info(), r.staged, nil)
	notes := []string{report.Summary()}
	switch result := r.result; {
	case result.TimedOut:
		notes = append(notes, fmt.Sprintf("it was stopped after %v, and may do more", previewTimeout))
	case result.Error != nil:
		notes = append(notes, result.Error.Message+", so it may do more")
	case result.ExitCode != 0:
		notes = append(notes, fmt.Sprintf("it failed with the status %d, and may do more for real", result.ExitCode))
	}
	if len(report.LeftOut) > 0 {
		notes = append(notes, fmt.Sprintf("it also touches %d protected or special paths, such as %s", len(report.LeftOut), quote(shorten(report.LeftOut[0].Path, loggedLineBytes))))
	}
	return strings.Join(notes, "; "), nil
}
