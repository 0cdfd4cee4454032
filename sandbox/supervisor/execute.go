package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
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
	// No record, no run: supervise also has the program wait until this is on disk.
	if err := r.append(r.record(audit.Start, StatusRunning)); err != nil {
		r.notRecorded(err)
		return nil
	}
	box, err := r.acquireSandbox()
	if err != nil {
		r.notRun(err)
		return nil
	}
	if r.file == nil {
		box.Expect(r.caller.limits())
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
	command := r.command(j, loans[0], loans[1])
	var err, unrecorded error
	command.Meanwhile = func() error {
		unrecorded = r.log.Sync()
		return cmp.Or(unrecorded, j.ctx.Err())
	}
	if j.process, err = box.Start(j.ctx, command); unrecorded != nil {
		r.notRecorded(fmt.Errorf("the audit record could not be written: %w", unrecorded))
		return false
	} else if err != nil {
		r.notStarted(j.ctx, err)
		return false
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
	ready, err := r.session.sandboxFor(host, r.decision.Writable, r.revocations, r.result.Cwd, r.safe(r.result.Command, loggedLineBytes))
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
