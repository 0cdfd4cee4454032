package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/vet"
)

var errTimeout = errors.New("timed out")

// A run is one request on its way to a result.
type run struct {
	*Supervisor
	request  Request
	decision policy.Decision
	result   Result
	// stdout and stderr see the output even when it is streamed, for the log's sake.
	stdout, stderr *capture
}

// Run vets, decides, records and runs a command, and waits for it. Whatever goes
// wrong is in the Result. When ctx ends, Run ends the command with all its
// processes, and returns within a second with the output so far.
func (s *Supervisor) Run(ctx context.Context, req Request) Result {
	began := time.Now()
	question := s.question(req)
	size := int(s.policy.Config.Output.MaxSize)
	r := &run{
		Supervisor: s, request: req, stdout: newCapture(size), stderr: newCapture(size),
		result: Result{ID: newID(), Command: clip(question.Command()), Cwd: question.Dir.Path, ExitCode: -1},
	}
	if err := s.enter(); err != nil {
		r.result.fail(StatusError, CodeExecution, err.Error())
		return r.result
	}
	defer s.requests.Done()

	r.decision = s.policy.Decide(question)
	if r.decision.Report.Verdict != vet.Clean {
		r.result.Vet = &r.decision.Report
	}
	if r.authorize() {
		r.execute(ctx)
	}
	r.result.DurationMS = time.Since(began).Milliseconds()
	if err := s.log.Append(r.finishRecord()); err != nil {
		message := "the audit record of the outcome could not be written: " + err.Error()
		if r.result.Error == nil {
			r.result.fail(StatusError, CodeExecution, message)
		} else if r.result.Error.Code != CodeExecution {
			r.result.Hints = append(r.result.Hints, "Also, "+message+".")
		}
	}
	return r.result
}

func (s *Supervisor) question(req Request) policy.Request {
	return policy.Request{Argv: req.Argv, Script: req.Script, Dir: s.policy.Locate(req.Dir), Granted: s.granted(req.Session)}
}

// authorize fills in the result of a request that may not run.
func (r *run) authorize() bool {
	d := r.decision
	code, longest := refusalCode(d), r.longestTimeout()
	switch timeout := r.request.Timeout; {
	case d.Action == policy.Deny:
		r.result.fail(StatusDenied, code, d.Reason, d.Hints...)
	case timeout < 0 || timeout > longest:
		r.decision.Action = policy.Deny
		r.result.fail(StatusDenied, CodeUnauthorized, fmt.Sprintf("a timeout of %v is not between 0 and limits.max_timeout (%v)", timeout, longest))
	case d.Action == policy.Ask && !r.request.Approved:
		r.result.fail(StatusApprovalRequired, code, "approval required: "+d.Reason,
			append(d.Hints, "The operator can approve it with `cordon run --yes`.")...)
	default:
		return true
	}
	return false
}

func (r *run) execute(ctx context.Context) {
	// No record, no run. The disk works while the sandbox is built.
	recorded := make(chan error, 1)
	if err := r.log.Append(r.record(audit.Start, StatusRunning)); err != nil {
		r.notRecorded(err)
		return
	}
	go func() { recorded <- r.log.Sync() }()
	box, release, err := r.acquireSandbox()
	if err == nil {
		defer release()
	}
	if err := <-recorded; err != nil {
		r.notRecorded(err)
		return
	}
	if err != nil {
		r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
		return
	}
	r.result.Isolation = new(box.Isolation())

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.lifetime, cancel)()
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
	r.result.fail(StatusError, CodeExecution, "the command did not run, because its audit record could not be written: "+err.Error(),
		"The log is in state_dir, which is "+r.policy.StateDir+".")
}

// longestTimeout is never below the default that the operator set.
func (s *Supervisor) longestTimeout() time.Duration {
	limits := s.policy.Config.Limits
	if limits.MaxTimeout == 0 {
		return math.MaxInt64
	}
	return time.Duration(max(limits.MaxTimeout, limits.Timeout))
}

func (r *run) timeout() time.Duration {
	return cmp.Or(r.request.Timeout, time.Duration(r.policy.Config.Limits.Timeout))
}

func (r *run) command() sandbox.Command {
	c := sandbox.Command{
		Args: r.request.Argv, Dir: r.result.Cwd, Env: append(slices.Clip(r.policy.Env), "PWD="+r.result.Cwd),
		Stdin: r.request.Stdin, Stdout: r.stdout.before(r.request.Stdout), Limits: r.limits(),
	}
	if !r.request.MergeOutput {
		c.Stderr = r.stderr.before(r.request.Stderr)
	}
	if c.Args != nil {
		c.Path = c.Args[0]
	} else {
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
		r.result.fail(StatusError, CodeNotFound, failure.Path+": no such program in the sandbox", r.missingProgramHints(failure.Path)...)
	case ok && failure.Op == sandbox.OpExec:
		r.result.ExitCode = CodeCannotRun
		r.result.fail(StatusError, CodeCannotRun, fmt.Sprintf("%s: cannot be executed: %v", failure.Path, failure.Err))
	default:
		r.result.fail(StatusError, CodeExecution, "the command did not run: "+err.Error())
	}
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
	case exit.Interrupted:
		result.fail(StatusError, CodeExecution, "the command was cancelled")
	case exit.Code == 0:
		result.Status = StatusSuccess
	}
	r.collectOutput()
	r.explain(ctx, exit)
}
