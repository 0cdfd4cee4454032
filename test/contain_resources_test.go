package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// withNeighbour runs test beside another job of the same session, and checks that both it and the session live on.
func withNeighbour(t *testing.T, f *fixture, c *client, test func()) {
	t.Helper()
	wait := c.start(context.Background(), arguments{Command: "mkfifo /tmp/go; echo > ready; read -r word < /tmp/go; echo $word"})
	eventually(t, "the neighbour", func() bool { return f.exists("ws/ready") })
	test()
	c.output("echo unharmed > /tmp/go")
	// Under a CPU limit the neighbour has one of its own, which may slow it.
	if result := wait(); result == nil || result.Stdout != "unharmed\n" || result.LimitHit != "" && result.LimitHit != "cpu" {
		t.Errorf("the neighbour ended with %+v", result)
	}
}

func wantLimit(t *testing.T, result supervisor.Result, limit, stdout, hint string) {
	t.Helper()
	if result.LimitHit != limit || result.Stdout != stdout || !strings.Contains(strings.Join(result.Hints, " "), hint) {
		t.Errorf("want limit %q, output %q and a hint with %q; got %+v (%v)", limit, stdout, hint, result, result.Error)
	}
}

// refusesLimit checks what a caller without cgroups gets for naming a limit, and reports whether this is one.
func refusesLimit(t *testing.T, f *fixture, flags ...string) bool {
	t.Helper()
	if f.hasCgroups() {
		return false
	}
	f.cordon(append(append([]string{"run"}, flags...), "--", "touch", "ran")...).want(t, 103, "limits cannot be enforced", "run cordon")
	if f.exists("ws/ran") {
		t.Error("the command ran without its limit")
	}
	return true
}

func TestLimitMemory(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		if refusesLimit(t, f, "--memory", "48M") {
			return
		}
		// The VM lane has swap, into which this would fit.
		const script = "probe allocate 96; echo status $?"
		c := f.serve("--memory", "48M")
		withNeighbour(t, f, c, func() {
			result := c.bash(script)
			wantLimit(t, result, "memory", "status 137\n", "48M (--memory")
			if peak := result.Usage.PeakMemoryBytes; peak < 40<<20 || peak > 50<<20 {
				t.Errorf("the peak under a limit of 48M was %d", peak)
			}
		})
		control := f.result("--ro", binDir, "--memory", "256M", "-c", script)
		wantLimit(t, control, "", "ok\nstatus 0\n", "")
		if control.Usage.PeakMemoryBytes < 96<<20 {
			t.Errorf("the peak after allocating 96M was %d", control.Usage.PeakMemoryBytes)
		}
	})
}

func TestLimitPids(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		if refusesLimit(t, f, "--pids", "16") {
			return
		}
		// Perl has no threads of its own that could be the ones to meet the limit.
		const script = `perl -e 'for (1..40) { my $p = fork; defined $p or print "refused\n" and last; $p or sleep 100, exit; push @p, $p } kill 9, @p; 1 while wait > 0'`
		f.write("ws/fork.sh", script)
		c := f.serve("--pids", "16")
		withNeighbour(t, f, c, func() { wantLimit(t, c.bash("sh fork.sh"), "pids", "refused\n", "16 (--pids") })
		wantLimit(t, f.result("--pids", "64", "--", "sh", "fork.sh"), "", "", "")
	})
}

func TestLimitCPU(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		if refusesLimit(t, f, "--cpus", "0.2") {
			return
		}
		c := f.serve("--cpus", "0.2")
		withNeighbour(t, f, c, func() {
			result := c.bash("probe spin 300")
			wantLimit(t, result, "cpu", "ok\n", "")
			// A busy machine only makes this ratio smaller.
			if cpu := result.Usage.CPUMS; cpu < 290 || float64(cpu) > 0.2*float64(result.DurationMS)+60 {
				t.Errorf("%d ms of CPU time in %d ms", cpu, result.DurationMS)
			}
		})
		wantLimit(t, f.result("--ro", binDir, "--", "probe", "spin", "300"), "", "ok\n", "")
	})
}

func TestLimitTmp(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		wantLimit(t, f.result("--ro", binDir, "--", "probe", "fill", "8", "/tmp/big"), "", "ok\n", "")

		f.configure("limits: {tmp_size: 4M}")
		c := f.serve()
		withNeighbour(t, f, c, func() {
			for _, dir := range []string{"/tmp", "/dev/shm"} {
				wantLimit(t, c.bash("probe fill 8 "+dir+"/big"), "tmp", "ENOSPC\n", "4M (limits.tmp_size")
			}
			// A command that fails by itself is not told that the sandbox did it.
			wantLimit(t, c.bash("false"), "", "", "")
		})
	})
}

func TestLimitOutput(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		withNeighbour(t, f, c, func() {
			const flood = 128 << 20
			result := c.bash(fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", flood))
			if result.LimitHit != "output" || !result.Truncated || result.StdoutBytes != int64(flood+len("first\nlast\n")) ||
				len(result.Stdout) > 33<<10 || !strings.HasPrefix(result.Stdout, "first\n") || !strings.HasSuffix(result.Stdout, "last\n") {
				t.Errorf("limit %q, %d bytes of %d", result.LimitHit, len(result.Stdout), result.StdoutBytes)
			}
			wantLimit(t, c.bash("echo short"), "", "short\n", "")
		})

		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.Process.Pid))
		check(t, err)
		var peakKiB int
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(rest, &peakKiB); err != nil || peakKiB > 64<<10 {
			t.Errorf("the server's memory peaked at %d KiB (%v)", peakKiB, err)
		}
	})
}

func TestLimitMissingIsReported(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		result := f.serve().bash("true")
		said := strings.Contains(strings.Join(result.Hints, " "), "limits are not enforced")
		if said == f.hasCgroups() || (result.Isolation == nil) != f.isolation().Complete() {
			t.Errorf("with %+v the result was %+v", f.isolation(), result)
		}
		if !refusesLimit(t, f, "--profile", "ci") {
			f.cordon("run", "--profile", "ci", "--", "true").want(t, 0)
		}
	})
}

func TestLimitWhatJobsLeaveBehind(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	need(t, f.hasCgroups(), "cgroups")
	// Each call stays under its limit, and leaves 24M of shared memory: 240M in all, against a bound of 152M.
	f.configure("limits: {memory: 40M, tmp_size: 4M}")
	c := f.serve()
	for calls := 1; calls <= 10; calls++ {
		if result := c.bash("probe share 24"); result.Stdout != "ok\n" {
			if calls < 4 {
				t.Errorf("call %d was already refused: %+v", calls, result)
			}
			return
		}
	}
	t.Error("the session grew without bound")
}

func TestLimitIsNotBlamedForTheKill(t *testing.T) {
	t.Parallel()
	c := newFixture(t, self()).serve()
	result := c.run("run_bash", arguments{Command: `trap "" TERM; for ((i = 0; i < 100000; i++)); do (:); done`, Timeout: 0.1})
	if result.LimitHit != "timeout" {
		t.Errorf("%+v", result)
	}
}
