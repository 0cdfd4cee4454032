// Package approval keeps the questions that wait for a person, and what each session has been granted.
//
// A request is filed as Pending, and a person makes it Approved or Denied. The call
// that an approval was filed for then spends it. That deletes the record, unless it
// grants a directory, a class or a host: then the record becomes Active, and lasts
// until it is revoked or its session ends.
package approval

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
)

// The states of an Approval.
const (
	Pending  = "pending"
	Approved = "approved"
	Denied   = "denied"
	Active   = "active"
)

// An Approval is a question to a person. supervisor.Approval has the same fields, and documents them.
type Approval struct {
	ID         string        `json:"id"`
	State      string        `json:"state"`
	User       string        `json:"user"`
	Session    string        `json:"session,omitempty"`
	Command    string        `json:"command"`
	Input      string        `json:"input,omitempty"`
	Writable   bool          `json:"writable,omitempty"`
	Directory  string        `json:"directory"`
	Reason     string        `json:"reason"`
	Needs      []policy.Need `json:"needs"`
	Created    time.Time     `json:"created"`
	Expires    time.Time     `json:"expires"`
	Workspace  string        `json:"workspace,omitempty"`
	Preview    string        `json:"preview,omitempty"`
	AnsweredBy string        `json:"answered_by,omitempty"`
	Patch      string        `json:"patch,omitempty"`
}

// CanPreview reports whether the approval is a pending one for a command that could change files.
func (a Approval) CanPreview() bool { return a.State == Pending && a.Writable && a.Workspace != "" }

// lastingNeeds returns the needs that, once approved, hold for the rest of the session.
func (a Approval) lastingNeeds() []policy.Need {
	return slices.DeleteFunc(slices.Clone(a.Needs), func(n policy.Need) bool { return n.About == policy.AboutCommand })
}

// A Record is an approval with what only the supervisor needs to know of it.
type Record struct {
	Approval
	// Caller is the id of the principal that asked.
	Caller string `json:"caller"`
	// Argv is set if Command is the quoted form of an argument vector, which no shell is to read, and
	// IsScript if it is for bash. A record of the first release has neither, and serves both.
	Argv     []string `json:"argv,omitempty"`
	IsScript bool     `json:"script,omitempty"`
	// Automatic marks a request that cordon filed by itself, for a host that the gate refused.
	Automatic bool `json:"automatic,omitempty"`
	// Sealed, in a stored record, holds the texts that may contain a secret. See seal.go.
	Sealed []byte `json:"sealed,omitempty"`
}

// serves reports whether a stored record is the one for a request with the same key. A script and an
// argument vector can have the same text and do different things, so the preview of one says nothing of the other.
func (r *Record) serves(request Record) bool {
	return r != nil && (!r.IsScript || request.Argv == nil) && (r.Argv == nil || !request.IsScript)
}

// keyOf returns the key under which a request is stored. It binds an answer to one
// principal, session, command, input, directory and policy.
func keyOf(p *auth.Principal, a Approval) string {
	needs, _ := json.Marshal(a.Needs) // Needs hold only strings, so this cannot fail.
	return auth.Hash(fmt.Sprintf("%q %q %q %q %t %q %s %s",
		p.ID, a.Session, a.Command, a.Input, a.Writable, a.Directory, p.Current().Policy.Hash(), needs))
}

// activeKey returns the key of an approval that a session is using.
func activeKey(id string) string { return "active-" + id }
