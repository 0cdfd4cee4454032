package test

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
)

// startProcess returns the pid of a process that ends with the test.
func startProcess(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return strconv.Itoa(cmd.Process.Pid)
}

func TestContainEveryLayerIsOn(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		kinds := []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}
		script := "cd /proc/self/ns; readlink " + strings.Join(kinds, " ") + "; cat /proc/self/status; id -u; env"
		f.env = append(f.env, "DEPLOY_TOKEN=hunter2")
		result, outside := f.result("-c", script), f.finish(f.plain("bash", "-c", script)).want(t, 0, "hunter2")

		for _, namespace := range strings.Fields(outside.stdout)[:len(kinds)] {
			kind, _, _ := strings.Cut(namespace, "[")
			if strings.Contains(result.Stdout, namespace) || !strings.Contains(result.Stdout, kind+"[") {
				t.Errorf("the sandbox shares the namespace %s", namespace)
			}
		}
		const none = ":\t0000000000000000\n"
		outcome{stdout: result.Stdout}.want(t, 0, "CapInh"+none, "CapPrm"+none, "CapEff"+none, "CapBnd"+none, "CapAmb"+none,
			"NoNewPrivs:\t1\n", "Seccomp:\t2\n", "\n"+strconv.Itoa(f.uid)+"\n")
		if strings.Contains(result.Stdout, "hunter2") || strings.Contains(result.Stdout, "CORDON") {
			t.Errorf("the environment is not clean:\n%s", result.Stdout)
		}

		if !slices.Equal(result.Isolation.Namespaces, kinds) || !result.Isolation.Seccomp {
			t.Errorf("the result says %+v", result.Isolation)
		}
		// The other tests go by what the host gives, so CI must see that it gives something.
		need(t, result.Isolation.LandlockABI > 0, "Landlock")
		need(t, f.hasCgroups() || f.name == "user", "cgroups")
		if f.delegated != "" && result.Isolation.Cgroup != "v2" {
			t.Errorf("a delegated subtree gave %q", result.Isolation.Cgroup)
		}
	})
}

func TestContainHostProcesses(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		pid := startProcess(t, f.plain("sleep", "600"))
		f.try([]attempt{
			{"see " + pid, "ESRCH", "ok"},
			{"read /proc/" + pid + "/cmdline", "ENOENT", "ok"},
			{"read /sys/fs/cgroup", "ENOENT", "ok"},
		})
	})
}

func TestContainTheInit(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// What fails on the init works on the job's own child, as a debugger needs.
		f.try([]attempt{
			{"trace init", "EPERM", untried},
			{"trace child", "ok", "ok"},
			{"memory init", "EACCES", untried},
			{"memory child", "ok", "ok"},
			{"descriptors init", "EACCES", untried},
			{"descriptors child", "ok", "ok"},
			{"limit init", "EPERM", untried},
			{"limit child", "EPERM", "ok"},
			{"limit self", "ok", "ok"},
			{"pidfd_getfd", "EPERM", "EBADF"},
		})

		c := f.serve()
		c.output("echo same > /tmp/mark; probe storm init")
		if got := c.output("cat /tmp/mark"); got != "same\n" {
			t.Errorf("after every signal was sent to the init: %q", got)
		}
	})
}

func TestContainSignalStormKillsAnOrdinaryInit(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	cmd := f.plain(filepath.Join(binDir, "probe"), "be-init")
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS
	if o := f.finish(cmd); o.status == 0 || o.stdout != "" {
		t.Errorf("the control survived, so the storm proves nothing: %+v", o)
	}
}

func TestContainDebuggersWork(t *testing.T) {
	_, err := exec.LookPath("strace")
	need(t, err == nil, "strace")
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.cordon("run", "--", "strace", "-f", "-e", "trace=write", "sh", "-c", "/bin/echo traced").want(t, 0, `write(1, "traced\n", 7`)
	})
}

func TestContainSessionsFromEachOther(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		wait := c.start(ctx, arguments{Command: "echo > /tmp/mine; echo > /dev/shm/mine; exec probe listen tcp 127.0.0.1:8123 ready"})
		eventually(t, "the listener", func() bool { return f.exists("ws/ready") })

		const look = "probe read /tmp/mine , read /dev/shm/mine , connect tcp 127.0.0.1:8123; cat /proc/[0-9]*/comm | grep -c probe"
		for who, view := range map[string]struct{ got, want string }{
			"the same session": {c.bash(look).Stdout, "ok\nok\nok\n1\n"},
			"another session":  {c.run("run_bash", arguments{Command: look, SessionID: "other"}).Stdout, "ENOENT\nENOENT\nECONNREFUSED\n0\n"},
			"another cordon":   {f.cordon("run", "--ro", binDir, "-c", look).stdout, "ENOENT\nENOENT\nECONNREFUSED\n0\n"},
		} {
			if view.got != view.want {
				t.Errorf("%s sees %q, want %q", who, view.got, view.want)
			}
		}
		cancel()
		wait()

		// The private home goes with the workspace, and is not the real one.
		c.output("echo kept > ~/cache")
		f.cordon("run", "-c", "cat ~/cache").want(t, 0, "kept")
		f.cordon("run", "--workspace", f.mkdir("other"), "-c", "cat ~/cache").want(t, 1, "No such file")
		if _, err := os.Stat(f.path("home/cache")); err == nil {
			t.Error("a command wrote to the real home")
		}
	})
}

// Landlock keeps a job from the init as well, and would hide the loss of this layer. So this
// looks from outside any job, as a process with a job's uid and as few capabilities.
func TestContainTheInitWithoutLandlock(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	h := f.hold("")
	init, _ := f.find("cordon-resident-init")
	job, _ := f.find("stubborn")
	memory := func(p process) string { return "/proc/" + strconv.Itoa(p.pid) + "/mem" }
	cmd := f.plain("nsenter", "--user", "--target", strconv.Itoa(init.pid), "setpriv", "--bounding-set=-all", "--inh-caps=-all",
		"probe", "read", memory(init), ",", "read", memory(job))
	cmd.Dir = "/"
	f.finish(cmd).want(t, 0, "EACCES\nok\n")
	h.input.Close()
	h.outcome().want(t, 0)
}
