package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestLimitMemory(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if refusesLimit(t, f, "--memory", "48M") {
			return
		}
		// The VM lane has enough swap for this allocation, so the test also shows that a job cannot swap.
		const script = "probe allocate 96; echo status $?"
		c := f.Serve("--memory", "48M")
		withNeighbour(t, f, c, func() {
			result := c.Bash(script)
			wantLimit(t, result, "memory", "status 137\n", "48M (--memory")
			if peak := result.Usage.PeakMemoryBytes; peak < 40<<20 || peak > 50<<20 {
				t.Errorf("the peak under a limit of 48M was %d", peak)
			}
		})
		control := f.Result("--ro", harness.BinDir, "--memory", "256M", "-c", script)
		wantLimit(t, control, "", "ok\nstatus 0\n", "")
		if control.Usage.PeakMemoryBytes < 96<<20 {
			t.Errorf("the peak after allocating 96M was %d", control.Usage.PeakMemoryBytes)
		}
	})
}

func TestLimitPids(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if refusesLimit(t, f, "--pids", "16") {
			return
		}
		// Perl starts no threads, so it is always a fork that meets the limit.
		const script = `perl -e 'for (1..40) { my $p = fork; defined $p or print "refused\n" and last; ` +
			`$p or sleep 100, exit; push @p, $p } kill 9, @p; 1 while wait > 0'`
		f.Write("ws/fork.sh", script)
		c := f.Serve("--pids", "16")
		withNeighbour(t, f, c, func() { wantLimit(t, c.Bash("sh fork.sh"), "pids", "refused\n", "16 (--pids") })
		wantLimit(t, f.Result("--pids", "64", "--", "sh", "fork.sh"), "", "", "")
	})
}

func TestLimitCPU(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if refusesLimit(t, f, "--cpus", "0.2") {
			return
		}
		c := f.Serve("--cpus", "0.2")
		withNeighbour(t, f, c, func() {
			result := c.Bash("probe spin 300")
			wantLimit(t, result, "cpu", "ok\n", "")
			// A busy machine only makes this ratio smaller.
			if cpu := result.Usage.CPUMS; cpu < 290 || float64(cpu) > 0.2*float64(result.DurationMS)+60 {
				t.Errorf("%d ms of CPU time in %d ms", cpu, result.DurationMS)
			}
		})
		wantLimit(t, f.Result("--ro", harness.BinDir, "--", "probe", "spin", "300"), "", "ok\n", "")
	})
}

func TestLimitTmp(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		wantLimit(t, f.Result("--ro", harness.BinDir, "--", "probe", "fill", "8", "/tmp/big"), "", "ok\n", "")

		f.Configure("limits: {tmp_size: 4M}")
		c := f.Serve()
		withNeighbour(t, f, c, func() {
			for _, dir := range []string{"/tmp", "/dev/shm"} {
				wantLimit(t, c.Bash("probe fill 8 "+dir+"/big"), "tmp", "ENOSPC\n", "4M (limits.tmp_size")
			}
			// A command that fails by itself is not told that the sandbox did it.
			wantLimit(t, c.Bash("false"), "", "", "")
		})
	})
}

func TestLimitOutput(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		withNeighbour(t, f, c, func() {
			const flood = 128 << 20
			result := c.Bash(fmt.Sprintf("echo first; head -c %d /dev/zero; echo last", flood))
			if result.LimitHit != "output" || !result.Truncated ||
				result.StdoutBytes != int64(flood+len("first\nlast\n")) ||
				len(result.Stdout) > 33<<10 || !strings.HasPrefix(result.Stdout, "first\n") ||
				!strings.HasSuffix(result.Stdout, "last\n") {
				t.Errorf("limit %q, %d bytes of %d", result.LimitHit, len(result.Stdout), result.StdoutBytes)
			}
			wantLimit(t, c.Bash("echo short"), "", "short\n", "")
		})

		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Server.Process.Pid))
		harness.Check(t, err)
		var peakKiB int
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(rest, &peakKiB); err != nil || peakKiB > 64<<10 {
			t.Errorf("the server's memory peaked at %d KiB (%v)", peakKiB, err)
		}
	})
}

func TestLimitMissingIsReported(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		result := f.Serve().Bash("true")
		said := strings.Contains(strings.Join(result.Hints, " "), "limits are not enforced")
		if said == f.HasCgroups() || (result.Isolation == nil) != f.Isolation().Complete() {
			t.Errorf("with %+v the result was %+v", f.Isolation(), result)
		}
		if !refusesLimit(t, f, "--profile", "ci") {
			f.Cordon("run", "--profile", "ci", "--", "true").Want(t, 0)
		}
	})
}

func TestLimitWhatJobsLeaveBehind(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	harness.Need(t, f.HasCgroups(), "cgroups")
	// Each call stays under its limit, and leaves 24M of shared memory: 240M in all, against a bound of 152M.
	f.Configure("limits: {memory: 40M, tmp_size: 4M}")
	c := f.Serve()
	for calls := 1; calls <= 10; calls++ {
		if result := c.Bash("probe share 24"); result.Stdout != "ok\n" {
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
	c := harness.NewFixture(t, harness.Self()).Serve()
	result := c.Run("run_bash",
		harness.Arguments{Command: `trap "" TERM; for ((i = 0; i < 100000; i++)); do (:); done`, Timeout: 0.1})
	if result.LimitHit != "timeout" {
		t.Errorf("%+v", result)
	}
}
