package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// This file shows the operator the running jobs of all callers, and ends one.

// A RunningJob describes a job that has a process. supervisor.RunningJob has the same fields, and documents them.
type RunningJob struct {
	ID, User, Session, Command, Cwd string
	Started                         time.Time
	Usage                           *audit.Usage
}

// An executionTable holds the executions that have started and not ended. Its zero value is empty.
type executionTable struct {
	mu sync.Mutex
	// ended has a channel for each, which is closed when it leaves the table.
	ended map[*execution]chan struct{}
}

func (t *executionTable) add(e *execution) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended == nil {
		t.ended = map[*execution]chan struct{}{}
	}
	t.ended[e] = make(chan struct{})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.ended[e])
		delete(t.ended, e)
	}
}

func (t *executionTable) snapshot() map[*execution]chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.ended)
}

// RunningJobs lists the jobs of all sessions, oldest first.
func (p *Pipeline) RunningJobs() (running []RunningJob) {
	for e := range p.executions.snapshot() {
		// The record's texts are redacted already.
		job := RunningJob{
			ID: e.job.ID, User: e.record.User, Session: e.record.Session, Cwd: e.record.Directory,
			Command: output.Truncate(e.record.Command, recorder.MaxField), Started: e.job.Started.UTC(),
		}
		job.Usage = e.usage()
		running = append(running, job)
	}
	slices.SortFunc(running, func(a, b RunningJob) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
	})
	return running
}

// usage returns what a running job has used so far, or nil if that is not known.
func (e *execution) usage() *audit.Usage {
	if e.process == nil {
		return nil
	}
	cpu, peakMemory, ok := e.process.Usage()
	if !ok {
		return nil
	}
	return &audit.Usage{CPUMS: cpu.Milliseconds(), PeakMemoryBytes: peakMemory}
}

// Kill ends any caller's job for the operator, records that, and waits for the job's end. by names the person.
func (p *Pipeline) Kill(ctx context.Context, id, by string) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.requests.Done()
	for e, ended := range p.executions.snapshot() {
		if e.job.ID == id {
			return p.kill(ctx, e, ended, p.stores.Recorder.Text(by, recorder.MaxLine))
		}
	}
	return failure.New(failure.NotFound, "no job %.40q is running", id)
}

func (p *Pipeline) kill(ctx context.Context, e *execution, ended <-chan struct{}, by string) error {
	// The job ends first, so that a log which is full or locked cannot keep it running.
	e.job.End(failure.New(failure.Cancelled, "the job was ended by %s with cordon kill", by))
	operator := &auth.Principal{Name: cmp.Or(by, policy.SystemUser()), Policy: p.policy}
	record := p.newRecord(operator, audit.Job, "kill "+e.job.ID, "")
	record.Status, record.JobID, record.Session = string(result.Success), e.job.ID, e.record.Session
	logging, cancel := withLogDeadline(ctx, 0)
	defer cancel()
	if err := p.stores.Recorder.Append(logging, record); err != nil {
		return failure.New(failure.Audit, "the job is being ended, but %w", err)
	}

	ctx, cancel = withSetupDeadline(ctx, minSetup)
	defer cancel()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return failure.From(
			fmt.Errorf("the job is being ended, and has not finished yet: %w", context.Cause(ctx)), failure.Stalled)
	}
}
