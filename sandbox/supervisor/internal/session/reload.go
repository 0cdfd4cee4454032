package session

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// This file carries a reloaded policy to the sessions that were started under an older one.
//
// A request is always decided under the newest policy. A session keeps the policy that it started with, as
// Session.Principal, for what its sandboxes are built from. Principal.Current has the newest, for its hosts, its
// approvals and its share. If the newest withdraws something that a running sandbox cannot give up, the session ends.

// FollowReload brings the total of memory and every session up to date with the authenticator's policy. A session that
// this fails for is tried again at each review.
func (m *Manager) FollowReload() (err error) {
	m.mu.Lock()
	clear(m.replaced)
	m.mu.Unlock()
	for _, s := range m.all() {
		if failed := s.followReload(); failed != nil {
			s.logger.Warn("a session has not got the reloaded policy yet", "error", failed)
		}
	}
	if host := m.openedHost(); host != nil {
		err = host.LimitMemory(m.opts.Ledger.TotalMemory())
	}
	return err
}

// followReload looks the session's principal up again, if there has been a reload since the last time.
func (s *Session) followReload() error {
	authenticator := s.manager.opts.Authenticator
	if s.lifetime.Err() != nil || !authenticator.IsStale(s.Principal.Current()) {
		return nil
	}
	latest, err := authenticator.Lookup(s.Principal.ID)
	if failure.Is(err, failure.Unauthenticated) {
		s.abort(err)
		return nil
	}
	if err != nil {
		return err
	}
	s.Follow(latest)
	return nil
}

// Follow puts the session under a principal that was authenticated after a reload, or ends it. It ignores an older one.
func (s *Session) Follow(latest *auth.Principal) {
	s.following.Lock()
	defer s.following.Unlock()
	if latest.Generation <= s.Principal.Current().Generation || s.lifetime.Err() != nil {
		return
	}
	first, next := s.Principal, *latest
	var err error
	next.Policy, err = latest.Policy.NarrowedLike(first.Policy)
	if err != nil {
		s.replace(fmt.Errorf("the reloaded policy does not fit the session: %w", err))
		return
	}
	if next.Name != first.Name || !slices.Equal(next.Permissions, first.Permissions) {
		s.replace(errors.New("the token's name or permissions were changed"))
		return
	}
	if what := first.Policy.Withdrawn(next.Policy); what != "" {
		s.replace(fmt.Errorf("the reloaded policy is narrower in %s", what))
		return
	}
	if err := s.manager.limitGroup(&next); err != nil {
		s.replace(fmt.Errorf("the token's share could not be changed while it was in use: %w", err))
		return
	}

	hasChanged := next.Policy.Hash() != first.Current().Policy.Hash()
	first.Update(&next)
	s.Grants.Recompile()
	for _, sb := range s.sandboxes() {
		if gate := sb.openGate.Load(); gate != nil {
			gate.Recheck()
		}
	}
	if what := first.Policy.Lacks(next.Policy); what != "" && hasChanged {
		s.addNote(fmt.Sprintf("The policy has been reloaded, and is wider in %s. Only a new session gets that.", what))
	}
}

func (m *Manager) limitGroup(p *auth.Principal) error {
	// A principal that is out of date must not undo what a later one has set.
	if host := m.openedHost(); host != nil && !m.opts.Authenticator.IsStale(p) {
		return host.LimitGroup(m.opts.Ledger.Group(p))
	}
	return nil
}

// replace ends the session because of a reload, and leaves a note for the one that takes its name.
func (s *Session) replace(reason error) {
	s.logger.Info("a session was ended", "reason", reason)
	m := s.manager
	m.mu.Lock()
	m.replaced[s.key()] = fmt.Sprintf("This is a new session, with an empty /tmp and no jobs, because %v.", reason)
	m.mu.Unlock()
	s.abort(failure.New(failure.Conflict, "%w", reason))
}

func (s *Session) addNote(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if text != "" && !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

// TakeNotes returns what the caller has not yet been told about reloads.
func (s *Session) TakeNotes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	notes := s.notes
	s.notes = nil
	return notes
}

// withNewlyHidden adds masks for the blocked programs, and the files of cordon's, that reloads have added since the
// sandbox's policy was loaded.
func (sb *sessionSandbox) withNewlyHidden(restrictions []sandbox.Restriction) []sandbox.Restriction {
	current := sb.principal.Current()
	if current == sb.principal {
		return restrictions
	}
	restrictions = slices.Clip(restrictions)
	for _, path := range slices.Concat(current.Policy.Hidden, current.Policy.BlockedFiles) {
		if !slices.Contains(sb.spec.Hidden, path) {
			restrictions = append(restrictions, sandbox.Restriction{Path: path, Masked: true})
		}
	}
	return restrictions
}
