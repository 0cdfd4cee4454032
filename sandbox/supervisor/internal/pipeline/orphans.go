package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
)

// reportLimitOnOrphans waits for the processes that a command has left. If a limit ended any, the session's next
// command says so. It is for a caller without the job tools, who would otherwise find a server gone and not learn why.
func (e *execution) reportLimitOnOrphans(lifetime time.Duration) {
	// This is enough of the command to know the job by.
	const commandBytes = 80
	atReturn, _ := e.process.WaitMain()
	// The job's last record has the error.
	exit, _ := e.process.Wait()
	job := fmt.Sprintf("job %s (%q)", e.job.ID, output.Truncate(e.record.Command, commandBytes))
	hitMemory := func(exit sandbox.Exit) bool { return slices.Contains(exit.LimitsHit, sandbox.LimitMemory) }
	switch {
	case exit.Interrupted && errors.Is(context.Cause(e.job.Context()), jobs.ErrTimeout):
		e.session.Memory.AddNotice(fmt.Sprintf(
			"The processes of %s have been ended, after %v (limits.max_timeout).", job, lifetime))
	case hitMemory(exit) && !hitMemory(atReturn):
		e.session.Memory.AddNotice(fmt.Sprintf(
			"A process of %s was killed at the memory limit (--memory, limits.memory).", job))
	}
}
