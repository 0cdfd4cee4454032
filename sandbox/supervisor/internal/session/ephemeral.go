package session

import (
	"context"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

var errWorkspaceLost = failure.New(failure.Sandbox, "its pid 1 has ended, and its files are gone")

// BuildEphemeral builds the only sandbox of a session with an ephemeral policy. That sandbox holds the workspace, so
// the session ends when it does, where another session would get a new one.
func (s *Session) BuildEphemeral(ctx context.Context) error {
	// Such a policy has no writable mount, so all its jobs are run in s.ro.
	if _, err := s.Prepare(ctx, Needs{Epoch: s.Grants.Snapshot().Epoch}); err != nil {
		return err
	}
	s.mu.Lock()
	sb := s.ro
	s.mu.Unlock()
	if sb == nil {
		return errWorkspaceLost
	}
	// Whoever starts one such session is likely to start another.
	s.manager.prewarm(s.Principal, refillPause)
	go func() {
		<-sb.Gone()
		s.abort(errWorkspaceLost)
	}()
	return nil
}

// End closes the session at once. Its commands end with the cause, unless it had already been stopped with another.
func (s *Session) End(cause error) {
	s.abort(cause)
	s.closeOrLog()
}
