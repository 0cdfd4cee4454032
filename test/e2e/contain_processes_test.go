package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestContainEveryLayerIsOn(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		kinds := []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}
		script := "cd /proc/self/ns; readlink " + strings.Join(kinds, " ") + "; cat /proc/self/status; id -u; env"
		f.Env = append(f.Env, "DEPLOY_TOKEN=hunter2")
		result, outside := f.Result("-c", script), f.Finish(f.Unconfined("bash", "-c", script)).Want(t, 0, "hunter2")

		for _, namespace := range strings.Fields(outside.Stdout)[:len(kinds)] {
			kind, _, _ := strings.Cut(namespace, "[")
			if strings.Contains(result.Stdout, namespace) || !strings.Contains(result.Stdout, kind+"[") {
				t.Errorf("the sandbox shares the namespace %s", namespace)
			}
		}
		const none = ":\t0000000000000000\n"
		harness.Outcome{Stdout: result.Stdout}.Want(t, 0, "CapInh"+none, "CapPrm"+none, "CapEff"+none, "CapBnd"+none,
			"CapAmb"+none,
			"NoNewPrivs:\t1\n", "Seccomp:\t2\n", "\n"+strconv.Itoa(f.UID)+"\n")
		if strings.Contains(result.Stdout, "hunter2") || strings.Contains(result.Stdout, "CORDON") {
			t.Errorf("the environment is not clean:\n%s", result.Stdout)
		}

		if !slices.Equal(result.Isolation.Namespaces, kinds) || !result.Isolation.Seccomp {
			t.Errorf("the result says %+v", result.Isolation)
		}
		// The other tests adapt to the layers that the host has, so CI must check that it has them.
		harness.Need(t, result.Isolation.LandlockABI > 0, "Landlock")
		harness.Need(t, f.HasCgroups() || f.Name == "user", "cgroups")
		if f.Delegated != "" && result.Isolation.Cgroup != "v2" {
			t.Errorf("a delegated subtree gave %q", result.Isolation.Cgroup)
		}
	})
}

func TestContainHostProcesses(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		pid := startProcess(t, f.Unconfined("sleep", "600"))
		f.Try([]harness.Attempt{
			{"see " + pid, "ESRCH", "ok"},
			{"read /proc/" + pid + "/cmdline", "ENOENT", "ok"},
		})
	})
}

func TestContainPid1(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Each operation that fails on pid 1 works on the job's own child, as a debugger requires.
		f.Try([]harness.Attempt{
			{"trace init", "EPERM", harness.Untried},
			{"trace child", "ok", "ok"},
			{"memory init", "EACCES", harness.Untried},
			{"memory child", "ok", "ok"},
			{"descriptors init", "EACCES", harness.Untried},
			{"descriptors child", "ok", "ok"},
			{"limit init", "EPERM", harness.Untried},
			{"limit child", "ok", "ok"},
			{"limit self", "ok", "ok"},
			{"pidfd_getfd", "EPERM", "EBADF"},
		})

		c := f.Serve()
		// If pid 1 died, a call would fail, or run in a new sandbox whose /tmp is empty.
		c.Output("echo same > /tmp/mark")
		for range 5 {
			c.Output("probe storm init")
			if got := c.Output("cat /tmp/mark"); got != "same\n" {
				t.Errorf("after every signal was sent to pid 1: %q", got)
			}
		}
	})
}

func TestContainSignalStormKillsAnUnprotectedPid1(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	cmd := f.Unconfined(filepath.Join(harness.BinDir, "probe"), "be-init")
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS
	if o := f.Finish(cmd); o.Status == 0 || o.Stdout != "" {
		t.Errorf("the control survived, so the storm proves nothing: %+v", o)
	}
}

func TestContainDebuggersWork(t *testing.T) {
	_, err := exec.LookPath("strace")
	harness.Need(t, err == nil, "strace")
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Cordon("run", "--", "strace", "-f", "-e", "trace=write", "sh", "-c", "/bin/echo traced").
			Want(t, 0, `write(1, "traced\n", 7`)
	})
}

func TestContainSessionsFromEachOther(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		wait := c.Start(ctx, harness.Arguments{
			Command: "echo > /tmp/mine; echo > /dev/shm/mine; exec probe listen tcp 127.0.0.1:8123 ready",
		})
		harness.Eventually(t, "the listener", func() bool { return f.Exists("ws/ready") })

		const look = "probe read /tmp/mine , read /dev/shm/mine , connect tcp 127.0.0.1:8123; " +
			"cat /proc/[0-9]*/comm | grep -c probe"
		for who, view := range map[string]struct{ got, want string }{
			"the same session": {c.Bash(look).Stdout, "ok\nok\nok\n1\n"},
			"another session": {c.Run("run_bash", harness.Arguments{Command: look, SessionID: "other"}).Stdout,
				"ENOENT\nENOENT\nECONNREFUSED\n0\n"},
			"another cordon": {f.Cordon("run", "--ro", harness.BinDir, "-c", look).Stdout,
				"ENOENT\nENOENT\nECONNREFUSED\n0\n"},
		} {
			if view.got != view.want {
				t.Errorf("%s sees %q, want %q", who, view.got, view.want)
			}
		}
		cancel()
		wait()

		// The private home lasts as long as the workspace's state, and is not the real home.
		c.Output("echo kept > ~/cache")
		f.Cordon("run", "-c", "cat ~/cache").Want(t, 0, "kept")
		f.Cordon("run", "--workspace", f.Mkdir("other"), "-c", "cat ~/cache").Want(t, 1, "No such file")
		if _, err := os.Stat(f.Path("home/cache")); err == nil {
			t.Error("a command wrote to the real home")
		}
	})
}

// Landlock also keeps a job away from pid 1, so a test inside a job would not notice if the other protections were
// lost. This test therefore looks from outside any job, as a process with a job's uid and no capabilities.
func TestContainPid1WithoutLandlock(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	h := f.Hold("")
	pid1, _ := f.FindPid1()
	job, _ := f.FindProcess("stubborn")
	memory := func(p harness.Process) string { return "/proc/" + strconv.Itoa(p.PID) + "/mem" }
	cmd := f.Unconfined("nsenter", "--user", "--target", strconv.Itoa(pid1.PID), "setpriv",
		"--bounding-set=-all", "--inh-caps=-all",
		"probe", "read", memory(pid1), ",", "read", memory(job))
	cmd.Dir = "/"
	f.Finish(cmd).Want(t, 0, "EACCES\nok\n")
	h.Input.Close()
	h.Outcome().Want(t, 0)
}
