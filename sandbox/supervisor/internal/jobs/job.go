// Package jobs keeps the commands that a session can name: those that go on without
// a call, and those whose output was too long for their result.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// These are causes with which a job's context ends.
var (
	ErrTimeout = errors.New("timed out")
	ErrKilled  = failure.New(failure.Cancelled, "the job was ended by job_kill")
)

// resizeTimeout bounds the wait for a terminal to take a new size.
const resizeTimeout = 5 * time.Second

// Options describe a new job.
type Options struct {
	ID string
	// Command is what runs, and Decision is what let it.
	Command  authz.Command
	Decision authz.Decision
	// Output keeps what the job writes. It is nil if nobody could ask for that.
	Output *output.Spool
	Now    func() time.Time
}

// A Job is a command from its start to the end of its last process, which may come
// after its call has returned. It is safe for concurrent use.
type Job struct {
	Options
	Started time.Time

	ctx   context.Context
	end   context.CancelCauseFunc
	input *inputQueue
	// sizes is nil unless Feed can resize the job's terminal.
	sizes chan sandbox.WindowSize
	// done is closed once result and ended are set.
	done   chan struct{}
	result result.Result
	ended  time.Time

	mu    sync.Mutex
	timer *time.Timer
	// explain returns the hints of the job while it runs.
	explain func() []hint.Hint
}

// New returns a job whose context ends with parent at the latest.
func New(parent context.Context, opts Options) *Job {
	j := &Job{Options: opts, Started: opts.Now(), input: newInputQueue(), done: make(chan struct{})}
	j.ctx, j.end = context.WithCancelCause(parent)
	return j
}

// Context is the one that the job's processes run under.
func (j *Job) Context() context.Context { return j.ctx }

// End ends the job's context, and so its processes. Only the first cause counts.
func (j *Job) End(cause error) { j.end(cause) }

// SetTimeout has the job ended with ErrTimeout after that time, in place of any earlier timeout. Zero is none.
func (j *Job) SetTimeout(timeout time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.timer != nil {
		j.timer.Stop()
	}
	if timeout > 0 {
		j.timer = time.AfterFunc(timeout, func() { j.end(ErrTimeout) })
	}
}

// Stdin returns what Feed adds to.
func (j *Job) Stdin() io.Reader { return j.input }

// CloseInput makes Feed refuse more text.
func (j *Job) CloseInput() { j.input.close() }

// Resizes lets Feed resize the job's terminal, and returns the channel that gets the
// sizes. Call it before the job is added to a table.
func (j *Job) Resizes() <-chan sandbox.WindowSize {
	j.sizes = make(chan sandbox.WindowSize)
	return j.sizes
}

// SetExplainer gives the job a function, with no side effect, for its hints while it runs.
func (j *Job) SetExplainer(explain func() []hint.Hint) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.explain = explain
}

// Release frees the job's timer, context and input, once it has no process.
func (j *Job) Release() {
	j.SetTimeout(0)
	j.SetExplainer(nil)
	j.end(nil)
	j.input.close()
}

// Finish sets the job's final result. Call it once.
func (j *Job) Finish(r result.Result) {
	j.result, j.ended = r, j.Now()
	close(j.done)
}

func (j *Job) isRunning() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// Kill ends the job's processes, and waits until it has finished or ctx ends.
func (j *Job) Kill(ctx context.Context) error {
	j.end(ErrKilled)
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the job is being ended, and has not finished yet: %w", context.Cause(ctx))
	}
}

// A State describes a job at one moment.
type State struct {
	// Result has the status result.Running, and little else, until the job has finished.
	result.Result
	Started     time.Time
	OutputBytes int64
}

// State describes a job that is in a table.
func (j *Job) State() State {
	// This is enough of the command to know the job by.
	const commandBytes = 400
	state := State{Result: result.Result{Status: result.Running}, Started: j.Started.UTC().Truncate(time.Second)}
	ended := j.Now()
	if !j.isRunning() {
		state.Result, ended = j.result, j.ended
		state.Hints = slices.Clone(state.Hints)
	}
	state.ID, state.Cwd, state.Duration = j.ID, j.Decision.Cwd, ended.Sub(j.Started)
	state.Command = output.Truncate(j.Command.Text(), commandBytes)
	state.OutputBytes, _ = j.Output.Size()
	return state
}

// Input is something for a job to read. supervisor.JobInput has the same fields, and documents them.
type Input struct {
	Text  string
	Close bool
	Size  sandbox.WindowSize
}

// Feed resizes the job's terminal and adds to its input.
func (j *Job) Feed(ctx context.Context, in Input) error { return j.feed(ctx, in, j.input.add) }

// FeedWaiting is Feed for a text of any length. It waits for the job to read, until ctx ends.
func (j *Job) FeedWaiting(ctx context.Context, in Input) error {
	return j.feed(ctx, in, func(text string) error { return j.input.addWaiting(ctx, text) })
}

func (j *Job) feed(ctx context.Context, in Input, add func(text string) error) error {
	if !j.isRunning() {
		return failure.New(failure.Conflict, "the job has ended, with the status %s", j.result.Status)
	}
	if in.Size != (sandbox.WindowSize{}) {
		if err := j.resize(ctx, in.Size); err != nil {
			return err
		}
	}
	if err := add(in.Text); err != nil {
		return fmt.Errorf("the job takes no more: %w", err)
	}
	if in.Close {
		j.input.close()
	}
	return nil
}

func (j *Job) resize(ctx context.Context, size sandbox.WindowSize) error {
	if j.sizes == nil || size.Rows == 0 || size.Columns == 0 {
		return failure.New(failure.Conflict, "resizing takes rows and columns, and a job that was started with a terminal")
	}
	ctx, cancel := context.WithTimeout(ctx, resizeTimeout)
	defer cancel()
	// The terminal takes the second size only when it has applied the first, so
	// sending it twice makes sure that the text which follows meets the new size.
	for range 2 {
		select {
		case j.sizes <- size:
		case <-j.ctx.Done():
		case <-ctx.Done():
			return failure.New(failure.Stalled, "the job's terminal did not take the size: %w", context.Cause(ctx))
		}
	}
	return nil
}
