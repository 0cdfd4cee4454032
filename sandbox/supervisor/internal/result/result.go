// Package result describes how a request ended.
package result

import (
	"fmt"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/vet"
)

// A Status says how a request ended. The values are those of supervisor.Status.
type Status string

// The statuses.
const (
	Success          Status = "success"
	Error            Status = "error"
	Timeout          Status = "timeout"
	Denied           Status = "denied"
	ApprovalRequired Status = "approval_required"
	Running          Status = "running"
)

// A Stream is the part of standard output or standard error that a result holds.
type Stream struct {
	// Text is empty if the caller had the stream written elsewhere.
	Text string
	// Total is the size of the whole stream.
	Total int64
}

// A Result is the outcome of a request. supervisor.Result is its public form, and documents the fields.
type Result struct {
	ID, Command, Cwd string
	Status           Status
	Error            *failure.Error
	Hints            []hint.Hint
	Duration         time.Duration

	Vet   *vet.Report
	Class policy.Class
	// ApprovalID names a request to a person. Approval is set too if this request waits for it.
	ApprovalID string
	Approval   *approval.Approval

	ExitCode       int
	Signal         string
	Stdout, Stderr Stream
	Truncated      bool
	LimitHit       string
	Usage          *audit.Usage
	Isolation      *sandbox.Isolation
	JobID          string
	// TimedOut stays true if a later failure replaces the status Timeout.
	TimedOut bool

	ProtectedChanges []string

	Programs     []Program
	Execs        *audit.Execs
	Hosts        []Host
	HostsLeftOut int64

	ChangesID string
	Changes   *audit.Changes
}

// Fail sets the error of a request that was allowed and went wrong.
func (r *Result) Fail(err *failure.Error) {
	r.Error, r.Status = err, Error
}

// Refuse sets the error of a request that is not allowed.
func (r *Result) Refuse(err *failure.Error) {
	r.Error, r.Status = err, Denied
}

// Note adds a hint that has only a text.
func (r *Result) Note(format string, args ...any) {
	r.Hints = append(r.Hints, hint.Hint{Text: fmt.Sprintf(format, args...)})
}
