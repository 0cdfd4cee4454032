package session

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

const (
	// refillPause lets the call that claimed a warm sandbox finish before the next one is built.
	refillPause = 20 * time.Millisecond
	// warmTimeout bounds the build of a warm sandbox, which no call is waiting for.
	warmTimeout = time.Minute
)

// A warmSandbox is one that no command has used, kept for a principal's next session.
// It belongs to that principal, because it has that principal's home.
type warmSandbox struct {
	principal   *auth.Principal
	tracker     *pathguard.Tracker
	connections *egress.Limit
	logger      *slog.Logger
	// unlisted is closed when the sandbox is claimed or given up.
	unlisted chan struct{}
	// built is closed once sandbox is set. That stays nil if the build failed.
	built   chan struct{}
	sandbox *sessionSandbox
}

// Prewarm has a sandbox built for the principal's next session, and another whenever that is
// claimed. The principals that came last have one each, up to server.spare_sandboxes.
func (m *Manager) Prewarm(p *auth.Principal) { m.prewarm(p, 0) }

func (m *Manager) prewarm(p *auth.Principal, pause time.Duration) {
	limit := int(m.opts.Authenticator.Server().Config.Server.SpareSandboxes)
	// With staging on, building the sandbox would create a change set that may never be used.
	if limit == 0 || p.Policy.Config.Stage.Enabled {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lifetime.Err() != nil || m.warmIndex(p) >= 0 {
		return
	}
	if len(m.warm) >= limit {
		m.background.Go(m.unlistWarm(0).discard)
	}
	w := &warmSandbox{
		principal: p, tracker: m.newTracker(p, false), connections: m.newConnectionLimit(p),
		logger: m.opts.Logger.With("user", p.Name), built: make(chan struct{}), unlisted: make(chan struct{}),
	}
	m.warm = append(m.warm, w)
	m.background.Go(func() {
		defer close(w.built)
		time.Sleep(pause)
		ctx, cancel := context.WithTimeout(m.lifetime, warmTimeout)
		defer cancel()
		if err := w.build(ctx, m); err != nil && m.lifetime.Err() == nil {
			w.logger.Warn("a sandbox could not be built ahead; the session will build its own", "error", err)
		}
	})
	m.background.Go(func() { m.watchWarm(w) })
}

// watchWarm removes a warm sandbox once its token has been revoked, or its policy reloaded.
func (m *Manager) watchWarm(w *warmSandbox) {
	ticker := time.NewTicker(m.reviewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.lifetime.Done():
			return
		case <-w.unlisted:
			return
		case <-ticker.C:
		}
		authenticator := m.opts.Authenticator
		if authenticator.IsStale(w.principal) || failure.Is(authenticator.Recheck(w.principal), failure.Unauthenticated) {
			break
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.Index(m.warm, w); i >= 0 {
		m.background.Go(m.unlistWarm(i).discard)
	}
}

// unlistWarm takes a sandbox out of m.warm, and returns it. m.mu must be held.
func (m *Manager) unlistWarm(i int) *warmSandbox {
	w := m.warm[i]
	m.warm = slices.Delete(m.warm, i, i+1)
	close(w.unlisted)
	return w
}

// warmIndex returns the place of the principal's warm sandbox in m.warm, or -1. m.mu must be held.
func (m *Manager) warmIndex(p *auth.Principal) int {
	return slices.IndexFunc(m.warm, func(w *warmSandbox) bool { return w.principal.ID == p.ID })
}

func (w *warmSandbox) build(ctx context.Context, m *Manager) error {
	p := w.principal.Policy
	planned, err := planFor(w.principal, w.principal.WritesUnasked())
	if err != nil {
		return err
	}
	w.tracker.SetHostSettings(planned.hostSettings)
	if err := w.tracker.Add(planned.roots...); err != nil {
		return err
	}
	sb, err := m.build(ctx, p, planned, w.connections)
	if err != nil {
		return err
	}
	if err := w.restrictAhead(ctx, m, sb); err != nil {
		w.closeOrLog(sb)
		return err
	}
	w.sandbox = sb
	return nil
}

// restrictAhead masks and protects paths, which saves the first job the time. That job checks them all again.
//
// A refresh also merges the principal's private copies of git's controls. What a running job has done to those belongs
// in that job's result, so nothing is done ahead while the principal has a request.
func (w *warmSandbox) restrictAhead(ctx context.Context, m *Manager, sb *sessionSandbox) error {
	p := w.principal
	if m.hasRequest(p) {
		return nil
	}
	restrictions, moves, err := w.tracker.Refresh(p.Policy.Workspace)
	// These come from a job of another process, or from one that has only just started.
	template := audit.Record{ID: recorder.NewID(), User: p.Name, PolicyHash: p.Policy.Hash()}
	for _, move := range moves {
		m.opts.Recorder.AppendOrLog(ctx, describeMove(m.opts.Recorder, move, template))
	}
	if err != nil {
		return err
	}
	return sb.restrict(restrictions, w.tracker)
}

func (m *Manager) hasRequest(p *auth.Principal) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for s := range m.open {
		if s.requests > 0 && s.Principal.ID == p.ID && !s.Principal.Policy.IsEphemeral() {
			return true
		}
	}
	return false
}

// discard waits for the build, which has a deadline, and removes the sandbox.
func (w *warmSandbox) discard() {
	<-w.built
	if w.sandbox != nil {
		w.closeOrLog(w.sandbox)
	}
}

func (w *warmSandbox) closeOrLog(sb *sessionSandbox) {
	if err := sb.close(); err != nil {
		w.logger.Warn("an unused sandbox was not removed whole; closing the host tries again", "error", err)
	}
}

// isCurrent reports whether the sandbox is what building a new one would give.
func (w *warmSandbox) isCurrent() bool {
	sb := w.sandbox
	if sb == nil || sb.Check() != nil || !sb.IsCurrent() {
		return false
	}
	// After an error the session builds its own sandbox, and meets the error there.
	planned, err := planFor(w.principal, w.principal.WritesUnasked())
	return err == nil && reflect.DeepEqual(sb.plan, planned)
}

// takeWarm removes the principal's warm sandbox from the list, and waits for its build. It may return nil.
func (m *Manager) takeWarm(ctx context.Context, p *auth.Principal) *warmSandbox {
	m.mu.Lock()
	i := m.warmIndex(p)
	if i < 0 {
		m.mu.Unlock()
		return nil
	}
	w := m.unlistWarm(i)
	m.mu.Unlock()

	select {
	case <-w.built:
		m.prewarm(p, refillPause)
		return w
	case <-ctx.Done():
		// The build may be stuck. If it does end, its sandbox has to go.
		m.background.Go(w.discard)
		return nil
	}
}

// claimWarm returns the principal's warm sandbox if it can be this session's first, or else nil. s.busy must be held.
func (s *Session) claimWarm(ctx context.Context, writable bool) *sessionSandbox {
	if len(s.sandboxes()) > 0 || s.stage.IsEnabled() || writable != s.Principal.WritesUnasked() {
		return nil
	}
	if s.Principal.Policy.IsEphemeral() {
		return nil
	}
	w := s.manager.takeWarm(ctx, s.Principal)
	if w == nil {
		return nil
	}
	if w.principal.Generation != s.Principal.Generation || !w.isCurrent() {
		w.discard()
		return nil
	}
	// A session's scan has to be as of its start. If the host has changed, it makes its own.
	if w.tracker.IsCurrent() {
		s.tracker, w.sandbox.isScanned = w.tracker, true
		s.tracker.SetSession(s.Name)
	}
	s.connections, w.sandbox.principal = w.connections, s.Principal
	return w.sandbox
}
