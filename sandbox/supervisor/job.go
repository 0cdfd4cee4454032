package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
)

// maxFinishedJobs is how many of a session's ended jobs keep their output.
const maxFinishedJobs = 16

// These are causes with which a job's context ends.
var errKilled, errNoRoom = errors.New("killed"), errors.New("no room for another job")

// A job is a command from its start to the end of its last process, which may come after its call.
type job struct {
	// run is as it was at the start.
	run     run
	id      string
	started time.Time
	process *sandbox.Job

	// ctx ends the processes, and clock ends ctx.
	ctx   context.Context
	end   context.CancelCauseFunc
	clock *time.Timer
	// output is nil where nobody could ask for it.
	output   *spool
	input    *inputQueue
	sizes    chan WindowSize
	refusals refusals

	// done is closed once ended and result are set.
	done   chan struct{}
	ended  time.Time
	result Result
}

func (r *run) newJob() *job {
	j := &job{id: r.result.ID, started: time.Now(), input: newInputQueue(), done: make(chan struct{})}
	j.ctx, j.end = context.WithCancelCause(r.session.lifetime)
	if !r.request.NoJob {
		j.output = &spool{dir: r.config.StateDir, capacity: int64(r.caller.policy.Config.Output.SpoolSize)}
	}
	j.limit(r.timeout())
	r.refusals = &j.refusals
	return j
}

// limit starts the job's clock afresh. Zero is no limit.
func (j *job) limit(timeout time.Duration) {
	if j.clock != nil {
		j.clock.Stop()
	}
	if timeout > 0 {
		j.clock = time.AfterFunc(timeout, func() { j.end(errTimeout) })
	}
}

func (j *job) release() {
	j.limit(0)
	j.end(nil)
	_ = j.input.add("", true) // it fails only on text
}

func (j *job) isRunning() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// A jobTable holds the jobs that a session can name.
type jobTable struct {
	mu   sync.Mutex
	jobs []*job
	// detached counts those that go on without a call.
	detached int64
}

// reserve takes a place for a job that is to go on without a call. Zero places is no limit.
func (t *jobTable) reserve(most int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if most > 0 && t.detached >= most {
		return fmt.Errorf("the session already has %d jobs in the background (limits.max_background_jobs); end one with job_kill", most)
	}
	t.detached++
	return nil
}

func (t *jobTable) unreserve() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.detached--
}

func (t *jobTable) add(j *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.jobs = append(t.jobs, j)
	finished := slices.DeleteFunc(slices.Clone(t.jobs), (*job).isRunning)
	slices.SortFunc(finished, func(a, b *job) int { return b.ended.Compare(a.ended) })
	for _, old := range finished[min(len(finished), maxFinishedJobs):] {
		old.output.close()
		t.jobs = slices.DeleteFunc(t.jobs, func(kept *job) bool { return kept == old })
	}
}

func (t *jobTable) all() []*job {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.jobs)
}

// detach lets the job go on after its call, with a place that has been reserved. Its last record is of the given event.
func (r *run) detach(j *job, last audit.Event, cleanUp func()) {
	r.result.JobID = r.result.ID
	j.run = *r
	j.run.result = Result{ID: r.result.ID, JobID: r.result.ID, Command: r.result.Command, Cwd: r.result.Cwd, ExitCode: -1}
	j.run.lastEvent = last
	r.session.jobs.add(j)
	r.holdSession(r.session)

	later := j.run
	if last == audit.Job {
		later.request.Timeout = jobLifetime(r.caller.policy)
	}
	// This call is counted, so Close is still waiting.
	r.requests.Go(func() {
		defer later.leaveSession(later.session)
		exit, err := j.process.Wait()
		later.conclude(j.ctx, exit, err)
		cleanUp()
		later.session.jobs.unreserve()
		later.result.DurationMS = time.Since(j.started).Milliseconds()
		later.finish()
		j.result, j.ended = later.result, time.Now()
		close(j.done)
	})
}

// shelve keeps the output of a finished command whose result had no room for it.
func (r *run) shelve(j *job) {
	if j.output == nil {
		return
	}
	if !r.result.Truncated {
		j.output.close()
		return
	}
	r.result.JobID = r.result.ID
	j.run, j.result, j.ended = *r, r.result, time.Now()
	j.result.Hints, j.result.DurationMS = nil, time.Since(j.started).Milliseconds()
	close(j.done)
	r.session.jobs.add(j)
	r.result.Hints = append(r.result.Hints, fmt.Sprintf("job_output pages through all of it: job_id %s.", r.result.ID))
}

// A loan is a caller's writer, which must not be used once the call has returned.
type loan struct {
	mu sync.Mutex
	to io.Writer
}

func (l *loan) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to == nil {
		return len(p), nil
	}
	return l.to.Write(p)
}

func (l *loan) giveBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.to = nil
}
