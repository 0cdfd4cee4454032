package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

const (
	// sweepInterval is how soon an idle session ends, and a revocation reaches a running command.
	sweepInterval  = time.Second
	maxSessionName = 128
)

// joinSession returns the caller's session of that name, which is made on first use. Pair it with leaveSession.
func (s *Supervisor) joinSession(c *caller, name string) (*session, error) {
	if len(name) > maxSessionName {
		return nil, fmt.Errorf("a session's name may have up to %d bytes", maxSessionName)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key := sessionKey{c.id, name}
	se := s.sessions[key]
	if se == nil {
		if err := s.checkRoom(c); err != nil {
			return nil, err
		}
		se = s.newSession(c, name)
		s.sessions[key] = se
		// The request that got us here is counted, so Close is still waiting.
		s.startSweeper.Do(func() { s.requests.Go(s.sweep) })
	}
	se.requests++
	return se, nil
}

func (s *Supervisor) newSession(c *caller, name string) *session {
	se := &session{
		key: sessionKey{c.id, name}, supervisor: s, caller: c, boxes: map[bool]*box{},
		network: s.newNetwork(c, name), watch: pathguard.New(newRules(c.policy.Guarded), s.config.StateDir, slog.Default()),
	}
	se.lifetime, se.stop = context.WithCancelCause(s.lifetime)
	return se
}

// checkRoom keeps the last eighth of the sessions for callers who have none, so that one cannot lock out the rest. It needs s.mu.
func (s *Supervisor) checkRoom(c *caller) error {
	most := int(s.config.Limits.MaxSessions)
	for key := range s.sessions {
		if key.caller == c.id {
			most -= most / 8
			break
		}
	}
	if most > 0 && len(s.sessions) >= most {
		return fmt.Errorf("there are already %d sessions (limits.max_sessions); use one that exists, or wait for an idle one to end", len(s.sessions))
	}
	return nil
}

// holdSession keeps alive a session that has been joined. Pair it with leaveSession.
func (s *Supervisor) holdSession(se *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	se.requests++
}

func (s *Supervisor) leaveSession(se *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	se.requests--
	se.lastUsed = time.Now()
	// A refused request must not hold a place for an hour.
	if se.requests == 0 && se.isEmpty() && s.sessions[se.key] == se {
		delete(s.sessions, se.key)
		se.stop(errClosed)
	}
}

// grantsOf makes no session, and does not keep one alive.
func (s *Supervisor) grantsOf(c *caller, name string) policy.Grants {
	s.mu.Lock()
	se := s.sessions[sessionKey{c.id, name}]
	s.mu.Unlock()
	if se == nil {
		return policy.Grants{}
	}
	grants, _ := se.granted()
	return grants
}

// Granted returns what has been approved for one of a caller's sessions.
func (s *Supervisor) Granted(who Access) (policy.Grants, error) {
	c, refusal := s.admit(who.Token, "", "", "")
	if refusal != nil {
		return policy.Grants{}, refusal
	}
	return s.grantsOf(c, who.Session), nil
}

// takeJobSlot must be followed by s.jobs.Add(-1) if it succeeds.
func (s *Supervisor) takeJobSlot() error {
	if running, most := s.jobs.Add(1), s.config.Limits.MaxJobs; most > 0 && running > most {
		s.jobs.Add(-1)
		return fmt.Errorf("%d commands are already running (limits.max_jobs); try again when one has ended", most)
	}
	return nil
}

// Load returns the numbers of live sessions and of running commands.
func (s *Supervisor) Load() (sessions, jobs int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions), int(s.jobs.Load())
}

func (s *Supervisor) sweep() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.lifetime.Done():
			return
		case <-ticker.C:
		}
		for _, se := range s.allSessions() {
			s.review(se)
		}
	}
}

// review ends a session that is idle, or whose token is no longer valid.
func (s *Supervisor) review(se *session) {
	timeout, key := time.Duration(s.config.Security.SessionTimeout), se.key
	s.mu.Lock()
	busy := se.requests > 0
	idle := !busy && timeout > 0 && time.Since(se.lastUsed) > timeout
	if idle && s.sessions[key] == se {
		delete(s.sessions, key)
	}
	s.mu.Unlock()

	if !idle && se.caller.isToken {
		// A running command keeps its token from being idle.
		_, err := s.useToken(se.caller.id, busy)
		if refusal, invalid := errors.AsType[*Error](err); invalid {
			se.stop(refusal)
		}
	}
	if !idle && se.lifetime.Err() == nil {
		if se.granted(); busy {
			se.renewCovers()
		}
		if id := se.stagedID(); id != "" && s.isWanted(id) {
			_ = se.release(id) // whoever wants it reports that it is busy
		}
		return
	}
	// The commands of a revoked token get to end in order, and the next round finds the session quiet.
	s.mu.Lock()
	quiet := se.requests == 0
	if quiet && s.sessions[key] == se {
		delete(s.sessions, key)
	}
	s.mu.Unlock()
	if quiet {
		_ = se.close() // closing the host removes what is left, and reports it
	}
}
