package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
)

func (r *run) notStarted(ctx context.Context, err error) {
	failure, ok := errors.AsType[*fs.PathError](err)
	switch {
	case ctx.Err() != nil:
		r.conclude(ctx, sandbox.Exit{Code: -1, Interrupted: true}, nil)
	case ok && failure.Op == sandbox.OpChdir:
		r.result.fail(StatusError, CodeDirectory, fmt.Sprintf("cannot enter the directory %s: %v", failure.Path, failure.Err))
	case ok && failure.Op == sandbox.OpExec && errors.Is(err, fs.ErrNotExist):
		r.result.ExitCode = CodeNotFound
		r.result.fail(StatusError, CodeNotFound, failure.Path+": no such program in the sandbox"+orInterpreter(failure.Path), r.missingProgramHints(failure.Path)...)
	case ok && failure.Op == sandbox.OpExec:
		r.result.ExitCode = CodeCannotRun
		r.result.fail(StatusError, CodeCannotRun, fmt.Sprintf("%s: cannot be executed: %v", failure.Path, failure.Err))
	default:
		r.notRun(err)
	}
}

// orInterpreter covers a script whose #! line names a missing program, which exec reports in the same way.
func orInterpreter(path string) string {
	if strings.Contains(path, "/") {
		return ", or no such interpreter as its #! line names"
	}
	return ""
}

func (r *run) conclude(ctx context.Context, exit sandbox.Exit, err error) {
	result := &r.result
	result.ExitCode, result.Status = exit.Code, StatusError
	if exit.Signal != 0 {
		result.Signal = cmp.Or(unix.SignalName(exit.Signal), "SIG"+strconv.Itoa(int(exit.Signal)))
	}
	result.Usage = &audit.Usage{CPUMS: exit.CPU.Milliseconds(), PeakMemoryBytes: exit.PeakMemory}
	switch {
	case exit.Interrupted && (errors.Is(context.Cause(ctx), errTimeout) || errors.Is(context.Cause(ctx), context.DeadlineExceeded)):
		result.Status, result.TimedOut, result.ExitCode = StatusTimeout, true, -1
	case errors.Is(err, sandbox.ErrGone):
		result.fail(StatusError, CodeExecution, err.Error(), "The session's next command gets a new sandbox, with an empty /tmp.")
	case err != nil:
		result.fail(StatusError, CodeExecution, err.Error())
	case exit.Interrupted && r.session.lifetime.Err() != nil:
		ended := asError(context.Cause(r.session.lifetime))
		result.fail(StatusError, ended.Code, "the command was ended: "+ended.Message)
	case exit.Interrupted && errors.Is(context.Cause(ctx), errKilled):
		result.fail(StatusError, CodeExecution, "the job was ended by job_kill")
	case exit.Interrupted:
		result.fail(StatusError, CodeExecution, "the command was cancelled")
	case exit.Code == 0:
		result.Status = StatusSuccess
	}
	// What a job writes is read with JobOutput, which cuts nothing.
	if result.JobID == "" {
		r.collectOutput()
	}
	r.explain(ctx, exit)
	if r.stage != nil {
		r.reportStage(errors.Is(context.Cause(ctx), errStageFull))
	} else if r.decision.Writable {
		moves, err := r.session.watch.Sweep()
		r.reportMoves(moves)
		if err != nil {
			result.fail(StatusError, CodeExecution, err.Error())
		}
	}
}
