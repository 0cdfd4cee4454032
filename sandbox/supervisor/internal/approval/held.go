package approval

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// This file shows the changes of package held as approvals. Unlike the others, such an approval
// never expires, and takes effect with the answer itself, so no call has to be repeated.

func fromHeld(c held.Change) Approval {
	a := Approval{
		ID: c.ID, State: Pending, User: c.User, Session: c.Session, Directory: c.Tree, Created: c.Created,
		Reason: "a command changed files that can lift an agent's confinement, or that the host runs unasked",
	}
	if c.DeniedBy != "" {
		a.State, a.AnsweredBy = Denied, c.DeniedBy
	}
	var patch strings.Builder
	for _, f := range c.Files {
		a.Needs = append(a.Needs, policy.Need{About: policy.AboutFile, Name: c.Path(f)})
		patch.WriteString(stage.Patch(f.Name, f.Old, f.New))
	}
	a.Patch = patch.String()
	return a
}

func (s *Store) listHeld() (approvals []Approval, _ error) {
	changes, corrupt, err := s.held.List()
	for _, err := range corrupt {
		s.logger.Warn("an approval's record was skipped", "error", err)
	}
	for _, c := range changes {
		approvals = append(approvals, fromHeld(c))
	}
	return approvals, err
}

// isHeld reports whether an id names a held change. After an error it says no, so that other approvals can be answered.
func (s *Store) isHeld(id string) bool {
	changes, _, err := s.held.List()
	if err != nil {
		s.logger.Warn("the changes that wait for a person could not be listed", "error", err)
	}
	return slices.ContainsFunc(changes, func(c held.Change) bool { return c.ID == id })
}

func (s *Store) answerHeld(ctx context.Context, id string, approve bool, by string) (a Approval, _ error) {
	_, err := s.held.Answer(ctx, id, approve, by, func(c held.Change) error {
		a = fromHeld(c)
		if approve {
			a.State, a.AnsweredBy = Approved, by
		}
		return s.recorder.Append(ctx, s.event(a, a.State))
	})
	return a, heldError(id, err)
}

func (s *Store) revokeHeld(ctx context.Context, id string) (Approval, error) {
	c, err := s.held.Withdraw(ctx, id, pathguard.KeepBeside)
	if err != nil {
		return Approval{}, heldError(id, err)
	}
	a := fromHeld(c)
	return a, s.recorder.Append(ctx, s.event(a, "revoked"))
}

func heldError(id string, err error) error {
	switch {
	case errors.Is(err, held.ErrNotFound):
		return failure.New(failure.NotFound, "there is no approval %q: it has just been answered", id)
	case errors.Is(err, held.ErrConflict):
		return failure.New(failure.Conflict, "%w; `cordon approvals revoke %s` saves the command's content "+
			"beside it, for you to merge", err, id)
	}
	return err
}
