package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/safefile"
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

	hit(met(sandbox.LimitMemory), sandbox.LimitMemory,
		"A process was killed for lack of memory. The limit is %v (--memory, limits.memory).", config.Limits.Memory.Rounded())
	hit(met(sandbox.LimitPids), sandbox.LimitPids,
		"A process or thread could not be started. The limit is %d (--pids, limits.pids).", config.Limits.Pids)
	hit(met(sandbox.LimitTmp), sandbox.LimitTmp,
		"/tmp or /dev/shm is full. Each holds %v (limits.tmp_size).", config.Limits.TmpSize.Rounded())
	if errors.Is(context.Cause(ctx), errTimeout) {
		hit(result.TimedOut, "timeout", "The command was ended after its timeout of %v (--timeout, or the call's timeout).", r.timeout())
	} else {
		hit(result.TimedOut, "timeout", "")
	}
	// Being slowed is what a CPU limit is for, and needs a word only if time ran out.
	hit(met(sandbox.LimitCPU) && result.TimedOut, sandbox.LimitCPU, "It was held to %v CPUs (--cpus, limits.cpus).", config.Limits.CPUs)
	hit(met(sandbox.LimitCPU), sandbox.LimitCPU, "")
	hit(result.Truncated, "output", "The middle of the output is left out. A result holds %v of each stream (output.max_size).", config.Output.MaxSize)

	if exit.Code > 0 {
		r.explainPaths()
	}
	if exit.Leftovers {
		result.Hints = append(result.Hints, "Processes that were still running when the command exited have been ended.")
	}
	if exit.Signal == syscall.SIGSYS {
		result.Hints = append(result.Hints, "SIGSYS is what a 32-bit or x32 system call gets: the sandbox runs native 64-bit programs only.")
	}
}

// explainPaths speaks only of what the failed command itself complained of.
func (r *run) explainPaths() {
	p := r.caller.policy
	stream := r.stderr
	if r.request.MergeOutput {
		stream = r.stdout
	}
	complaints, _, _ := stream.text()
	says := func(name, problem string) bool {
		for line := range strings.Lines(complaints) {
			if strings.Contains(line, name) && strings.Contains(line, problem) {
				return true
			}
		}
		return false
	}
	for _, path := range r.decision.Operands {
		if !says(path, "No such file") {
			continue
		}
		granted := slices.ContainsFunc(r.session.granted().Directories, func(dir string) bool { return safefile.Within(path, dir) })
		if dir := p.LocateOperand(path); dir.Grantable() && !granted {
			r.result.Hints = append(r.result.Hints, fmt.Sprintf(
				"%s is outside the whitelist, so it does not exist for a command. Ask for it with approve_directory, or mount it with --ro %[1]s.", dir.Path))
			break
		}
	}
	for _, name := range p.Config.Commands.Blocked {
		hidden := slices.ContainsFunc(p.BlockedFiles, func(path string) bool { return strings.Contains(filepath.Base(path), name) })
		if hidden && says(name+": ", "Permission denied") {
			r.result.Hints = append(r.result.Hints, fmt.Sprintf("%s is in commands.blocked, which holds inside scripts too.", name))
		}
	}
}

// missingProgramHints names the grant for a program on the operator's PATH that no mount shows.
func (r *run) missingProgramHints(name string) []string {
	// Looking up a path would tell the caller which files the host has.
	if strings.Contains(name, "/") {
		return nil
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return nil
	}
	dir := filepath.Dir(path)
	for _, m := range r.caller.policy.Mounts {
		if safefile.Within(dir, m.Path) {
			return nil
		}
	}
	if real, err := filepath.EvalSymlinks(dir); err != nil || real != dir {
		return nil
	}
	return []string{fmt.Sprintf("The host has %s, which is outside the whitelist. The operator can mount it with --ro %s.", path, dir)}
}
