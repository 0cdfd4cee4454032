package supervisor

import (
	"context"
	"io"
	"strings"
	"syscall"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// An Ephemeral is a session with a new workspace of limited size, which no other session can reach, and which ends
// with it. Each of its requests is checked as any other of its principal's is. It is safe for concurrent use.
//
// Deprecated: Ephemeral is exported for cordon's own use, and is not part of the stable API.
type Ephemeral struct {
	pipeline *pipeline.Pipeline
	call     pipeline.Call
}

// StartEphemeral starts the caller's session as an ephemeral one. Its name must never have been used.
//
// Deprecated: StartEphemeral is exported for cordon's own use, and is not part of the stable API.
func (c Caller) StartEphemeral(ctx context.Context, opts policy.Ephemeral) (*Ephemeral, error) {
	call := c.call
	started, err := c.pipeline.StartEphemeral(ctx, call, opts)
	if err != nil {
		return nil, callerError(err)
	}
	call.Ephemeral, call.LacksJobTools = started, true
	return &Ephemeral{c.pipeline, call}, nil
}

// Policy returns the session's policy, which follows reloads.
func (e *Ephemeral) Policy() *policy.Policy { return e.call.Ephemeral.Policy() }

// Lifetime ends when End is called, the token is revoked, the sandbox dies or the supervisor is closed.
func (e *Ephemeral) Lifetime() context.Context { return e.call.Ephemeral.Lifetime() }

// End ends the session's commands, and returns when its files are gone. The reason is for them and for the log.
func (e *Ephemeral) End(reason string) { e.call.Ephemeral.End(reason) }

// Run is Caller.Run. It calls onStart, which must not block, once the program runs. With takesInput, the program reads
// what its Process is fed.
func (e *Ephemeral) Run(ctx context.Context, req Request, takesInput bool, onStart func(Process)) Result {
	command := req.command()
	command.TakesInput = takesInput
	return newResult(e.pipeline.RunProcess(ctx, e.call, command, func(p *pipeline.Process) { onStart(Process{p}) }))
}

// A Process is a command that Ephemeral.Run has started.
//
// Deprecated: Process is exported for cordon's own use, and is not part of the stable API.
type Process struct{ process *pipeline.Process }

// PID is the pid that the session's commands see.
func (p Process) PID() int { return p.process.PID() }

// Signal signals the process's group.
func (p Process) Signal(signal syscall.Signal) error { return callerError(p.process.Signal(signal)) }

// Feed is Caller.FeedJob. If the process is slow to read, Feed waits until ctx ends.
func (p Process) Feed(ctx context.Context, in JobInput) Result {
	return newResult(p.process.Feed(ctx, jobs.Input(in)))
}

// A FileEntry describes a file in an Ephemeral's sandbox.
//
// Deprecated: FileEntry is exported for cordon's own use, and is not part of the stable API.
type FileEntry = fileop.Entry

// A FileError is the failure of one of an Ephemeral's file methods.
//
// Deprecated: FileError is exported for cordon's own use, and is not part of the stable API.
type FileError struct {
	Cause *Error
	// Errno is zero unless a system call failed.
	Errno syscall.Errno
	Hints []string
}

func (e *FileError) Error() string {
	return strings.Join(append([]string{e.Cause.Message}, e.Hints...), "\n")
}

// Unwrap returns both the cause and the errno.
func (e *FileError) Unwrap() []error { return []error{e.Cause, e.Errno} }

func entriesOf(response fileop.Response, res result.Result) ([]FileEntry, error) {
	if res.Error != nil {
		return nil, &FileError{newError(res.Error), response.Errno, hint.Texts(res.Hints)}
	}
	return response.Entries, nil
}

func entryOf(response fileop.Response, res result.Result) (FileEntry, error) {
	entries, err := entriesOf(response, res)
	if len(entries) == 0 {
		return FileEntry{}, err
	}
	return entries[0], nil
}

func (e *Ephemeral) file(ctx context.Context, request fileop.Request) (fileop.Response, result.Result) {
	response, _, res := e.pipeline.File(ctx, e.call, request)
	return response, res
}

// Download copies a file to w. After an error, one last write to w may still be in progress.
func (e *Ephemeral) Download(ctx context.Context, path string, w io.Writer) error {
	_, err := entriesOf(e.pipeline.Download(ctx, e.call, path, w))
	return err
}

// Upload replaces a file in one step, and makes its parent directories. To stop it, have content fail.
func (e *Ephemeral) Upload(ctx context.Context, path string, content io.Reader) (FileEntry, error) {
	return entryOf(e.pipeline.Upload(ctx, e.call, path, content))
}

// Stat describes a file.
func (e *Ephemeral) Stat(ctx context.Context, path string) (FileEntry, error) {
	return entryOf(e.file(ctx, fileop.Request{Op: fileop.Stat, Path: path}))
}

// ListDir describes what lies up to depth levels beneath a directory.
func (e *Ephemeral) ListDir(ctx context.Context, path string, depth int) ([]FileEntry, error) {
	return entriesOf(e.file(ctx, fileop.Request{Op: fileop.ListDir, Path: path, Depth: depth}))
}

// MakeDir makes a directory with its parents. The errno is EEXIST if it is there already.
func (e *Ephemeral) MakeDir(ctx context.Context, path string) (FileEntry, error) {
	return entryOf(e.file(ctx, fileop.Request{Op: fileop.MakeDir, Path: path}))
}

// Move renames a file or a directory, and makes the new name's parent directories.
func (e *Ephemeral) Move(ctx context.Context, from, to string) (FileEntry, error) {
	return entryOf(e.file(ctx, fileop.Request{Op: fileop.Move, Path: from, To: e.Policy().Absolute(to)}))
}

// Remove removes a file, or a directory with its contents. It is no error if there is neither.
func (e *Ephemeral) Remove(ctx context.Context, path string) error {
	_, err := entriesOf(e.file(ctx, fileop.Request{Op: fileop.Remove, Path: path}))
	return err
}
