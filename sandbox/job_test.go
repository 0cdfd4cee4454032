package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// hangTimeout is far above what any step of these tests takes, so that only a hang exceeds it.
// It is below killTimeout and the control socket's timeout, which would otherwise hide a hang by ending it.
const hangTimeout = 8 * time.Second

// A jobRig is a running sandbox whose one writable directory is work.
type jobRig struct {
	*Sandbox
	t    *testing.T
	work string
}

func newJobRig(t *testing.T, opts HostOptions) *jobRig {
	t.Helper()
	h, spec, dir := testHostWith(t, opts)
	s, err := h.Start(spec)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return &jobRig{Sandbox: s, t: t, work: dir + "/work"}
}

// withoutCgroups names a parent that no host has, so that jobs run under subreapers.
func withoutCgroups() HostOptions { return HostOptions{CgroupParent: "/cordon-test/missing"} }

// withAndWithoutCgroups runs test with whatever cgroups the host gives, and then with none.
func withAndWithoutCgroups(t *testing.T, test func(t *testing.T, r *jobRig)) {
	t.Run("default", func(t *testing.T) { test(t, newJobRig(t, HostOptions{})) })
	t.Run("no cgroup", func(t *testing.T) { test(t, newJobRig(t, withoutCgroups())) })
}

func (r *jobRig) start(ctx context.Context, c Command) *Job {
	r.t.Helper()
	job, err := r.Start(ctx, c)
	check(r.t, err)
	return job
}

func (r *jobRig) has(name string) bool {
	r.t.Helper()
	_, err := os.Stat(filepath.Join(r.work, name))
	if !errors.Is(err, fs.ErrNotExist) {
		check(r.t, err)
	}
	return err == nil
}

// awaitJobCount waits until only n jobs have not been released. A released job can run nothing more.
func (r *jobRig) awaitJobCount(n int) {
	r.t.Helper()
	pollUntil(r.t, "the release of the jobs", func() bool {
		r.jobs.mu.Lock()
		defer r.jobs.mu.Unlock()
		return len(r.jobs.byID) == n
	})
}

func (r *jobRig) pid1() int {
	r.t.Helper()
	pid, err := r.process.Load().Pid()
	check(r.t, err)
	return pid
}

// stopProcess stops every thread of a process of the sandbox, and returns a function that resumes it.
func stopProcess(t *testing.T, pid int) (resume func()) {
	t.Helper()
	check(t, unix.Kill(pid, unix.SIGSTOP))
	pollUntil(t, "the process to stop", func() bool {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		check(t, err)
		for _, path := range threads {
			if stat, err := os.ReadFile(path); err != nil || !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
	return func() { check(t, unix.Kill(pid, unix.SIGCONT)) }
}

func pollUntil(t *testing.T, what string, isDone func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hangTimeout); !isDone(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func waitForJob(t *testing.T, job *Job) Exit {
	t.Helper()
	pollUntil(t, "Wait to return", func() bool { return isClosed(job.done) })
	exit, err := job.Wait()
	check(t, err)
	return exit
}

// A stalledWriter accepts nothing until it is released.
type stalledWriter struct {
	reached, release chan struct{}
	once             sync.Once
}

func (w *stalledWriter) Write(p []byte) (int, error) {
	w.once.Do(func() { close(w.reached) })
	<-w.release
	return len(p), nil
}

func TestCancelEndsAJobThatWouldBlockForEver(t *testing.T) {
	for _, test := range []struct {
		name, script            string
		stallsWriter, stopsPid1 bool
	}{
		{name: "it ignores SIGTERM", script: "sleep 300"},
		{name: "it has stopped itself", script: "kill -STOP $$; sleep 300"},
		{name: "its reader stalls", script: "head -c 10000000 /dev/zero; sleep 300", stallsWriter: true},
		{name: "pid 1 is stopped", script: "sleep 300", stopsPid1: true},
		{name: "all at once", script: "head -c 10000000 /dev/zero; sleep 300", stallsWriter: true, stopsPid1: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
				w := &stalledWriter{reached: make(chan struct{}), release: make(chan struct{})}
				if test.stallsWriter {
					defer close(w.release)
				} else {
					close(w.release)
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				job := r.start(ctx, shell(`trap "" TERM; echo ready; `+test.script, w))
				pollUntil(t, "output", func() bool { return isClosed(w.reached) })
				resume := func() {}
				if test.stopsPid1 {
					resume = stopProcess(t, r.pid1())
				}

				cancel()
				// Wait does not wait long for the exit status, so a slow or stopped pid 1 leaves it unknown.
				if exit := waitForJob(t, job); !exit.Interrupted || exit.Signal != unix.SIGKILL && exit.Code != -1 {
					t.Errorf("%+v", exit)
				}
				resume()
				r.awaitJobCount(0)
				pollUntil(t, "pid 1 to be alone", func() bool { return len(childPids(fmt.Sprint(r.pid1()))) == 0 })
				if got := output(t, r.Sandbox, "echo alive"); got != "alive\n" {
					t.Errorf("the next job printed %q", got)
				}
			})
		})
	}
}

// startWhilePid1IsStopped calls Start, cancels it once it is waiting for pid 1, and returns its error.
// It has resumed pid 1 by then.
func (r *jobRig) startWhilePid1IsStopped(c Command) error {
	r.t.Helper()
	defer stopProcess(r.t, r.pid1())()
	// The test holds whichever wait of Start's the deadline interrupts.
	ctx, cancel := context.WithTimeout(r.t.Context(), 100*time.Millisecond)
	defer cancel()
	var err error
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		_, err = r.Start(ctx, c)
	}()
	pollUntil(r.t, "Start to return", func() bool { return isClosed(returned) })
	return err
}

func TestCancelledStartNeverRunsAndSparesOtherJobs(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		touch := shell("touch "+r.work+"/ran", io.Discard)
		// This request does not fit into the control socket's buffer.
		large := touch
		for i := range 10 {
			large.Env = append(large.Env, fmt.Sprintf("V%d=%s", i, strings.Repeat("x", 100_000)))
		}
		missing := Command{Path: "missing", Args: []string{"missing"}, Dir: "/", Stdout: io.Discard}

		neighbour := r.start(t.Context(), shell("sleep 300", io.Discard))
		for name, c := range map[string]Command{"small": touch, "large": large, "missing": missing} {
			if err := r.startWhilePid1IsStopped(c); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("%s: Start returned %v", name, err)
			}
			r.awaitJobCount(1)
			if r.has("ran") || isClosed(neighbour.done) {
				t.Fatalf("%s: it ran: %v; the other job ended: %v", name, r.has("ran"), isClosed(neighbour.done))
			}
		}
		waitForJob(t, r.start(t.Context(), large))
		if !r.has("ran") {
			t.Error("the control did not run")
		}
	})
}

// A cancel can also arrive after the process has been allowed to call execve, and before pid 1 reports
// that execve failed. Start then returns a job, and that job must count as empty.
func TestJobThatFailedAfterACancelIsReleased(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		for i := range 200 {
			ctx, cancel := context.WithCancel(t.Context())
			c := Command{Path: "missing", Args: []string{"missing"}, Dir: "/", Stdout: io.Discard}
			c.BeforeExec = func() error {
				time.AfterFunc(time.Duration(i)*10*time.Microsecond, cancel)
				return nil
			}
			if job, err := r.Start(ctx, c); err == nil {
				if exit := waitForJob(t, job); !exit.Interrupted || exit.Code != -1 {
					t.Errorf("%+v", exit)
				}
			}
		}
		r.awaitJobCount(0)
		check(t, r.Check())
	})
}

func TestOrphansAreReported(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		if exit := waitForJob(t, r.start(t.Context(), shell("sleep 0 & wait", io.Discard))); exit.Orphans {
			t.Errorf("with none: %+v", exit)
		}
		c := shell("sleep 300 & exit 3", io.Discard)
		if exit := waitForJob(t, r.start(t.Context(), c)); !exit.Orphans || !exit.Leftovers || exit.Code != 3 {
			t.Errorf("ended: %+v", exit)
		}
		r.awaitJobCount(0)

		c = shell("(until [ -e go ]; do sleep 0.01; done; touch done) & exit 3", io.Discard)
		c.Dir, c.KeepOrphans = r.work, true
		job := r.start(t.Context(), c)
		if exit, goesOn := job.WaitMain(); !goesOn || !exit.Orphans || !exit.Leftovers || exit.Code != 3 {
			t.Errorf("kept: %+v, %v", exit, goesOn)
		}
		check(t, os.WriteFile(r.work+"/go", nil, 0o644))
		if exit := waitForJob(t, job); exit.Orphans || exit.Interrupted || !r.has("done") {
			t.Errorf("after the orphan: %+v", exit)
		}
	})
}

// On a busy host, the subreaper and pid 1 can take any time to report that a job is empty.
func TestLateReportIsNotTakenForOrphans(t *testing.T) {
	r := newJobRig(t, withoutCgroups())
	job := newJob(r.Sandbox, Limits{})
	job.sent = true
	job.receive(wire.Event{Kind: wire.Started})
	job.receive(wire.Event{Kind: wire.Exited})
	time.AfterFunc(3*wire.OrphanGrace, func() { job.receive(wire.Event{Kind: wire.Empty}) })
	if hasOrphans, err := job.hasOrphans(t.Context()); hasOrphans || err != nil {
		t.Errorf("got %v, %v", hasOrphans, err)
	}
}

func TestJobThatKillsItsSubreaperIsEnded(t *testing.T) {
	r := newJobRig(t, withoutCgroups())
	exit := waitForJob(t, r.start(t.Context(), shell("sleep 300 & kill -KILL $PPID; wait", io.Discard)))
	if exit.Signal != unix.SIGKILL || exit.Orphans {
		t.Errorf("%+v", exit)
	}
	if got := output(t, r.Sandbox, "cat /proc/[0-9]*/comm"); strings.Contains(got, "sleep") || got == "" {
		t.Errorf("the processes are %q", got)
	}
}

func TestProgramWaitsForBeforeExec(t *testing.T) {
	for _, variant := range []string{"alone", "beside another job", "with a terminal", "deprecated field"} {
		t.Run(variant, func(t *testing.T) {
			withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
				others := 0
				if variant == "beside another job" {
					r.start(t.Context(), shell("sleep 300", io.Discard))
					others = 1
				}
				command := func(beforeExec func() error) Command {
					c := shell("touch "+r.work+"/ran", io.Discard)
					c.BeforeExec = beforeExec
					switch variant {
					case "with a terminal":
						c.Terminal = &Terminal{}
					case "deprecated field":
						c.BeforeExec, c.Meanwhile = nil, beforeExec
					}
					return c
				}

				refusal := errors.New("refused")
				_, err := r.Start(t.Context(), command(func() error {
					if others == 0 {
						// Without this, cordon could kill a process that did not wait before it had run.
						pollUntil(t, "the process to wait", func() bool { return r.hasProcessInRead() || r.has("ran") })
					}
					return refusal
				}))
				r.awaitJobCount(others)
				if !errors.Is(err, refusal) || r.has("ran") {
					t.Fatalf("it ran: %v; Start returned %v", r.has("ran"), err)
				}
				exit := waitForJob(t, r.start(t.Context(), command(func() error { return nil })))
				if exit.Code != 0 || !r.has("ran") {
					t.Errorf("the control ended with %+v", exit)
				}
			})
		})
	}
}

// hasProcessInRead reports whether a descendant of pid 1 that has not called execve is asleep and
// has no child. The only place where such a process sleeps is the read of the exec sync socket.
func (r *jobRig) hasProcessInRead() bool {
	pid1 := fmt.Sprint(r.pid1())
	name, err := os.ReadFile("/proc/" + pid1 + "/comm")
	check(r.t, err)
	asleep := regexp.MustCompile(` \((cordon-spare|` + regexp.QuoteMeta(strings.TrimSpace(string(name))) + `)\) S `)
	for pending := childPids(pid1); len(pending) > 0; pending = pending[1:] {
		children := childPids(pending[0])
		stat, err := os.ReadFile("/proc/" + pending[0] + "/stat")
		if err == nil && len(children) == 0 && asleep.Match(stat) {
			return true
		}
		pending = append(pending, children...)
	}
	return false
}

// childPids ignores errors, since a process may exit at any time and its caller polls.
func childPids(pid string) []string {
	var pids []string
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

func TestCloseEndsConcurrentJobs(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		var started, ended sync.WaitGroup
		for range 16 {
			started.Add(1)
			ended.Go(func() {
				job, err := r.Start(t.Context(), shell("sleep 300", io.Discard))
				started.Done()
				if err == nil {
					_, err = job.Wait()
				}
				if !errors.Is(err, ErrGone) {
					t.Errorf("got %v", err)
				}
			})
		}
		started.Wait()
		check(t, r.Close())
		ended.Wait()
		if _, err := r.Start(t.Context(), shell("true", io.Discard)); !errors.Is(err, ErrGone) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestJobsLeaveNoDescriptor(t *testing.T) {
	h, spec, _ := testHost(t)
	count := func() int {
		s, err := h.Start(spec)
		check(t, err)
		s.PreallocCgroup(Limits{})
		for range 20 {
			output(t, s, "echo out")
			c := Command{Path: "missing", Args: []string{"x"}, Dir: "/", Stdout: io.Discard}
			c.Stdin = strings.NewReader("x")
			if _, err := s.Start(t.Context(), c); err == nil {
				t.Fatal("a missing program started")
			}
		}
		check(t, s.Close())
		open, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(open)
	}
	// The first round opens what libraries keep for good.
	if first, second := count(), count(); second > first {
		t.Errorf("%d descriptors, then %d", first, second)
	}
}

func TestJobDoesNotStartWithoutItsCgroupFiles(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		// pid 1 gets one more descriptor at a time, until all those of a request fit.
		pid := r.pid1()
		var original unix.Rlimit
		check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &original))
		for limit := uint64(3); limit < 64; limit++ {
			check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: original.Max}, nil))
			var out strings.Builder
			job, err := r.Start(t.Context(), shell("cat /proc/self/cgroup", &out))
			if errors.Is(err, unix.EMFILE) {
				continue
			}
			check(t, err)
			waitForJob(t, job)
			want := map[string]int{NoCgroup: 0, "v1": 3, "hybrid": 3, "v2": 1}[r.Isolation().Cgroup]
			if got := strings.Count(out.String(), "/job-"); got != want || limit == 3 {
				t.Errorf("with a limit of %d it joined %d cgroups, not %d:\n%s", limit, got, want, &out)
			}
			return
		}
		t.Error("no job started")
	})
}

func TestSandboxCgroupsAreBeneathOursAndAreRemoved(t *testing.T) {
	for name, opts := range map[string]HostOptions{"default": {}, "no cgroup": withoutCgroups()} {
		t.Run(name, func(t *testing.T) {
			var tree string
			t.Run("running", func(t *testing.T) {
				ours := readCgroups(t, "self")
				r := newJobRig(t, opts)
				if opts.CgroupParent != "" && r.Isolation().Cgroup != NoCgroup {
					t.Errorf("the isolation is %+v", r.Isolation())
				}
				tree = r.host.scratch.Name()
				for hierarchy, path := range readCgroups(t, fmt.Sprint(r.pid1())) {
					// systemd may have moved this process, and with it the tree, into a scope.
					parent, _, _ := strings.Cut(path, "/"+tree+"/")
					if filepath.Join("/", parent) != ours[hierarchy] && !strings.HasSuffix(parent, ".scope") {
						t.Errorf("in %s, we were in %s and pid 1 is in %s", hierarchy, ours[hierarchy], path)
					}
				}
			})
			check(t, filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
				if filepath.Base(path) == tree {
					t.Errorf("%s is left", path)
				}
				return nil // other programs' cgroups may vanish during the walk
			}))
		})
	}
}

// readCgroups returns the path of a process's cgroup in each hierarchy.
func readCgroups(t *testing.T, pid string) map[string]string {
	t.Helper()
	text, err := os.ReadFile("/proc/" + pid + "/cgroup")
	check(t, err)
	paths := map[string]string{}
	for line := range strings.Lines(string(text)) {
		hierarchy, path, _ := strings.Cut(strings.TrimSpace(line), ":/")
		paths[hierarchy] = "/" + path
	}
	return paths
}
