package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	// Whoever sees the job to its end calls these, last first.
	var cleanUps []func()
	cleanUp := func() {
		for _, step := range slices.Backward(cleanUps) {
			step()
		}
	}
	detached := false
	defer func() {
		if !detached {
			cleanUp()
		}
	}()

	if err := r.takeJobSlot(); err != nil {
		r.notRun(err)
		return
	}
	cleanUps = append(cleanUps, func() { r.jobs.Add(-1) })
	if r.request.Background {
		if err := r.reserveJob(); err != nil {
			r.notRun(err)
			return
		}
		defer func() {
			if !detached {
				r.session.jobs.unreserve()
			}
		}()
	}
	box := r.prepare()
	if box == nil {
		return
	}
	j := r.newJob()
	cleanUps = append(cleanUps, r.session.jobEnded, j.release, r.session.network.follow(j))
	if r.decision.Writable && r.stage != nil {
		cleanUps = append(cleanUps, r.followStage(j))
	} else if r.decision.Writable {
		cleanUps = append(cleanUps, r.session.watch.Writing())
	}
	detached = r.supervise(ctx, box, j, cleanUp)
}

func (r *run) notRun(err error) {
	r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
}

func (r *run) reserveJob() error {
	return r.session.jobs.reserve(r.caller.policy.Config.Limits.MaxBackgroundJobs)
}

// prepare writes the start record and returns the sandbox, or else fills in the result.
func (r *run) prepare() *sandbox.Sandbox {
	// No record, no run. The disk works while the sandbox is built.
	recorded := make(chan error, 1)
	if err := r.append(r.record(audit.Start, StatusRunning)); err != nil {
		r.notRecorded(err)
		return nil
	}
	go func() { recorded <- r.log.Sync() }()
	box, err := r.acquireSandbox()
	if unrecorded := <-recorded; unrecorded != nil {
		if err == nil {
			r.session.jobEnded()
		}
		r.notRecorded(fmt.Errorf("the audit record could not be written: %w", unrecorded))
		return nil
	}
	if err != nil {
		r.notRun(err)
		return nil
	}
	r.result.Isolation = new(box.Isolation())
	return box
}

// supervise starts the job and waits as long as the call is to. It reports whether the job goes on, and will call cleanUp.
func (r *run) supervise(ctx context.Context, box *sandbox.Sandbox, j *job, cleanUp func()) bool {
	cancel := func() { j.end(ctx.Err()) }
	if ctx.Err() != nil {
		cancel()
	}
	unlink := context.AfterFunc(ctx, cancel)
	defer unlink()

	loans := []*loan{{to: r.request.Stdout}, {to: r.request.Stderr}}
	var err error
	if j.process, err = box.Start(j.ctx, r.command(j, loans[0], loans[1])); err != nil {
		r.notStarted(j.ctx, err)
		return false
	}
	// The next command's cgroup is made while this one runs.
	if !r.request.NoJob {
		box.Expect(r.caller.limits())
	}
	if r.request.Signals != nil {
		go forward(j.ctx, r.request.Signals, j.process)
	}

	if r.request.Background {
		if unlink() {
			r.detach(j, audit.Finish, cleanUp)
			r.result.Status, r.lastEvent = StatusRunning, ""
			return true
		}
	} else if exit, outlived := j.process.Outlived(); outlived {
		if err := r.reserveJob(); err != nil {
			r.result.Hints = append(r.result.Hints, "Its processes could not go on: "+err.Error()+".")
			j.end(errNoRoom)
		} else if j.ctx.Err() != nil || !unlink() {
			r.session.jobs.unreserve()
		} else {
			j.limit(jobLifetime(r.caller.policy))
			for _, l := range loans {
				l.giveBack()
			}
			exit.Leftovers = false
			r.conclude(j.ctx, exit, nil)
			r.result.Hints = append(r.result.Hints, fmt.Sprintf(
				"Processes that the command left running go on as job %s: job_output reads their output, and job_kill ends them.", r.result.ID))
			r.detach(j, audit.Job, cleanUp)
			return true
		}
	}
	exit, err := j.process.Wait()
	if errors.Is(context.Cause(j.ctx), errNoRoom) {
		exit.Interrupted, exit.Leftovers = false, true
	}
	r.conclude(j.ctx, exit, err)
	r.shelve(j)
	return false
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
	ready, err := r.session.sandboxFor(host, r.decision.Writable, r.result.Cwd, r.safe(r.result.Command, loggedLineBytes))
	r.covers, r.stage, r.result.Hints = ready.covers, ready.stage, append(r.result.Hints, ready.hints...)
	r.reportMoves(ready.moves)
	return ready.Sandbox, err
}

func (r *run) timeout() time.Duration {
	if r.request.Background {
		return cmp.Or(r.request.Timeout, jobLifetime(r.caller.policy))
	}
	return cmp.Or(r.request.Timeout, time.Duration(r.caller.policy.Config.Limits.Timeout))
}

func (r *run) command(j *job, stdout, stderr io.Writer) sandbox.Command {
	tee := func(c *capture, w io.Writer) io.Writer {
		if j.output == nil {
			return io.MultiWriter(c, w)
		}
		return io.MultiWriter(c, j.output, w)
	}
	c := sandbox.Command{
		Args: r.request.Argv, Dir: r.result.Cwd, Env: append(slices.Clip(r.caller.policy.Env), "PWD="+r.result.Cwd),
		Stdin: r.request.Stdin, Stdout: tee(r.stdout, stdout), Limits: r.caller.limits(), KeepLeftovers: !r.request.NoJob,
	}
	if r.request.Input != "" {
		c.Stdin = strings.NewReader(r.request.Input)
	}
	if r.request.Background && c.Stdin == nil {
		c.Stdin = j.input
	} else {
		_ = j.input.add("", true) // it fails only on text
	}
	if !r.request.MergeOutput {
		c.Stderr = tee(r.stderr, stderr)
	}
	if r.request.Terminal != nil {
		if c.Terminal = new(*r.request.Terminal); c.Terminal.Resized == nil {
			j.sizes = make(chan WindowSize)
			c.Terminal.Resized = j.sizes
		}
		if !slices.ContainsFunc(c.Env, func(variable string) bool { return strings.HasPrefix(variable, "TERM=") }) {
			c.Env = append(c.Env, "TERM=xterm")
		}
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
		r.reportMoves(r.session.watch.Sweep())
	}
}
