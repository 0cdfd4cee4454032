package pipeline

import (
	"context"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// detach lets the job go on without its call, if it is a background job or its main process
// leaves orphans. It then fills in the call's result and returns true. unlink separates the
// job from the call's context, and returns false if that has already ended.
func (e *execution) detach(r *request, unlink func() bool) bool {
	if e.command.Background {
		if !unlink() {
			return false
		}
		r.result.Status, r.lastEvent = result.Running, ""
		e.goOn(r, audit.Finish, r.timeout)
		return true
	}

	stopRequesting := e.requestHostsWhileRunning(r.call.OnHint)
	exit, hasOrphans := e.process.WaitMain()
	stopRequesting()
	if !hasOrphans {
		return false
	}
	if err := reserveDetached(r); err != nil {
		r.result.Note("Its processes could not go on: %v.", err)
		e.job.End(errNoRoom)
		return false
	}
	if e.job.Context().Err() != nil || !unlink() {
		return false
	}
	lifetime := jobLifetime(r.principal.Policy)
	e.job.SetTimeout(lifetime)
	for _, w := range e.writers {
		w.Detach()
	}
	exit.Orphans = false
	e.setOutput(&r.result)
	e.setExit(e.job.Context(), &r.result, exit, nil, r.timeout)
	r.output = e.sample()
	if r.call.LacksJobTools {
		r.result.Note("Processes that the command left running go on as job %[1]s. "+
			"Their further output is not shown, and `cordon kill %[1]s` ends them.", r.result.ID)
	} else {
		r.result.Note("Processes that the command left running go on as job %s: "+
			"job_output reads their output, and job_kill ends them.", r.result.ID)
	}
	e.goOn(r, audit.Job, lifetime)
	return true
}

// goOn hands the job, and all that the request has reserved, to a goroutine. That waits for
// the job's last process, and writes a record of the given event.
func (e *execution) goOn(r *request, event audit.Event, timeout time.Duration) {
	p := e.pipeline
	r.result.JobID = r.result.ID
	final := result.Result{ID: r.result.ID, JobID: r.result.ID, ExitCode: -1}
	reserved := r.reserved.take()
	reserved.add(e.requestHostsWhileRunning(nil))
	if e.job.Output != nil {
		e.session.Jobs.Add(e.job)
	}
	// The session must outlast the record too, which is written after the release.
	e.session.Hold()

	// The call is still counted in p.requests, so Close cannot have stopped waiting.
	p.requests.Go(func() {
		defer e.session.Leave()
		exit, err := e.process.Wait()
		e.setExit(context.Background(), &final, exit, err, timeout)
		reserved.release()
		final.Duration = p.stores.Now().Sub(e.job.Started)
		record := e.record
		record.Event = event
		if record.ApprovedBy == "" && final.ApprovalID != "" {
			record.ApprovalID = final.ApprovalID
		}
		p.recordResult(context.Background(), 0, record, e.sample(), &final)
		if e.job.Output != nil {
			e.job.Output.Finish()
		}
		e.job.Finish(final)
	})
}
