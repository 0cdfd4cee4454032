package supervisor

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
)

// keyUser is the log's name for whoever presents the key given to AcceptKey.
const keyUser = "api-key"

// A caller is who a request comes from. Sessions, approvals and private homes are a caller's own.
type caller struct {
	// id is unique, where a name can be given to a new token.
	id, name    string
	permissions []Permission
	policy      *policy.Policy
	isToken     bool
}

// forbidden lists the classes of command that the caller may not run.
func (c *caller) forbidden(readOnly bool) []policy.Class {
	var classes []policy.Class
	for _, p := range []Permission{PermitWrite, PermitSystem} {
		if readOnly || !slices.Contains(c.permissions, p) {
			classes = append(classes, policy.Class(p))
		}
	}
	return classes
}

func (c *caller) mayWrite() bool {
	return slices.Contains(c.permissions, PermitWrite) && slices.ContainsFunc(c.policy.Mounts, func(m policy.Mount) bool { return m.Writable })
}

// writesUnasked reports whether the caller's commands get the writable sandbox from the start.
func (c *caller) writesUnasked() bool {
	return c.mayWrite() && !slices.Contains(c.policy.Config.Commands.Approve, policy.Write)
}

// AcceptKey makes key a token with every permission, for as long as this
// supervisor lives. Call it before the first request. A key that "cordon token
// create" made needs no accepting, and stays revocable.
func (s *Supervisor) AcceptKey(key string) {
	if key != "" && !strings.HasPrefix(key, tokenPrefix) {
		s.keyHash = hashOf(key)
	}
}

// Authenticate returns an identifier of the token's holder, or an *Error. A
// refusal is recorded, with remote as where it came from. Every request is checked
// again by itself; this is for a door that wants to refuse early.
func (s *Supervisor) Authenticate(token, remote string) (string, error) {
	if token == "" {
		return "", s.rejectToken(&Error{CodeToken, "a token is required"}, "", "", remote)
	}
	c, err := s.identify(token)
	if err != nil {
		return "", s.rejectToken(asError(err), "", "", remote)
	}
	return c.id, nil
}

// NoteRefusal records a request that a door turned away before it looked at the token.
func (s *Supervisor) NoteRefusal(remote, reason string) {
	_ = s.rejectToken(&Error{CodeUnauthorized, shorten(reason, loggedLineBytes)}, "", "", remote)
}

// admit identifies the caller of a request, and refuses one that lacks the permission. A refusal is recorded.
func (s *Supervisor) admit(token string, needs Permission, id, command string) (*caller, *Error) {
	c, err := s.identify(token)
	if err != nil {
		return nil, s.rejectToken(asError(err), id, command, "")
	}
	if needs != "" && !slices.Contains(c.permissions, needs) {
		refusal := &Error{CodeUnauthorized, fmt.Sprintf("the token %s lacks the %s permission; it has %s", c.name, needs, c.permissions)}
		record := s.newRecord(c, audit.Reject, StatusDenied, command, "")
		record.ID, record.Error = id, refusal.Message
		_ = s.note(record) // it is refused either way
		return nil, refusal
	}
	return c, nil
}

func (s *Supervisor) rejectToken(refusal *Error, id, command, remote string) *Error {
	// Whoever has no token must not get to fill the log a megabyte at a time.
	record := s.newRecord(&caller{policy: s.policy}, audit.Reject, StatusDenied, shorten(command, loggedLineBytes), "")
	record.ID, record.Remote, record.Error = id, remote, refusal.Message
	_ = s.note(record) // it is refused either way
	return refusal
}

func asError(err error) *Error {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded
	}
	return &Error{CodeExecution, err.Error()}
}

func (s *Supervisor) identify(token string) (*caller, error) {
	if token == "" {
		return &caller{id: "user " + s.policy.User, name: s.policy.User, permissions: allPermissions(), policy: s.policy}, nil
	}
	hash := hashOf(token)
	if subtle.ConstantTimeCompare([]byte(hash), []byte(s.keyHash)) == 1 {
		return &caller{id: keyUser, name: keyUser, permissions: allPermissions(), policy: s.policy}, nil
	}
	t, err := s.useToken(hash, true)
	if err != nil {
		return nil, err
	}
	p, err := s.policyFor(t)
	if err != nil {
		return nil, &Error{CodeConfig, fmt.Sprintf("the token %s: %v", t.Name, err)}
	}
	return &caller{id: hash, name: t.Name, permissions: t.Permissions, policy: p, isToken: true}, nil
}

func (s *Supervisor) policyFor(t Token) (*policy.Policy, error) {
	if t.Workspace == "" && t.Profile == "" {
		return s.policy, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	scope := [2]string{t.Workspace, t.Profile}
	if s.policies[scope] == nil {
		p, err := s.policy.For(t.Workspace, t.Profile)
		if err != nil {
			return nil, err
		}
		s.policies[scope] = p
	}
	return s.policies[scope], nil
}

// Policy returns the policy that the holder of a token is under.
func (s *Supervisor) Policy(token string) (*policy.Policy, error) {
	c, refusal := s.admit(token, "", "", "")
	if refusal != nil {
		return nil, refusal
	}
	return c.policy, nil
}
