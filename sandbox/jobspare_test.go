package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// spareRig returns a rig whose jobs have cgroups, without which there is no spare.
func spareRig(t *testing.T) *jobRig {
	t.Helper()
	r := newJobRig(t, HostOptions{})
	if !r.hasCgroups() {
		if os.Getenv("CI") != "" {
			t.Fatal("CI must provide cgroups")
		}
		t.Skip("needs cgroups")
	}
	return r
}

// A process has one pid on the host, and another in its sandbox.
type process struct{ outside, inside int }

// processOf waits for the main process of a job that has a cgroup.
func processOf(t *testing.T, j *Job) (p process) {
	t.Helper()
	pollUntil(t, "the job's process", func() bool {
		pids, err := j.group.Pids()
		check(t, err)
		if len(pids) > 0 {
			p.outside = slices.Min(pids)
		}
		return p.outside != 0
	})
	pids := strings.Fields(statusField(t, p.outside, "NSpid"))
	var err error
	p.inside, err = strconv.Atoi(pids[len(pids)-1])
	check(t, err)
	return p
}

func statusField(t *testing.T, pid int, name string) string {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(t, err)
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// waitingProcess has the sandbox create a spare without limits, and returns its process.
func (r *jobRig) waitingProcess() process {
	r.t.Helper()
	r.PreallocCgroup(Limits{})
	r.spare.mu.Lock()
	j := r.spare.job
	r.spare.mu.Unlock()
	j.background.Wait()
	return processOf(r.t, j)
}

// beside runs a script as a job that leaves the spare alone, and returns its output.
func (r *jobRig) beside(format string, args ...any) string {
	r.t.Helper()
	var out strings.Builder
	c := shell(fmt.Sprintf(format, args...), &out)
	c.Limits.Pids = 100
	waitForJob(r.t, r.start(r.t.Context(), c))
	return out.String()
}

// runningProcess starts an ordinary job, for a control.
func (r *jobRig) runningProcess() process {
	r.t.Helper()
	c := Command{Path: "/bin/sleep", Args: []string{"sleep", "300"}, Dir: "/", Stdout: io.Discard}
	c.Limits.Pids = 100
	return processOf(r.t, r.start(r.t.Context(), c))
}

// reach returns what a job can do to a process. The kernel allows the first four only to who may trace it.
func (r *jobRig) reach(p process) string {
	r.t.Helper()
	return r.beside(`exec 2>/dev/null; cd /proc/%[1]d || echo missing
		true <mem && echo memory; cat environ >/dev/null && echo environment
		readlink fd/1 >/dev/null && echo descriptors; readlink cwd >/dev/null && echo directory
		prlimit --pid %[1]d --nofile=50:50 && echo limits`, p.inside)
}

const fullReach = "memory\nenvironment\ndescriptors\ndirectory\nlimits\n"

func TestJobRunsInTheWaitingProcess(t *testing.T) {
	r := spareRig(t)
	const script = "umask; ulimit -n; ls /proc/$$/fd; grep -E '^(Sig[BIP]|Shd|Seccomp:|NoNew|CapEff)' /proc/self/status"
	cold := output(t, r.Sandbox, script)
	for range 2 {
		waiting := r.waitingProcess()
		// In an uninterruptible sleep, it or its parent would count in the host's load.
		pollUntil(t, "the process to sleep", func() bool { return statusField(t, waiting.outside, "State")[0] == 'S' })
		if got, want := output(t, r.Sandbox, "echo $$; "+script), fmt.Sprintln(waiting.inside)+cold; got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
		pollUntil(t, "the next spare", func() bool {
			r.spare.mu.Lock()
			defer r.spare.mu.Unlock()
			return r.spare.job != nil
		})
	}
}

func TestJobCannotReachTheWaitingProcess(t *testing.T) {
	r := spareRig(t)
	if got := r.reach(r.waitingProcess()); got != "" {
		t.Errorf("a job has reached its\n%s", got)
	}
	if got := r.reach(r.runningProcess()); got != fullReach {
		t.Errorf("the control reached only\n%s", got)
	}
}

func TestSignalledWaitingProcessDoesNotFailTheNextJob(t *testing.T) {
	r := spareRig(t)
	for signal, survives := range map[string]bool{"KILL": false, "STOP": true, "TERM": true, "TSTP": true, "34": true} {
		waiting := r.waitingProcess()
		// The control is that the signal could be sent.
		if got := r.beside("kill -%s %d && echo sent", signal, waiting.inside); got != "sent\n" {
			t.Fatalf("%s: %q", signal, got)
		}
		var out strings.Builder
		c, calls := shell("echo $$", &out), 0
		c.BeforeExec = func() error { calls++; return nil }
		exit := waitForJob(t, r.start(t.Context(), c))
		if exit.Code != 0 || calls != 1 || (out.String() == fmt.Sprintln(waiting.inside)) != survives {
			t.Errorf("after %s to %d, the job printed %q, with %d calls: %+v", signal, waiting.inside, &out, calls, exit)
		}
	}

	// This one dies when it has been chosen for the job, and before it gets the program.
	waiting := r.waitingProcess()
	c := shell("exit 3", io.Discard)
	c.BeforeExec = func() error { return unix.Kill(waiting.outside, unix.SIGKILL) }
	if exit := waitForJob(t, r.start(t.Context(), c)); exit.Code != 3 {
		t.Errorf("%+v", exit)
	}
}

func TestWaitingProcessBelongsToNoJob(t *testing.T) {
	r := spareRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.waitingProcess()
	running := r.start(ctx, shell("sleep 300", io.Discard))
	waiting, control := r.waitingProcess(), processOf(t, running)
	check(t, running.Signal(unix.SIGCONT))
	cancel()
	waitForJob(t, running)
	pollUntil(t, "the control to be gone", func() bool { return unix.Kill(control.outside, 0) != nil })

	var out strings.Builder
	exit := waitForJob(t, r.start(t.Context(), shell("echo $$", &out)))
	if out.String() != fmt.Sprintln(waiting.inside) || exit.Orphans {
		t.Errorf("process %d was waiting, and the job printed %q: %+v", waiting.inside, &out, exit)
	}
}

func TestWaitingProcessHasTheMountsAndLimitsOfTheCall(t *testing.T) {
	r := spareRig(t)
	check(t, os.WriteFile(r.work+"/secret", []byte("canary\n"), 0o644))
	read := "echo $$; cat " + r.work + "/secret"
	if got := r.beside("%s", read); !strings.Contains(got, "canary") {
		t.Fatalf("the control printed %q", got)
	}
	waiting := r.waitingProcess()
	check(t, r.Restrict([]Restriction{{Path: r.work + "/secret", Masked: true}}))
	got := output(t, r.Sandbox, read)
	if !strings.HasPrefix(got, fmt.Sprintln(waiting.inside)) || strings.Contains(got, "canary") {
		t.Errorf("after a mask: %q", got)
	}

	r.waitingProcess()
	granted := r.grantDirectory()
	if got := output(t, r.Sandbox, "touch "+granted+"/new && echo written"); got != "written\n" {
		t.Errorf("after a mount: %q", got)
	}

	r.waitingProcess()
	for pids, isHit := range map[int64]bool{1: true, 0: false} {
		c := shell("/bin/true; /bin/true", io.Discard)
		c.Limits.Pids = pids
		if exit := waitForJob(t, r.start(t.Context(), c)); slices.Contains(exit.LimitsHit, LimitPids) != isHit {
			t.Errorf("with a limit of %d: %+v", pids, exit)
		}
	}
}

// grantDirectory mounts a new writable directory, which the Landlock rules so far do not cover.
func (r *jobRig) grantDirectory() string {
	r.t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "cordon-test-")
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, os.RemoveAll(dir)) })
	check(r.t, r.Mount(Mount{Path: dir, Writable: true, AsOwner: true}))
	return dir
}

// The OOM killer would end pid 1 along with a process that shared its memory.
func TestTinyMemoryLimitSparesTheSandbox(t *testing.T) {
	r := spareRig(t)
	c := shell("true", io.Discard)
	c.Limits.Memory = 256 << 10
	for i := range 10 {
		c.Env = append(c.Env, fmt.Sprintf("V%d=%s", i, strings.Repeat("x", 100_000)))
	}
	r.PreallocCgroup(c.Limits)
	if job, err := r.Start(t.Context(), c); err == nil {
		if exit := waitForJob(t, job); exit.Code == 0 {
			t.Errorf("the limit did not hold: %+v", exit)
		}
	}
	if got := output(t, r.Sandbox, "echo alive"); got != "alive\n" {
		t.Errorf("the next job printed %q", got)
	}
}
