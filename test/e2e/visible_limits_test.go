package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestLimitsAreSeenByRuntimes(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if !f.HasCgroups() {
			// Such a caller's commands have no limits to see.
			f.Try([]harness.Attempt{{"read /sys/fs/cgroup", "ENOENT", "ok"}})
			return
		}
		// Go uses at least two threads, so on a small machine only the file that its runtime keeps open shows that it
		// has found the quota. The top of the hierarchy is where scripts look, as they would in a container.
		const script = `nproc
			java -Xint -XX:+UseSerialGC -XshowSettings:system -version 2>&1 | grep -E 'CPU Count|Memory Limit'
			node -p '"node " + (v8.getHeapStatistics().heap_size_limit < 400e6 ? "fits" : "is too large")'
			probe listen tcp 127.0.0.1:0 /tmp/ready & until [ -e /tmp/ready ]; do sleep 0.02; done
			for fd in /proc/$!/fd/*; do case $(readlink $fd) in *quota_us|*cpu.max) echo go $(cat $fd);; esac; done
			kill $!; cd /sys/fs/cgroup && echo top $(cat memory.max cpu.max memory/memory.limit_in_bytes cpu/*quota_us)`
		// Under this umask, root's commands could not enter a cgroup that was made in the usual way.
		cmd := f.Command("run", "--ro", harness.BinDir, "--memory", "256M", "--cpus", "1", "-c", script)
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077; exec "$@"`, "sh"}, cmd.Args...)
		seen := f.Finish(cmd).Want(t, 0,
			"Effective CPU Count: 1\n", "Memory Limit: 256.00M\n", "node fits\n", "go 100000", "top 268435456 100000")
		if !strings.HasPrefix(seen.Stdout, "1\n") {
			t.Errorf("nproc does not print 1:\n%s", seen.Stdout)
		}

		f.Configure("limits: {hidden: true}")
		f.Cordon("run", "--memory", "256M", "--cpus", "1", "-c", "echo nproc $(nproc); ls /sys/fs/cgroup").
			Want(t, 2, "nproc "+strconv.Itoa(runtime.NumCPU())+"\n", "No such file")
	})
}

// hostCgroups returns the host's directories of the cgroups of the cordon with this name.
func hostCgroups(f *harness.Fixture, name string) (dirs []string) {
	for _, trace := range f.Traces(name) {
		if strings.HasPrefix(trace, "/sys/fs/cgroup/") {
			dirs = append(dirs, trace)
		}
	}
	return dirs
}

func TestLimitsCannotBeChangedFromInside(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if refusesLimit(t, f, "--memory", "77M") {
			return
		}
		// Each file is only opened, so a failure of this test changes no limit.
		const script = `cd /sys/fs/cgroup
			find . -type f | while read -r file; do { true >> "$file"; } 2>/dev/null && echo opened $file; done
			for dir in $(find . -name 'job-*'); do probe chmod 755 $dir; mkdir $dir/new 2>/dev/null && echo made; done |
				sort -u`
		h := f.Hold("", "--memory", "77M", "--cpus", "1")
		inside := f.Result("--ro", harness.BinDir, "--memory", "64M", "--cpus", "1", "-c", script)
		if inside.Stdout != "EROFS\n" {
			t.Errorf("want only EROFS, got %+v", inside)
		}
		// clone3 can start a child in any cgroup whose files the caller owns, even through a read-only mount.
		f.Try([]harness.Attempt{{"clone3", "ENOSYS", "EINVAL"}})

		var controls []harness.Attempt
		for _, dir := range hostCgroups(f, h.Name) {
			if file := filepath.Join(dir, "sandbox-1/job-1/cgroup.procs"); fileExists(file) {
				controls = append(controls, harness.Attempt{Operation: "write " + file, Outside: "ok"})
			}
		}
		if len(controls) == 0 {
			t.Error("the control found no cgroup")
		}
		f.Control(controls)
		h.Input.Close()
		h.Outcome().Want(t, 0)
	})
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestLimitsOfOtherSessionsCannotBeSeen(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		if refusesLimit(t, f, "--pids", "77") {
			return
		}
		c := f.Serve("--pids", "77")
		// Each cgroup has an inode of its own, whatever its name is inside.
		cgroupsOf := func(session string) []string {
			const script = `find /sys/fs/cgroup/ -name cgroup.procs -printf '%D:%i\n'`
			result := c.Run("run_bash", harness.Arguments{Command: script, SessionID: session})
			return strings.Fields(harness.OutcomeOf(t, result).Want(t, 0).Stdout)
		}
		overlap := func(a, b []string) bool {
			return slices.ContainsFunc(a, func(file string) bool { return slices.Contains(b, file) })
		}
		first, second, firstAgain := cgroupsOf("first"), cgroupsOf("second"), cgroupsOf("first")
		if overlap(first, second) || overlap(firstAgain, second) {
			t.Errorf("one session sees %q, and the other %q", firstAgain, second)
		}
		if !overlap(first, firstAgain) {
			t.Errorf("the control: a session saw %q, and then %q", first, firstAgain)
		}
	})
}
