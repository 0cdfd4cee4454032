package pipeline

import (
	"context"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
)

// An Ephemeral is a session whose workspace is a new tmpfs. Only a Call that has it can join it, and it is never made
// again once it has ended.
type Ephemeral struct {
	session *session.Session
	// ended is closed when the session has been removed, and its end recorded.
	ended chan struct{}
}

// join returns the call's session, which the caller must Leave, and the principal as it is in that session. It returns
// a principal with an error too, for the record.
func (p *Pipeline) join(principal *auth.Principal, call Call) (*auth.Principal, *session.Session, error) {
	if call.Ephemeral != nil {
		own, s, err := call.Ephemeral.join(principal)
		return p.sessions.WithRoot(own, call.Session), s, err
	}
	s, err := p.sessions.Join(principal, call.Session)
	if err == nil && s.Principal.Policy.IsEphemeral() {
		s.Leave()
		return principal, nil, failure.New(failure.Conflict, "the session %s belongs to the sandbox API", call.Session)
	}
	return p.sessions.WithRoot(principal, call.Session), s, err
}

func (e *Ephemeral) join(principal *auth.Principal) (*auth.Principal, *session.Session, error) {
	// A request that comes right after a reload must not get a sandbox which that reload is about to end.
	e.session.Follow(principal)
	if lifetime := e.session.Lifetime(); lifetime.Err() != nil {
		return principal, nil, failure.New(failure.NotFound, "the sandbox has ended: %w", context.Cause(lifetime))
	}
	own := *principal
	own.Policy = e.Policy()
	e.session.Hold()
	return &own, e.session, nil
}

// Policy returns the session's policy, which follows reloads.
func (e *Ephemeral) Policy() *policy.Policy { return e.session.Principal.Current().Policy }
