package sandbox

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
)

// What is recorded of each exec is tested with the real binary, in test/e2e.

// An execList collects the execs of one job, each as its arguments and its doubt.
type execList struct {
	mu    sync.Mutex
	lines []string
}

func (l *execList) command(script string, output io.Writer) Command {
	c := shell(script, output)
	c.OnExec = func(e Exec) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lines = append(l.lines, strings.Join(e.Args, " ")+e.Doubt)
	}
	return c
}

// children returns the execs after that of the job's shell.
func (l *execList) children() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines[min(1, len(l.lines)):])
}

func newWatchedRig(t *testing.T, opts HostOptions) *jobRig {
	t.Helper()
	h, spec, dir := testHostWith(t, opts)
	spec.WatchExecs = true
	s, err := h.Start(spec)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	check(t, s.ExecsUnwatched())
	return &jobRig{Sandbox: s, t: t, work: dir + "/work"}
}

func TestEachExecGoesToItsOwnJob(t *testing.T) {
	for name, opts := range map[string]HostOptions{"default": {}, "no cgroup": withoutCgroups()} {
		t.Run(name, func(t *testing.T) {
			r := newWatchedRig(t, opts)
			// The first job's program is executed by an orphan with other streams, while the second job runs.
			var first, second execList
			c := first.command("(exec >/dev/null 2>&1; until [ -e go ]; do :; done; touch first) &", io.Discard)
			c.Dir, c.KeepOrphans = r.work, true
			orphan := r.start(t.Context(), c)
			if _, hasOrphans := orphan.WaitMain(); !hasOrphans {
				t.Fatal("the first job has ended")
			}
			script := "cd " + r.work + "; touch go; until [ -e first ]; do :; done; touch second"
			waitForJob(t, r.start(t.Context(), second.command(script, io.Discard)))
			waitForJob(t, orphan)

			if got := first.children(); !slices.Equal(got, []string{"touch first"}) {
				t.Errorf("the first job executed %q", got)
			}
			if got := second.children(); !slices.Equal(got, []string{"touch go", "touch second"}) {
				t.Errorf("the second job executed %q", got)
			}
		})
	}
}

func TestExecsGoOnWhileInitIsStopped(t *testing.T) {
	r := newWatchedRig(t, HostOptions{})
	ctx, cancel := context.WithTimeout(t.Context(), hangTimeout)
	defer cancel()
	var execs execList
	var out strings.Builder
	input, feed := io.Pipe()
	defer feed.Close()
	// The chmod is passed on to pid 1, and waits for it.
	c := execs.command("read line; mkdir dir; chmod g+s dir & sleep 0.1; touch ran; wait; ls -ld dir", &out)
	c.Dir, c.Stdin = r.work, input
	job := r.start(ctx, c)
	resume := stopProcess(t, r.pid1())
	_, err := io.WriteString(feed, "\n")
	check(t, err)
	pollUntil(t, "the job's programs", func() bool { return r.has("ran") })
	resume()
	waitForJob(t, job)
	if !slices.Contains(execs.children(), "touch ran") || !strings.HasPrefix(out.String(), "drwxr-s") {
		t.Errorf("the job executed %q, and printed %q", execs.children(), out.String())
	}
}
