package supervisor

import (
	"io"
	"os"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/vet"
)

// An Access says who is calling.
type Access struct {
	// Token is the caller's secret. With none, the caller is the user that this
	// program runs as, so a network server must never pass on an empty one.
	Token string
	// Session selects among the caller's own; the empty name is one like any other.
	// Its commands share a sandbox, with /tmp and loopback, and what has been approved.
	Session string
}

// A Request is a command to run.
type Request struct {
	// Argv is a program with its arguments, which no shell reads. When it is nil, Script is run by bash.
	Argv   []string
	Script string
	// Dir is the working directory, absolute or relative to the workspace.
	Dir string
	// Token and Session are as in Access.
	Token, Session string
	// ReadOnly refuses what is classed as write or system, and runs the rest on read-only mounts.
	ReadOnly bool
	// Timeout may be at most limits.max_timeout. Zero means limits.timeout.
	Timeout time.Duration

	// Input is standard input that is known beforehand. It is vetted where the command
	// would run it, and is part of what a person approves; Stdin can be neither.
	// With no Input and a nil Stdin, the command reads /dev/null.
	Input string
	Stdin io.Reader
	// Stdout and Stderr get the output whole, as it comes. What goes to a nil one
	// is returned in the Result instead, up to output.max_size.
	Stdout, Stderr io.Writer
	// MergeOutput sends standard error to standard output, in the order written.
	MergeOutput bool
	// Signals are passed on to the command's process group.
	Signals <-chan os.Signal
	// Terminal gives the command a private one. With MergeOutput it takes standard error too.
	Terminal *Terminal

	// Background returns as soon as the command runs, with a JobID. Its input, if it
	// was given none, comes from FeedJob. A Timeout of zero means limits.max_timeout.
	Background bool
	// NoJob is for a caller that will not ask again. Processes that the command leaves
	// running are ended, instead of going on as a job, and no output is kept for JobOutput.
	NoJob bool

	// Approved is the operator's yes to whatever the policy would ask. It changes
	// no denial. Never set it on the word of the program that chose the command.
	Approved bool
}

// A Terminal describes a command's private pseudo-terminal.
type Terminal = sandbox.Terminal

// A WindowSize is a terminal's, in characters.
type WindowSize = sandbox.WindowSize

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

// The codes of an Error. The cordon command exits with them.
const (
	CodeToken        = 101 // the token is unknown, revoked or expired
	CodeDirectory    = 102 // the directory is denied, missing or awaiting approval
	CodeExecution    = 103 // the sandbox or the audit log failed
	CodeConfig       = 104
	CodeUnauthorized = 105 // the command is refused or awaiting approval
	CodeCannotRun    = 126 // the program is there and cannot be executed
	CodeNotFound     = 127
)

// An Error says why a command did not run, or did not run to its end.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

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
	// Signal is the name of the one that ended the command.
	Signal string `json:"signal,omitempty"`
	// Truncated comes with the full sizes of the streams.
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
	// Changes counts all that the session has staged. ChangesID names that, unless it is nothing.
	ChangesID string             `json:"changes_id,omitempty"`
	Changes   *audit.Changes     `json:"changes,omitempty"`
	Isolation *sandbox.Isolation `json:"isolation,omitempty"`

	// Approval is the question to put to a person, when the status is StatusApprovalRequired.
	Approval *Approval `json:"-"`
	// Class is that of the command's strictest part.
	Class policy.Class `json:"-"`
}

func (r *Result) fail(status Status, code int, message string, hints ...string) {
	r.Status, r.Error, r.Hints = status, &Error{code, message}, append(r.Hints, hints...)
}
