package supervisor

import (
	"context"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// A JobState describes a command that went on after its call, or whose output was cut.
type JobState struct {
	ID      string    `json:"job_id"`
	Status  Status    `json:"status"`
	Command string    `json:"command"`
	Cwd     string    `json:"cwd"`
	Started time.Time `json:"started"`
	// ExitCode is nil while the job runs. It and the fields below it are as in a Result.
	ExitCode         *int           `json:"exit_code,omitempty"`
	DurationMS       int64          `json:"duration_ms"`
	Signal           string         `json:"signal,omitempty"`
	TimedOut         bool           `json:"timed_out,omitempty"`
	LimitHit         string         `json:"limit_hit,omitempty"`
	Error            *Error         `json:"error,omitempty"`
	Hints            []string       `json:"hints,omitempty"`
	ChangesID        string         `json:"changes_id,omitempty"`
	Changes          *audit.Changes `json:"changes,omitempty"`
	ProtectedChanges []string       `json:"protected_changes,omitempty"`
	// OutputBytes counts standard output and error together.
	OutputBytes int64 `json:"output_bytes"`
}

// A JobPage is a part of a job's standard output and error, in the order of their arrival.
type JobPage struct {
	JobState
	Output string `json:"output"`
	// OutputBase64 repeats a page that is not UTF-8.
	OutputBase64 string `json:"output_base64,omitempty"`
	// Offset is where the page starts: later than was asked, if that part is no longer kept.
	Offset     int64 `json:"offset"`
	NextOffset int64 `json:"next_offset"`
}

// A JobInput is something for a background job to read.
type JobInput struct {
	Text string
	// Close ends the input after the text.
	Close bool
	// Size, unless it is zero, resizes the job's terminal first.
	Size WindowSize
}

func newJobState(s jobs.State) JobState {
	state := JobState{
		ID: s.ID, Status: Status(s.Status), Command: s.Command, Cwd: s.Cwd, Started: s.Started,
		DurationMS: s.Duration.Milliseconds(), Signal: s.Signal, TimedOut: s.TimedOut, LimitHit: s.LimitHit,
		Error: newError(s.Error), Hints: hint.Texts(s.Hints),
		ChangesID: s.ChangesID, Changes: s.Changes, OutputBytes: s.OutputBytes, ProtectedChanges: s.ProtectedChanges,
	}
	if s.Status != result.Running && s.ID != "" {
		state.ExitCode = &s.ExitCode
	}
	return state
}

// Jobs lists the session's jobs, oldest first.
func (c Caller) Jobs(ctx context.Context) ([]JobState, error) {
	states, err := c.pipeline.Jobs(ctx, c.call)
	return convert(states, newJobState), callerError(err)
}

// JobOutput returns up to output.max_size bytes from an offset, which if negative counts
// from the end. While the job runs and there is nothing at the offset, it waits up to wait.
func (c Caller) JobOutput(ctx context.Context, id string, offset int64, wait time.Duration) (JobPage, error) {
	page, err := c.pipeline.JobOutput(ctx, c.call, id, offset, wait)
	text := string(page.Data)
	return JobPage{
		JobState: newJobState(page.State), Output: text, OutputBase64: base64IfBinary(text),
		Offset: page.Offset, NextOffset: page.Offset + int64(len(text)),
	}, callerError(err)
}

// KillJob ends all the processes of a job, and waits for that.
func (c Caller) KillJob(ctx context.Context, id string) (JobState, error) {
	state, err := c.pipeline.KillJob(ctx, c.call, id)
	return newJobState(state), callerError(err)
}

// FeedJob gives a job input. Where the job is a shell or a database client, the
// text is vetted as Request.Input is, though each piece only by itself.
func (c Caller) FeedJob(ctx context.Context, id string, in JobInput) Result {
	return newResult(c.pipeline.FeedJob(ctx, c.call, id, jobs.Input(in)))
}
