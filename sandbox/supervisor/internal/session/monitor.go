package session

import (
	"context"
	"errors"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

const (
	// reviewInterval is how soon an idle session ends, and how soon a revocation reaches a running command.
	reviewInterval = time.Second
	// idleSlowdown is how many times less often an ephemeral session is reviewed while nothing runs in it.
	idleSlowdown = 5
	// maxFailedChecks is how many reviews in a row may fail to read the session's token or
	// approvals. A store that cannot be read may hide a revocation, so the session then ends.
	maxFailedChecks = 5
)

// monitor reviews the session until it is closed.
func (s *Session) monitor() {
	interval := s.manager.reviewInterval
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-s.closed:
			return
		case <-s.manager.lifetime.Done():
			return
		case <-ticker.C:
			s.review()
		case <-s.held:
		}
		// Resetting the ticker at every request would put the review off for ever.
		if next := s.wantedInterval(); next != interval {
			interval = next
			ticker.Reset(interval)
		}
	}
}

// wantedInterval returns the time between the session's reviews. Ephemeral sessions come by the thousand and are mostly
// idle. A revocation then has no command to end, and the next request makes the same checks.
func (s *Session) wantedInterval() time.Duration {
	m := s.manager
	slow := idleSlowdown * m.reviewInterval
	// A review also keeps the token from expiring, so there must be several in each session_timeout.
	timeout := time.Duration(m.opts.Authenticator.Server().Config.Security.SessionTimeout)
	m.mu.Lock()
	defer m.mu.Unlock()
	// The one request is that of its creator, which stays joined until the end.
	if s.Principal.Policy.IsEphemeral() && s.requests == 1 && (timeout == 0 || timeout > 3*slow) {
		return slow
	}
	return m.reviewInterval
}

// review ends a session that is idle or no longer authorised. It waits for s.busy only to
// close a session whose commands have already been ended.
func (s *Session) review() {
	isActive := s.expireIfIdle()
	if s.lifetime.Err() == nil {
		s.recheck(isActive)
	}
	switch {
	case s.lifetime.Err() == nil:
		s.startTidying(isActive)
	case s.isQuiet():
		s.closeOrLog()
	default:
		// Its commands are ending in order, and writing their records. A later review finds it quiet.
	}
}

// expireIfIdle stops the session if it has been idle for too long. It reports whether the session has a request.
func (s *Session) expireIfIdle() (isActive bool) {
	m := s.manager
	timeout := time.Duration(m.opts.Authenticator.Server().Config.Security.SessionTimeout)
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.requests == 0 && timeout > 0 && m.opts.Now().Sub(s.lastUsed) > timeout {
		m.unlist(s)
		s.stop(failure.ErrClosed)
	}
	return s.requests > 0
}

func (s *Session) isQuiet() bool {
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	return s.requests == 0
}

// recheck carries out a revocation of the session's token or of one of its approvals.
func (s *Session) recheck(isActive bool) {
	err := s.manager.opts.Authenticator.Recheck(s.Principal)
	if failure.Is(err, failure.Unauthenticated) {
		s.abort(err)
		return
	}
	err = errors.Join(err, s.dropRevoked(), s.followReload())
	if err == nil {
		s.failedChecks = 0
		return
	}
	s.failedChecks++
	s.logger.Warn("a session could not be checked for revocation", "failures", s.failedChecks, "error", err)
	// A session with no command has nothing to end, and its next request makes the same checks.
	if isActive && s.failedChecks >= maxFailedChecks {
		s.abort(failure.New(failure.Storage, "cordon cannot tell whether its token or approvals were revoked: %w", err))
	}
}

// abort ends the session's commands with a cause. The principal's next request gets a new session.
func (s *Session) abort(cause error) {
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	s.manager.unlist(s)
	s.stop(cause)
}

// startTidying runs tidy, unless it is still running. It has a goroutine of its own because
// it can wait for s.busy or for a hung filesystem, and the next review must not.
func (s *Session) startTidying(isActive bool) {
	m := s.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lifetime.Err() != nil || !s.isTidying.CompareAndSwap(false, true) {
		return
	}
	m.background.Go(func() {
		defer s.isTidying.Store(false)
		if err := s.tidy(s.lifetime, isActive); err != nil && s.lifetime.Err() == nil {
			s.logger.Warn("a session's upkeep failed, and will be tried again", "error", err)
		}
	})
}

// tidy does what a session needs between its requests.
func (s *Session) tidy(ctx context.Context, isActive bool) error {
	var notKeptAlive error
	if isActive {
		notKeptAlive = s.manager.opts.Authenticator.KeepAlive(ctx, s.Principal)
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.unlock()
	return errors.Join(
		notKeptAlive,
		// A sandbox that was being built during a reload has made its group with the old limits.
		s.manager.limitGroup(s.Principal.Current()),
		s.tidySandboxes(isActive),
		s.checkProtectedPaths(),
		s.renewRestrictions(s.Principal.Policy.Workspace),
		s.repeatFailedSweep(),
		s.releaseStageIfRequested(ctx),
		s.Grants.Collect(ctx),
	)
}

// tidySandboxes removes the sandboxes that a revocation has killed. In the others, it puts back the
// restrictions that the kernel dropped when the host replaced a file. s.busy must be held.
func (s *Session) tidySandboxes(isActive bool) (err error) {
	epoch := s.Grants.Snapshot().Epoch
	for _, sb := range s.sandboxes() {
		if sb.epoch < epoch {
			err = errors.Join(err, sb.close())
			continue
		}
		if !isActive {
			continue
		}
		failed := sb.Restrict(sb.withNewlyHidden(sb.restrictions))
		if failed != nil && !errors.Is(failed, sandbox.ErrGone) {
			// Its jobs may be able to reach a masked or protected path.
			sb.Kill()
			s.logger.Error("a sandbox was killed, because its masks could not be renewed", "error", failed)
		}
	}
	return err
}

// releaseStageIfRequested gives the session's set to a process that wants to apply or discard it. s.busy must be held.
func (s *Session) releaseStageIfRequested(ctx context.Context) error {
	if !s.stage.IsHeld() {
		return nil
	}
	requested, err := s.manager.opts.Changes.IsReleaseRequested(s.stage.ID())
	if err != nil || !requested {
		return err
	}
	// The process that wants a busy set reports that itself.
	if err := s.releaseStageIfUnused(ctx); !errors.Is(err, changeset.ErrBusy) {
		return err
	}
	return nil
}
