// Package failure gives the supervisor's errors a kind, so that code can branch on
// an error without reading its message.
package failure

import (
	"errors"
	"fmt"
)

// A Kind classifies an Error. The values are those of supervisor.ErrorKind, which documents them.
type Kind string

// The kinds.
const (
	Unauthenticated  Kind = "unauthenticated"
	Denied           Kind = "denied"
	ApprovalRequired Kind = "approval_required"
	Invalid          Kind = "invalid"
	Directory        Kind = "directory"
	Config           Kind = "config"
	NotFound         Kind = "not_found"
	Conflict         Kind = "conflict"
	Capacity         Kind = "capacity"
	ShuttingDown     Kind = "shutting_down"
	Cancelled        Kind = "cancelled"
	Stalled          Kind = "stalled"
	Sandbox          Kind = "sandbox"
	Audit            Kind = "audit"
	Storage          Kind = "storage"
	StageFull        Kind = "stage_full"
	File             Kind = "file"
	CannotExecute    Kind = "cannot_execute"
	NoProgram        Kind = "no_program"
)

// The codes, which are also the exit statuses of the cordon command. Several kinds share one.
const (
	CodeToken        = 101
	CodeDirectory    = 102
	CodeExecution    = 103
	CodeConfig       = 104
	CodeUnauthorized = 105
	CodeCannotRun    = 126
	CodeNotFound     = 127
)

func (k Kind) code() int {
	switch k {
	case Unauthenticated:
		return CodeToken
	case Directory:
		return CodeDirectory
	case Config:
		return CodeConfig
	case Denied, ApprovalRequired, Invalid:
		return CodeUnauthorized
	case CannotExecute:
		return CodeCannotRun
	case NoProgram:
		return CodeNotFound
	default:
		return CodeExecution
	}
}

// An Error is an error with a kind.
type Error struct {
	Kind Kind
	// Code follows from Kind, except that a refusal which concerns a directory has CodeDirectory.
	Code int
	err  error
}

// New returns an error of the kind. The format may wrap other errors with %w.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{kind, kind.code(), fmt.Errorf(format, args...)}
}

// From returns err, with its whole message, as an *Error. The kind is that of the
// first *Error that err wraps, or else the fallback.
func From(err error, fallback Kind) *Error {
	if typed, ok := errors.AsType[*Error](err); ok {
		return &Error{typed.Kind, typed.Code, err}
	}
	return &Error{fallback, fallback.code(), err}
}

// Is reports whether the first *Error that err wraps has the kind.
func Is(err error, kind Kind) bool {
	typed, ok := errors.AsType[*Error](err)
	return ok && typed.Kind == kind
}

func (e *Error) Error() string { return e.err.Error() }

func (e *Error) Unwrap() error { return e.err }

// ErrClosed is why requests end, and new ones are refused, once the supervisor is being closed.
var ErrClosed = New(ShuttingDown, "cordon is shutting down")
