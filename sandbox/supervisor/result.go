package supervisor

import (
	"encoding/base64"
	"unicode/utf8"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/vet"
)

// A Status says how a request ended.
type Status string

// The statuses.
const (
	StatusSuccess Status = "success"
	// StatusError is a non-zero exit, or else Result.Error says what went wrong.
	StatusError            Status = "error"
	StatusTimeout          Status = "timeout"
	StatusDenied           Status = "denied"
	StatusApprovalRequired Status = "approval_required"
	StatusRunning          Status = "running"
)

// A Result is the outcome of a request.
type Result struct {
	// ID is also that of the request's audit records.
	ID      string `json:"id"`
	Status  Status `json:"status"`
	Command string `json:"command"`
	Cwd     string `json:"cwd"`
	// ExitCode is 128+N after signal N, and -1 after a timeout or when nothing ran.
	ExitCode int  `json:"exit_code"`
	TimedOut bool `json:"timed_out"`
	// Stdout and Stderr hold the bytes as written. A stream that was too long has
	// its head, a line that says how much is missing, and its tail.
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	DurationMS int64  `json:"duration_ms"`

	// StdoutBase64 and StderrBase64 repeat a stream that is not UTF-8, which JSON cannot carry.
	StdoutBase64 string `json:"stdout_base64,omitempty"`
	StderrBase64 string `json:"stderr_base64,omitempty"`
	// Signal is the name of the signal that ended the command.
	Signal string `json:"signal,omitempty"`
	// Truncated says that a stream was too long. The full sizes of both streams are set only then.
	Truncated   bool  `json:"truncated,omitempty"`
	StdoutBytes int64 `json:"stdout_bytes,omitempty"`
	StderrBytes int64 `json:"stderr_bytes,omitempty"`
	// LimitHit is the first of memory, pids, tmp, timeout, cpu and output that applies, or stage.
	LimitHit string       `json:"limit_hit,omitempty"`
	Usage    *audit.Usage `json:"usage,omitempty"`
	// Vet is nil when the verdict is clean.
	Vet   *vet.Report `json:"vet,omitempty"`
	Error *Error      `json:"error,omitempty"`
	// Hints explain a refusal or a limit, and say what would be allowed.
	Hints      []string `json:"hints,omitempty"`
	ApprovalID string   `json:"approval_id,omitempty"`
	// JobID names what is still running, or the output that was cut.
	JobID string `json:"job_id,omitempty"`
	// ProtectedChanges lists the protected paths that changed on the host, or whose change waits for a person.
	ProtectedChanges []string `json:"protected_changes,omitempty"`
	// Changes counts all that the session has staged. ChangesID names that set, unless it is empty.
	ChangesID string             `json:"changes_id,omitempty"`
	Changes   *audit.Changes     `json:"changes,omitempty"`
	Isolation *sandbox.Isolation `json:"isolation,omitempty"`
	// Under audit.execs, Programs lists up to 1,000 that the command executed, the most frequent first, and Execs counts
	// every exec. They are evidence, which a hostile command can falsify.
	Programs []Program    `json:"programs,omitempty"`
	Execs    *audit.Execs `json:"execs,omitempty"`
	// Hosts lists those that the session tried to reach while the command ran. HostsLeftOut counts the connections and
	// refusals that it had no room for.
	Hosts        []Host `json:"hosts,omitempty"`
	HostsLeftOut int64  `json:"hosts_left_out,omitempty"`

	// Approval is the question to put to a person, when the status is StatusApprovalRequired.
	Approval *Approval `json:"-"`
	// Class is that of the command's strictest part.
	Class policy.Class `json:"-"`
}

func newResult(r result.Result) Result {
	public := Result{
		ID: r.ID, Status: Status(r.Status), Command: r.Command, Cwd: r.Cwd, DurationMS: r.Duration.Milliseconds(),
		ExitCode: r.ExitCode, Signal: r.Signal, TimedOut: r.TimedOut, LimitHit: r.LimitHit, Usage: r.Usage,
		Stdout: r.Stdout.Text, StdoutBase64: base64IfBinary(r.Stdout.Text),
		Stderr: r.Stderr.Text, StderrBase64: base64IfBinary(r.Stderr.Text),
		Truncated: r.Truncated, Vet: r.Vet, Class: r.Class, Error: newError(r.Error), Hints: hint.Texts(r.Hints),
		ApprovalID: r.ApprovalID, Approval: (*Approval)(r.Approval), JobID: r.JobID,
		ChangesID: r.ChangesID, Changes: r.Changes, Isolation: r.Isolation, ProtectedChanges: r.ProtectedChanges,
		Programs: convertEach(r.Programs, func(p result.Program) Program { return Program(p) }), Execs: r.Execs,
		Hosts: convertEach(r.Hosts, func(h result.Host) Host { return Host(h) }), HostsLeftOut: r.HostsLeftOut,
	}
	if r.Truncated {
		public.StdoutBytes, public.StderrBytes = r.Stdout.Total, r.Stderr.Total
	}
	return public
}

// base64IfBinary returns "" for text that JSON can carry as it is.
func base64IfBinary(text string) string {
	if utf8.ValidString(text) {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(text))
}
