package pipeline

import (
	"context"
	"fmt"
	"syscall"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// A Process is a command that runs in the foreground of one call, while other calls feed it and signal it.
type Process struct {
	pipeline *Pipeline
	call     Call
	job      *jobs.Job
	process  *sandbox.Job
}

// RunProcess is Run, and gives onStart the command's Process once its program runs. onStart must not block.
func (p *Pipeline) RunProcess(ctx context.Context, call Call, c Command, onStart func(*Process)) result.Result {
	c.OnStart = func(job *jobs.Job, process *sandbox.Job) { onStart(&Process{p, call, job, process}) }
	return p.Run(ctx, call, c)
}

// PID is the pid that the sandbox's commands see.
func (pr *Process) PID() int { return pr.process.PID() }

// Signal signals the process's group.
func (pr *Process) Signal(signal syscall.Signal) error { return pr.process.Signal(signal) }

// Feed is Pipeline.FeedJob for the process. Where that would refuse input for lack of room, Feed waits until ctx ends.
func (pr *Process) Feed(ctx context.Context, in jobs.Input) result.Result {
	return pr.pipeline.feed(ctx, pr.call, &inputOperation{id: pr.job.ID, input: in, process: pr.job})
}

func (p *Pipeline) feed(ctx context.Context, call Call, op *inputOperation) result.Result {
	// The text may be a password, and stays out of the log.
	r := newRequest(call, fmt.Sprintf("job_input %.40s (%d bytes)", op.id, len(op.input.Text)))
	r.lastEvent = audit.Job
	return p.perform(ctx, r, op)
}
