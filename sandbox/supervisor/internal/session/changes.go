package session

import (
	"context"
	"errors"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// Actor returns the session's principal, as the store of change sets takes it.
func (s *Session) Actor() changeset.Actor {
	return changeset.Actor{Name: s.Principal.Name, PrincipalID: s.Principal.ID}
}

// FindChangeSet returns the id if the principal has such a set. An empty id means the session's own
// set. In a session that never had one, it means the workspace's newest that belongs to no other session.
func (s *Session) FindChangeSet(ctx context.Context, id string) (string, error) {
	changes := s.manager.opts.Changes
	if id != "" {
		return id, changes.Check(ctx, s.Actor(), id)
	}
	id = s.stage.DefaultID("")
	if id == "" {
		newest, err := changes.Newest(ctx, s.Actor(), s.Principal.Policy.Workspace, func(set changeset.Summary) bool {
			return set.State == changeset.Live || len(s.manager.sessionsWith(set.ID)) > 0
		})
		if err != nil {
			return "", err
		}
		id = s.stage.DefaultID(newest)
	}
	err := changes.Check(ctx, s.Actor(), id)
	if errors.Is(err, stage.ErrNotFound) {
		return "", failure.New(failure.NotFound,
			"%w: this session's set has been applied or discarded, and another needs its id", stage.ErrNotFound)
	}
	return id, err
}

// sessionsWith returns the sessions whose latest set has the id.
func (m *Manager) sessionsWith(id string) []*Session {
	return slices.DeleteFunc(m.all(), func(s *Session) bool { return s.stage.ID() != id })
}

// IsChangeSetInUse reports whether a job of this process is running in the set.
func (m *Manager) IsChangeSetInUse(id string) bool {
	return slices.ContainsFunc(m.sessionsWith(id), (*Session).hasLeases)
}

// ReleaseChangeSet has this process's session let go of the set, so that it can be
// applied or discarded. That session's next command gets a new sandbox.
func (m *Manager) ReleaseChangeSet(ctx context.Context, id string) error {
	for _, s := range m.sessionsWith(id) {
		if err := s.releaseChangeSet(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) releaseChangeSet(ctx context.Context, id string) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	if !s.stage.IsHeld() || s.stage.ID() != id {
		return nil
	}
	return s.releaseStageIfUnused(ctx)
}

func (s *Session) hasLeases() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leases > 0
}

// releaseStageIfUnused is releaseStage, unless a job is running. s.busy must be held, which keeps one from starting.
func (s *Session) releaseStageIfUnused(ctx context.Context) error {
	if s.hasLeases() {
		return changeset.ErrBusy
	}
	return s.releaseStage(ctx)
}

// releaseStage closes the sandboxes, which have the set mounted, and lets go of the set. The closed
// sandboxes stay in place, so that the next command is told of its new one. s.busy must be held.
func (s *Session) releaseStage(ctx context.Context) (err error) {
	for _, sb := range s.sandboxes() {
		err = errors.Join(err, sb.close())
	}
	return errors.Join(err, s.stage.Release(ctx, changeset.Rules(s.tracker)))
}
