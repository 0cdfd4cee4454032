package supervisor

import (
	"errors"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// The codes of an Error. The cordon command exits with them.
const (
	CodeToken        = 101 // The token is unknown, revoked or expired.
	CodeDirectory    = 102 // The directory is denied, missing or awaiting approval.
	CodeExecution    = 103 // The request was allowed, and could not be carried out.
	CodeConfig       = 104 // The configuration, or what the operator asked for, is wrong.
	CodeUnauthorized = 105 // The command is refused or awaiting approval.
	CodeCannotRun    = 126 // The program is there and cannot be executed.
	CodeNotFound     = 127 // The program is not there.
)

// An ErrorKind classifies an Error more finely than its code. Later releases may add kinds.
type ErrorKind string

// These kinds say that the request was refused.
const (
	// KindUnauthenticated is for a missing, unknown, revoked or expired token.
	KindUnauthenticated = ErrorKind(failure.Unauthenticated)
	// KindDenied is for what the policy, the token's permissions or a person forbids.
	KindDenied = ErrorKind(failure.Denied)
	// KindApprovalRequired is for what a person has not approved yet.
	KindApprovalRequired = ErrorKind(failure.ApprovalRequired)
	// KindDirectory is for a directory that is denied or cannot be entered.
	KindDirectory = ErrorKind(failure.Directory)
	// KindInvalid is for arguments that make no sense.
	KindInvalid = ErrorKind(failure.Invalid)
	// KindNotFound is for an unknown job, change set, approval or token name.
	KindNotFound = ErrorKind(failure.NotFound)
	// KindConflict is for something that is in the wrong state for the request, such as a set in use.
	KindConflict = ErrorKind(failure.Conflict)
	// KindConfig is for a configuration that cannot be used.
	KindConfig = ErrorKind(failure.Config)
)

// These kinds say that the same request may succeed later.
const (
	// KindCapacity is for a limit on sessions, jobs, approvals or queued input.
	KindCapacity = ErrorKind(failure.Capacity)
	// KindShuttingDown is for a supervisor that is being closed.
	KindShuttingDown = ErrorKind(failure.ShuttingDown)
	// KindStalled is for a request that waited too long for its turn or its sandbox.
	KindStalled = ErrorKind(failure.Stalled)
	// KindSandbox is for a sandbox that could not be built or checked, or that died.
	KindSandbox = ErrorKind(failure.Sandbox)
	// KindAudit is for a record that could not be written.
	KindAudit = ErrorKind(failure.Audit)
	// KindStorage is for any other failure to read or write the state directory.
	KindStorage = ErrorKind(failure.Storage)
)

// These kinds say what became of a command that was allowed.
const (
	// KindCancelled is for a command that its caller ended.
	KindCancelled = ErrorKind(failure.Cancelled)
	// KindStageFull is for staged changes that have grown past stage.max_size.
	KindStageFull = ErrorKind(failure.StageFull)
	// KindFile is for a file that a file tool could not read, write or list.
	KindFile = ErrorKind(failure.File)
	// KindCannotExecute and KindNoProgram go with CodeCannotRun and CodeNotFound.
	KindCannotExecute = ErrorKind(failure.CannotExecute)
	KindNoProgram     = ErrorKind(failure.NoProgram)
)

// An Error says why a request was not carried out, or not to its end.
type Error struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Kind    ErrorKind `json:"kind,omitempty"`
}

func (e *Error) Error() string { return e.Message }

func newError(err *failure.Error) *Error {
	if err == nil {
		return nil
	}
	return &Error{Code: err.Code, Message: err.Error(), Kind: ErrorKind(err.Kind)}
}

// callerError returns err as an *Error.
func callerError(err error) error {
	if err == nil {
		return nil
	}
	return newError(failure.From(err, failure.Storage))
}

// registryError returns an error that has a kind as an *Error. Any other, such as a system call's, stays as it is.
func registryError(err error) error {
	if _, hasKind := errors.AsType[*failure.Error](err); !hasKind {
		return err
	}
	return callerError(err)
}

// operatorError is registryError for a request about tokens or approvals, where the operator's own
// mistakes have CodeConfig.
func operatorError(err error) error {
	err = registryError(err)
	if public, ok := errors.AsType[*Error](err); ok {
		if public.Kind == KindInvalid || public.Kind == KindNotFound || public.Kind == KindConflict {
			public.Code = CodeConfig
		}
	}
	return err
}
