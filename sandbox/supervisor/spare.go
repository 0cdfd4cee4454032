package supervisor

import (
	"reflect"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox"
)

// sparePause lets the call that took a spare finish before the next is built.
const sparePause = 20 * time.Millisecond

// A spare is a sandbox that no command has used, kept for a caller's next session. It is
// one caller's because its home is. It is built as a session of its own, which is never joined.
type spare struct {
	*session
	// built is closed once the session has its box, or is known to get none.
	built chan struct{}
}

// KeepReady has a sandbox built ahead for the next session of a token's holder, and another whenever
// that is taken. The callers who came last have one each, up to server.spare_sandboxes.
func (s *Supervisor) KeepReady(token string) {
	if c, err := s.identify(token); err == nil {
		s.prepareSpare(c, 0)
	}
}

func (s *Supervisor) prepareSpare(c *caller, pause time.Duration) {
	most := int(s.config.Server.SpareSandboxes)
	// A staged one would begin a set.
	if most == 0 || c.policy.Config.Stage.Enabled {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lifetime.Err() != nil || slices.ContainsFunc(s.spares, func(sp *spare) bool { return sp.caller.id == c.id }) {
		return
	}
	var evicted *spare
	if len(s.spares) >= most {
		evicted = s.spares[0]
		s.spares = slices.Delete(s.spares, 0, 1)
	}
	sp := &spare{s.newSession(c, ""), make(chan struct{})}
	s.spares = append(s.spares, sp)
	s.requests.Go(func() {
		time.Sleep(pause)
		// The session's own attempt will meet the same failure, and report it.
		if host, err := s.openHost(); err == nil {
			_ = sp.prepare(host)
		}
		if close(sp.built); evicted != nil {
			evicted.discard()
		}
	})
}

func (sp *spare) discard() {
	<-sp.built
	_ = sp.close() // closing the host removes what is left, and reports it
}

// takeSpare returns the caller's spare, if it is of the right kind, and has the next one made.
func (s *Supervisor) takeSpare(c *caller, writable bool) *spare {
	s.mu.Lock()
	i := slices.IndexFunc(s.spares, func(sp *spare) bool { return sp.caller.id == c.id && sp.caller.policy == c.policy })
	if i < 0 || writable != c.writesUnasked() {
		s.mu.Unlock()
		return nil
	}
	sp := s.spares[i]
	s.spares = slices.Delete(s.spares, i, i+1)
	s.mu.Unlock()
	<-sp.built
	s.prepareSpare(c, sparePause)
	return sp
}

func (sp *spare) prepare(host *sandbox.Host) error {
	writable := sp.caller.writesUnasked()
	if sp.lifetime.Err() != nil {
		return nil
	}
	b, _, err := sp.build(host, writable)
	if err != nil {
		return err
	}
	sp.boxes[writable] = b
	covers, _, err := sp.watch.Refresh(sp.caller.policy.Workspace)
	if err != nil {
		return err
	}
	return b.cover(covers)
}

// adopt takes over a spare's sandbox, unless the host has changed so that a new one would differ. It needs se.mu.
func (se *session) adopt(sp *spare, writable bool) *box {
	b := sp.boxes[writable]
	if b == nil || b.Check() != nil || !b.IsCurrent() || !reflect.DeepEqual(b.spec, se.caller.spec(writable)) {
		sp.discard()
		return nil
	}
	// The scan has to be as of the session's start.
	if sp.watch.IsCurrent() {
		se.watch = sp.watch
	} else if se.watch.Add(se.caller.roots()...) != nil {
		sp.discard()
		return nil
	}
	se.network.limit = sp.network.limit
	b.network.Store(se.network)
	sp.stop(nil)
	return b
}
