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
	// warmKeep is how long a warm sandbox is safe from being given up for an ephemeral session's. Otherwise, with more
	// kinds of those than there is room for, every session would have one built for nothing.
	warmKeep = 10 * time.Second
)

// A warmSandbox is one that no command has used, kept for a principal's next session.
// It belongs to that principal, because it has that principal's home.
type warmSandbox struct {
	principal   *auth.Principal
	tracker     *pathguard.Tracker
	connections *egress.Limit
	logger      *slog.Logger
	ordered     time.Time
	// unlisted is closed when the sandbox is claimed or given up.
	unlisted chan struct{}
	// built is closed once sandbox is set. That stays nil if the build failed.
	built   chan struct{}
	sandbox *sessionSandbox
}

// Prewarm has a sandbox built for the principal's next session, and another whenever that is
// claimed. The principals that came last have one each, up to server.spare_sandboxes.
func (m *Manager) Prewarm(p *auth.Principal) { m.prewarm(p, 0) }

// prewarm starts a build after the pause, unless there is a warm sandbox for such a session already.
func (m *Manager) prewarm(p *auth.Principal, pause time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mayWarm(p) && m.warmIndex(p) < 0 && m.makeRoom(p) {
		m.startWarm(p, pause)
	}
}

// refill replaces a warm sandbox that an ephemeral session has claimed. Such sessions can come faster than one build
// after another supplies them. So whenever one has to wait, its principal gets one more, while there is room.
func (m *Manager) refill(p *auth.Principal, hasToWait bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	builds, pause := 1, refillPause
	if hasToWait {
		builds, pause = 2, 0
	}
	for ; builds > 0 && m.mayWarm(p) && len(m.warm) < m.warmLimit(); builds-- {
		m.startWarm(p, pause)
	}
}

func (m *Manager) warmLimit() int {
	return int(m.opts.Authenticator.Server().Config.Server.SpareSandboxes)
}

func (m *Manager) mayWarm(p *auth.Principal) bool {
	// With staging on, building the sandbox would create a change set that may never be used.
	return m.lifetime.Err() == nil && m.warmLimit() > 0 && !p.Policy.Config.Stage.Enabled
}

// makeRoom reports whether there is room for a warm sandbox of p, after giving up another if need be. That is one
// whose principal has several, or else the oldest. m.mu must be held.
func (m *Manager) makeRoom(p *auth.Principal) bool {
	if len(m.warm) < m.warmLimit() {
		return true
	}
	if len(m.warm) == 0 {
		return false // A reload has just set the limit to 0.
	}
	held := map[string]int{}
	for _, w := range m.warm {
		held[w.principal.ID]++
	}
	isEphemeral := p.Policy.IsEphemeral()
	i := slices.IndexFunc(m.warm, func(w *warmSandbox) bool {
		return held[w.principal.ID] > 1 && (w.principal.ID != p.ID || !isEphemeral)
	})
	if i < 0 && isEphemeral && m.opts.Now().Sub(m.warm[0].ordered) < warmKeep {
		return false
	}
	m.background.Go(m.unlistWarm(max(i, 0)).discard)
	return true
}

// startWarm lists a warm sandbox, and builds it after the pause. m.mu must be held.
func (m *Manager) startWarm(p *auth.Principal, pause time.Duration) {
	w := &warmSandbox{
		principal: p, tracker: m.newTracker(p, false), connections: m.newConnectionLimit(p), ordered: m.opts.Now(),
		logger: m.opts.Logger.With("user", p.Name), built: make(chan struct{}), unlisted: make(chan struct{}),
	}
	m.warm = append(m.warm, w)
	m.background.Go(func() {
		defer close(w.built)
		select {
		case <-time.After(pause):
		case <-w.unlisted:
		}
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

// warmIndex returns the place in m.warm of the oldest sandbox that can serve the principal, or -1. m.mu must be held.
func (m *Manager) warmIndex(p *auth.Principal) int {
	return slices.IndexFunc(m.warm, func(w *warmSandbox) bool { return w.serves(p) })
}

func (w *warmSandbox) serves(p *auth.Principal) bool {
	own := w.principal
	if own.ID != p.ID || own.Policy.IsEphemeral() != p.Policy.IsEphemeral() {
		return false
	}
	// Each request for an ephemeral session narrows the policy in its own way.
	return !p.Policy.IsEphemeral() || own.Policy.Hash() == p.Policy.Hash() && reflect.DeepEqual(own.Policy, p.Policy)
}

func (w *warmSandbox) isBuilt() bool {
	select {
	case <-w.built:
		return true
	default:
		return false
	}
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

	if p.Policy.IsEphemeral() {
		m.refill(p, !w.isBuilt())
	}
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
