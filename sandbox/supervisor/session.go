package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
)

// maxSessions bounds the sandboxes that a caller can make by naming new sessions.
const maxSessions = 256

// A session is one caller's sandboxes and grants.
type session struct {
	mu     sync.Mutex
	grants policy.Grants
	// boxes has a sandbox for commands that may write (true), and one for those
	// that may not. Within one, a job could write through its sibling's /proc entry.
	boxes map[bool]*box
}

// A box is a sandbox with the number of commands that use it.
type box struct {
	*sandbox.Sandbox
	directories int
	users       int
}

func (s *Supervisor) session(name string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions[name] == nil {
		if len(s.sessions) >= maxSessions {
			return nil, fmt.Errorf("there are already %d sessions, which is the limit; use one of them", maxSessions)
		}
		s.sessions[name] = &session{boxes: map[bool]*box{}}
	}
	return s.sessions[name], nil
}

func (s *Supervisor) granted(name string) policy.Grants {
	s.mu.Lock()
	se := s.sessions[name]
	s.mu.Unlock()
	if se == nil {
		return policy.Grants{}
	}
	se.mu.Lock()
	defer se.mu.Unlock()
	return policy.Grants{Directories: slices.Clone(se.grants.Directories), Classes: slices.Clone(se.grants.Classes)}
}

// acquireSandbox returns the session's sandbox for this command, building it if need be.
func (r *run) acquireSandbox() (_ *sandbox.Sandbox, release func(), err error) {
	host, err := r.openHost()
	if err != nil {
		return nil, nil, err
	}
	if err := host.CanEnforce(r.limits()); err != nil {
		if r.policy.RequireCgroup {
			return nil, nil, fmt.Errorf("its limits cannot be enforced: %w", err)
		}
		r.result.Hints = append(r.result.Hints, "Resource limits are not enforced here; `cordon doctor` says why.")
	}
	se, err := r.session(r.request.Session)
	if err != nil {
		return nil, nil, err
	}

	se.mu.Lock()
	defer se.mu.Unlock()
	grants := extend(se.grants, r.decision)
	writable := r.decision.Writable
	b := se.boxes[writable]
	if b == nil || b.isGone() || b.directories != len(grants.Directories) {
		started, err := host.Start(r.spec(writable, grants.Directories))
		if err != nil {
			return nil, nil, fmt.Errorf("the sandbox could not be built: %w", err)
		}
		old := b
		b = &box{Sandbox: started, directories: len(grants.Directories)}
		se.boxes[writable] = b
		if old != nil {
			r.result.Hints = append(r.result.Hints, "The session has a new sandbox, so /tmp is empty.")
			se.closeIfRetired(old)
		}
	}
	// Only now, so that a directory which cannot be mounted does not spoil the session.
	se.grants = grants
	b.users++
	return b.Sandbox, func() {
		se.mu.Lock()
		defer se.mu.Unlock()
		b.users--
		se.closeIfRetired(b)
	}, nil
}

// extend adds what an approved decision grants for the rest of the session.
func extend(grants policy.Grants, d policy.Decision) policy.Grants {
	grants.Directories = slices.Concat(grants.Directories, d.Directories)
	for _, need := range d.Needs {
		if need.About == policy.AboutClass {
			grants.Classes = append(slices.Clip(grants.Classes), policy.Class(need.Name))
		}
	}
	return grants
}

func (b *box) isGone() bool {
	select {
	case <-b.Gone():
		return true
	default:
		return false
	}
}

// closeIfRetired needs se.mu.
func (se *session) closeIfRetired(b *box) {
	if b.users == 0 && se.boxes[true] != b && se.boxes[false] != b {
		_ = b.Close() // closing the host removes what is left, and reports it
	}
}

func (se *session) close() (err error) {
	for _, b := range se.boxes {
		err = errors.Join(err, b.Close())
	}
	return err
}
