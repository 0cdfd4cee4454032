package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/fileop"
)

func (r *run) execute(ctx context.Context) {
	if err := r.takeJobSlot(); err != nil {
		r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
		return
	}
	defer r.jobs.Add(-1)

	// No record, no run. The disk works while the sandbox is built.
	recorded := make(chan error, 1)
	if err := r.append(r.record(audit.Start, StatusRunning)); err != nil {
		r.notRecorded(err)
		return
	}
	go func() { recorded <- r.log.Sync() }()
	box, err := r.acquireSandbox()
	if err := <-recorded; err != nil {
		r.notRecorded(fmt.Errorf("the audit record could not be written: %w", err))
		return
	}
	if err != nil {
		r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
		return
	}
	r.result.Isolation = new(box.Isolation())

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.session.lifetime, cancel)()
	if timeout := r.timeout(); timeout > 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errTimeout)
		defer cancel()
	}
	job, err := box.Start(ctx, r.command())
	if err != nil {
		r.notStarted(ctx, err)
		return
	}
	if r.request.Signals != nil {
		go forward(ctx, r.request.Signals, job)
	}
	exit, err := job.Wait()
	r.conclude(ctx, exit, err)
}

func (r *run) notRecorded(err error) {
	r.result.fail(StatusError, CodeExecution, "the command did not run, because "+err.Error(), "The log is in state_dir, which is "+r.config.StateDir+".")
}

func (r *run) acquireSandbox() (*sandbox.Sandbox, error) {
	host, err := r.openHost()
	if err != nil {
		return nil, err
	}
	if err := host.CanEnforce(r.caller.limits()); err != nil {
		if r.caller.policy.RequireCgroup {
			return nil, fmt.Errorf("its limits cannot be enforced: %w", err)
		}
		r.result.Hints = append(r.result.Hints, "Resource limits are not enforced here; `cordon doctor` says why.")
	}
	box, replaced, err := r.session.sandboxFor(host, r.decision.Writable)
	if replaced {
		r.result.Hints = append(r.result.Hints, "The session has a new sandbox, so /tmp is empty.")
	}
	return box, err
}

func (r *run) timeout() time.Duration {
	return cmp.Or(r.request.Timeout, time.Duration(r.caller.policy.Config.Limits.Timeout))
}

func (r *run) command() sandbox.Command {
	c := sandbox.Command{
		Args: r.request.Argv, Dir: r.result.Cwd, Env: append(slices.Clip(r.caller.policy.Env), "PWD="+r.result.Cwd),
		Stdin: r.request.Stdin, Stdout: r.stdout.before(r.request.Stdout), Limits: r.caller.limits(),
	}
	if r.request.Input != "" {
		c.Stdin = strings.NewReader(r.request.Input)
	}
	if !r.request.MergeOutput {
		c.Stderr = r.stderr.before(r.request.Stderr)
	}
	switch {
	case r.file != nil:
		// This same program, whose runtime needs a few threads and some memory whatever the limits.
		c.Path, c.Args, c.Env = "/proc/self/exe", []string{"cordon", fileop.Argument}, []string{"GOMAXPROCS=1"}
		c.Limits = sandbox.Limits{Memory: 256 << 20, Pids: 32}
	case c.Args != nil:
		c.Path = c.Args[0]
	default:
		// Not by PATH, which may lead to a folder that commands can write to.
		c.Path, c.Args = "/bin/bash", bashArgs(r.request.Script)
	}
	return c
}

// bashArgs passes a script that is too long for one argument in several, which bash joins again.
func bashArgs(script string) []string {
	// The kernel's limit is 128 KiB with the final NUL.
	const maxArg = 128<<10 - 1
	if len(script) <= maxArg {
		return []string{"bash", "-c", "--", script}
	}
	var joined string
	var parts []string
	for part := range slices.Chunk([]byte(script), maxArg) {
		parts = append(parts, string(part))
		joined += "${" + strconv.Itoa(len(parts)) + "}"
	}
	return append([]string{"bash", "-c", `eval "set --; ` + joined + `"`, "bash"}, parts...)
}

func forward(ctx context.Context, signals <-chan os.Signal, job *sandbox.Job) {
	for {
		select {
		case received, open := <-signals:
			if !open {
				return
			}
			if sig, ok := received.(syscall.Signal); ok {
				_ = job.Signal(sig) // Wait reports a sandbox that has gone
			}
		case <-ctx.Done():
			return
		}
	}
}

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
		r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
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
	case exit.Interrupted && (errors.Is(context.Cause(ctx), errTimeout) || errors.Is(ctx.Err(), context.DeadlineExceeded)):
		result.Status, result.TimedOut, result.ExitCode = StatusTimeout, true, -1
	case errors.Is(err, sandbox.ErrGone):
		result.fail(StatusError, CodeExecution, err.Error(), "The session's next command gets a new sandbox, with an empty /tmp.")
	case err != nil:
		result.fail(StatusError, CodeExecution, err.Error())
	case exit.Interrupted && r.session.lifetime.Err() != nil:
		ended := asError(context.Cause(r.session.lifetime))
		result.fail(StatusError, ended.Code, "the command was ended: "+ended.Message)
	case exit.Interrupted:
		result.fail(StatusError, CodeExecution, "the command was cancelled")
	case exit.Code == 0:
		result.Status = StatusSuccess
	}
	r.collectOutput()
	r.explain(ctx, exit)
}
