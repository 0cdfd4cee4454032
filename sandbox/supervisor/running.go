package supervisor

import (
	"context"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/scratch"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
)

// A RunningJob is a command that has a process. Its texts are redacted, as in the log.
type RunningJob struct {
	// ID is that of the command's Result and audit records.
	ID      string    `json:"job_id"`
	User    string    `json:"user"`
	Session string    `json:"session,omitempty"`
	Command string    `json:"command"`
	Cwd     string    `json:"cwd"`
	Started time.Time `json:"started"`
	// Usage is nil on a host without cgroups.
	Usage *audit.Usage `json:"usage,omitempty"`
}

// RunningJobs lists the running commands of all callers, oldest first. It is for the operator.
func (s *Supervisor) RunningJobs() []RunningJob {
	return convert(s.pipeline.RunningJobs(), func(job pipeline.RunningJob) RunningJob { return RunningJob(job) })
}

// Kill ends any caller's running command with all its processes, and waits for that. It is for the operator. by names
// the person, in the log and in the command's result.
func (s *Supervisor) Kill(ctx context.Context, id, by string) error {
	return operatorError(s.pipeline.Kill(ctx, id, by))
}

// WithHints returns the caller with a function that gets hints while a command runs, such as the one that says how
// to approve a host that was just refused. It gets each text once, and never after Run has returned. It must not
// block. The Result still has all the hints that apply at the end.
func (c Caller) WithHints(onHint func(text string)) Caller {
	c.call.OnHint = onHint
	return c
}

// WithoutJobOutput returns the caller for a front end that cannot read a job's output. Processes that a command
// leaves go on, but their later output is dropped, and hints name "cordon kill" in place of the job tools.
//
// Deprecated: WithoutJobOutput is exported for cordon's own use, and is not part of the stable API.
func (c Caller) WithoutJobOutput() Caller {
	c.call.LacksJobTools = true
	return c
}

// HoldSession builds the session's sandbox for commands in dir, and keeps the session from ending for idleness until
// ctx ends. The lifetime ends with the session, as when its token is revoked. It is nil unless the Result is a success.
// For a caller from Supervisor.WithPreapproval, dir counts as approved.
//
// Deprecated: HoldSession is exported for cordon's own use, and is not part of the stable API.
func (c Caller) HoldSession(ctx context.Context, dir string) (lifetime context.Context, _ Result) {
	lifetime, res := c.pipeline.Hold(ctx, c.call, dir)
	return lifetime, newResult(res)
}

// Sweep removes the scratch directories and cgroups that killed cordon processes have left. A supervisor does that by
// itself before its first command.
//
// Deprecated: Sweep is exported for cordon's own use, and is not part of the stable API.
func Sweep(c *policy.Config) error {
	dir, err := c.ScratchDir()
	if err != nil {
		return err
	}
	return scratch.Sweep(dir, cgroup.Sweep)
}
