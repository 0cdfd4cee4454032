package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cordon/cordon/sandbox"
)

// explain names the limits that the command met, and whatever else cordon did to it.
func (r *run) explain(ctx context.Context, exit sandbox.Exit) {
	result, config := &r.result, r.caller.policy.Config
	hit := func(applies bool, name sandbox.Limit, format string, args ...any) {
		if !applies {
			return
		}
		if result.LimitHit == "" {
			result.LimitHit = string(name)
		}
		if format != "" {
			result.Hints = append(result.Hints, fmt.Sprintf(format, args...))
		}
	}
	met := func(limit sandbox.Limit) bool { return slices.Contains(exit.LimitsHit, limit) }
	q := r.inquire(exit)

	hit(met(sandbox.LimitMemory), sandbox.LimitMemory,
		"A process was killed for lack of memory. The limit is %v (--memory, limits.memory).", config.Limits.Memory.Rounded())
	hit(met(sandbox.LimitPids), sandbox.LimitPids,
		"A process or thread could not be started. The limit is %d (--pids, limits.pids).", config.Limits.Pids)
	hit(met(sandbox.LimitTmp) || q.filledTmp(exit), sandbox.LimitTmp,
		"/tmp or /dev/shm ran out of space. Each holds %v (limits.tmp_size).", config.Limits.TmpSize.Rounded())
	if errors.Is(context.Cause(ctx), errTimeout) {
		hit(result.TimedOut, "timeout", "The command was ended after its timeout of %v (--timeout, or the call's timeout).", r.timeout())
	} else {
		hit(result.TimedOut, "timeout", "")
	}
	// Being slowed is what a CPU limit is for, and needs a word only if time ran out.
	hit(met(sandbox.LimitCPU) && result.TimedOut, sandbox.LimitCPU, "It was held to %v CPUs (--cpus, limits.cpus).", config.Limits.CPUs)
	hit(met(sandbox.LimitCPU), sandbox.LimitCPU, "")
	hit(result.Truncated, "output", "The middle of the output is left out. A result holds %v of each stream (output.max_size).", config.Output.MaxSize)

	refused, approvalID := r.explainRefusals(exit.Code != 0)
	q.gateSpoke, result.ApprovalID = refused != nil, cmp.Or(approvalID, result.ApprovalID)
	result.Hints = slices.Concat(result.Hints, refused, q.hints())
	if exit.Leftovers {
		result.Hints = append(result.Hints, "Processes that were still running when the command exited have been ended.")
	}
	if exit.Signal == syscall.SIGSYS {
		result.Hints = append(result.Hints, "SIGSYS is what a 32-bit or x32 system call gets: the sandbox runs native 64-bit programs only.")
	}
}

// hints speaks only of what the command itself complained of, and of each kind of cause once.
func (q *inquiry) hints() []string {
	hints := q.guardHints
	for _, explain := range []func(complaint) string{
		q.readOnly, q.missingProgram, q.missingPath, q.missingRepository, q.blocked, q.permissions, q.network, q.filtered, q.ownership,
	} {
		for _, c := range q.complaints {
			if hint := explain(c); hint != "" {
				hints = append(hints, hint)
				break
			}
		}
	}
	return hints
}
