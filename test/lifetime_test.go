package test

import (
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// stubborn starts a child that leaves the session, the process group and its
// parent, and ignores SIGTERM. It is the one that a partial kill misses.
const stubborn = `(setsid bash -c 'trap "" TERM HUP; echo > ready; exec -a stubborn sleep 300' >&- 2>&- &)
until [ -e ready ]; do sleep 0.05; done; echo partial; `

var scratchName = regexp.MustCompile(`cordon-[0-9a-f]{16}`)

// A process is one that this fixture's cordon started.
type process struct {
	pid             int
	cmdline, mounts string
}

// processes finds those in a mount namespace that has the workspace, or in the middle of making one.
func (f *fixture) processes() []process {
	var found []process
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		mounts, _ := os.ReadFile(dir + "/mountinfo")
		cmdline, _ := os.ReadFile(dir + "/cmdline")
		if strings.Contains(string(mounts), " "+f.workspace+" ") || strings.HasPrefix(string(cmdline), f.dir) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			found = append(found, process{pid, string(cmdline), string(mounts)})
		}
	}
	return found
}

func (f *fixture) find(name string) (process, bool) {
	all := f.processes()
	if i := slices.IndexFunc(all, func(p process) bool {
		return strings.Contains(p.cmdline, name+"\x00") && !strings.Contains(p.cmdline, "-c\x00")
	}); i >= 0 {
		return all[i], true
	}
	return process{}, false
}

// awaitStubborn returns the name that the running cordon gives its scratch folder and cgroups.
func (f *fixture) awaitStubborn() string {
	f.t.Helper()
	var p process
	eventually(f.t, "the stubborn child", func() (ok bool) { p, ok = f.find("stubborn"); return ok })
	name := scratchName.FindString(p.mounts)
	// This is the control for every check that nothing is left.
	if traces := f.traces(name); name == "" || len(traces) == 0 || f.hasCgroups() && len(traces) < 2 {
		f.t.Fatalf("while it runs, cordon %q shows only as %q", name, traces)
	}
	return name
}

// traces lists the folders, cgroups and mounts on the host that bear name.
func (f *fixture) traces(name string) []string {
	var found []string
	for _, root := range []string{"/run/cordon", "/dev/shm/cordon", f.state + "/run", "/sys/fs/cgroup"} {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			if base := filepath.Base(path); strings.HasPrefix(base, name) && !strings.HasSuffix(base, ".scope") {
				found = append(found, path)
				return filepath.SkipDir
			}
			return nil
		})
	}
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), name) || strings.Contains(string(mounts), f.dir) {
		found = append(found, "a mount")
	}
	return found
}

func (f *fixture) wantNothingLeft(name string) {
	f.t.Helper()
	if left := f.processes(); len(left) > 0 {
		f.t.Errorf("%d processes are left, such as %q", len(left), left[0].cmdline)
	}
	if left := f.traces(name); len(left) > 0 {
		f.t.Errorf("left behind: %q", left)
	}
}

// A held command has started the stubborn child, and waits for its standard input to close.
type held struct {
	*exec.Cmd
	input  io.Closer
	output strings.Builder
	name   string
}

func (f *fixture) hold(prelude string, flags ...string) *held {
	f.t.Helper()
	h := &held{Cmd: f.command(append(append([]string{"run"}, flags...), "-c", prelude+stubborn+"echo > holding; read -r _; true")...)}
	var err error
	h.input, err = h.StdinPipe()
	check(f.t, err)
	h.Stdout, h.Stderr = &h.output, &h.output
	check(f.t, h.Start())
	h.name = f.awaitStubborn()
	eventually(f.t, "the command", func() bool { return f.exists("ws/holding") })
	return h
}

func (h *held) outcome() outcome {
	_ = h.Wait()
	return outcome{stdout: h.output.String(), status: h.ProcessState.ExitCode()}
}

func TestLifetimeAfterExit(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		h := f.hold("")
		h.input.Close()
		h.outcome().want(t, 0, "partial\n", "have been ended")
		f.wantNothingLeft(h.name)
	})
}

func TestLifetimeAfterSIGTERM(t *testing.T) {
	for name, test := range map[string]struct {
		prelude string
		status  int
	}{"obeyed": {"", 143}, "ignored": {`trap "" TERM; `, 137}} {
		t.Run(name, func(t *testing.T) {
			forEachCaller(t, func(t *testing.T, f *fixture) {
				h := f.hold(test.prelude)
				check(t, h.Process.Signal(syscall.SIGTERM))
				h.outcome().want(t, test.status, "partial\n")
				f.wantNothingLeft(h.name)
				f.cordon("audit", "verify").want(t, 0, "ok: 2 records")
			})
		})
	}
}

func TestLifetimeAfterSIGKILL(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// A live cordon with the same state, and a folder that is not cordon's, lie where the sweep looks.
		other := newFixture(t, f.caller)
		other.state, other.env = f.state, append(other.env, "CORDON_STATE_DIR="+f.state)
		live := other.hold("")
		decoy := filepath.Join(filepath.Dir(other.traces(live.name)[0]), filepath.Base(f.dir))
		check(t, os.Mkdir(decoy, 0o755))

		h := f.hold("")
		check(t, h.Process.Kill())
		h.outcome()
		eventually(t, "the end of every process", func() bool { return len(f.processes()) == 0 })
		eventually(t, "a sweep", func() bool {
			f.cordon("run", "--", "true").want(t, 0)
			return len(f.traces(h.name)) == 0
		})

		if err := os.Remove(decoy); err != nil {
			t.Errorf("the sweep took a folder that was not cordon's: %v", err)
		}
		other.awaitStubborn()
		live.input.Close()
		live.outcome().want(t, 0, "partial\n")
		f.cordon("audit", "verify").want(t, 0)
	})
}

func TestLifetimeAfterSIGKILLWhileStarting(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		launch := time.Duration(f.result("--", "true").DurationMS) * time.Millisecond
		random := rand.New(rand.NewPCG(1, 2))
		var names []string
		for range 6 {
			cmd := f.command("run", "--", "sleep", "300")
			cmd.Args[0] = f.dir // libcontainer's stages take this name
			check(t, cmd.Start())
			time.Sleep(time.Duration(random.Float64() * 1.2 * float64(launch)))
			// It holds its scratch folder open, if it has got that far.
			check(t, cmd.Process.Signal(syscall.SIGSTOP))
			open, _ := filepath.Glob("/proc/" + strconv.Itoa(cmd.Process.Pid) + "/fd/*")
			for _, fd := range open {
				if target, _ := os.Readlink(fd); scratchName.MatchString(filepath.Base(target)) {
					names = append(names, filepath.Base(target))
				}
			}
			check(t, cmd.Process.Kill())
			_ = cmd.Wait()
			eventually(t, "the end of every process", func() bool { return len(f.processes()) == 0 })
		}
		eventually(t, "a sweep", func() bool {
			f.cordon("run", "--", "true").want(t, 0)
			// One may be a live neighbour's that it was trying to sweep, and that ends too.
			return !slices.ContainsFunc(names, func(name string) bool { return len(f.traces(name)) > 0 })
		})
	})
}

func TestLifetimeAfterTimeout(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.withoutSpares().serve()
		withNeighbour(t, f, c, func() {
			check(t, os.Remove(f.path("ws/ready")))
			// The timeout has to leave time for the child to start, however slow the machine is.
			trial := c.bash(stubborn)
			c.raw("job_kill", `{"job_id":%q}`, trial.JobID).want(t, 0)
			startUp := trial.DurationMS
			check(t, os.Remove(f.path("ws/ready")))
			result := c.run("run_bash", arguments{Command: `trap 'echo got TERM' TERM; ` + stubborn + "while :; do sleep 300; done", Timeout: 1 + 2*float64(startUp)/1000})
			if result.Status != supervisor.StatusTimeout || !result.TimedOut || result.ExitCode != -1 || result.LimitHit != "timeout" ||
				!strings.HasPrefix(result.Stdout, "partial\ngot TERM\n") {
				t.Errorf("%+v", result)
			}
			eventually(t, "the end of the stubborn child", func() bool { _, alive := f.find("stubborn"); return !alive })
		})
		f.cordon("run", "--timeout", "200ms", "--", "sleep", "300").want(t, 124, "timeout of 200ms")
	})
}

func TestLifetimeAfterCancel(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.withoutSpares().serve()
		ctx, cancel := context.WithCancel(context.Background())
		wait := c.start(ctx, arguments{Command: "echo same > /tmp/mark; " + stubborn + "sleep 300"})
		name := f.awaitStubborn()
		cancel()
		wait()
		eventually(t, "the init to be alone", func() bool { return len(f.processes()) == 1 })
		if got := c.output("cat /tmp/mark; rm ready"); got != "same\n" {
			t.Errorf("the session did not live on: %q", got)
		}

		// A server that is told to stop ends its jobs and completes the log.
		wait = c.start(context.Background(), arguments{Command: stubborn + "sleep 300"})
		f.awaitStubborn()
		check(t, c.server.Process.Signal(syscall.SIGTERM))
		wait()
		check(t, c.Close())
		f.wantNothingLeft(name)
		f.cordon("audit", "verify").want(t, 0, "ok: 6 records")
	})
}

func TestLifetimeWhenAJobKillsItsParent(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// The parent is the init or, without cgroups, the keeper, which a job can kill.
		c := f.withoutSpares().serve()
		if job := c.bash("echo same > /tmp/mark; " + stubborn + "exec probe kill-parent").JobID; job != "" {
			c.raw("job_kill", `{"job_id":%q}`, job).want(t, 0)
		}
		eventually(t, "the init to be alone", func() bool { return len(f.processes()) == 1 })
		if got := c.output("cat /tmp/mark"); got != "same\n" {
			t.Errorf("the session did not live on: %q", got)
		}
	})
}

func TestLifetimeWhenTheInitDies(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.withoutSpares().serve()
		c.output("true")
		init, ok := f.find("cordon-resident-init")
		if !ok {
			t.Fatal("no init")
		}
		wait := c.start(context.Background(), arguments{Command: stubborn + "sleep 300"})
		f.awaitStubborn()
		check(t, syscall.Kill(init.pid, syscall.SIGKILL))
		if result := wait(); result == nil || result.Error == nil || result.Error.Code != 103 || !strings.Contains(result.Error.Message, "its init ended") {
			t.Errorf("%+v", result)
		}
		if got := c.output("echo rebuilt"); got != "rebuilt\n" {
			t.Errorf("the next call gave %q", got)
		}
	})
}

func TestRunSuspendsTheJobWithItself(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		h := f.hold("")
		child, _ := f.find("stubborn")
		isStopped := func(pid int) bool {
			stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
			return strings.Contains(string(stat), ") T ")
		}
		check(t, h.Process.Signal(syscall.SIGTSTP))
		eventually(t, "both to stop", func() bool { return isStopped(child.pid) && isStopped(h.Process.Pid) })
		check(t, h.Process.Signal(syscall.SIGCONT))
		eventually(t, "the job to go on", func() bool { return !isStopped(child.pid) })
		h.input.Close()
		h.outcome().want(t, 0)
	})
}
