package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/fileop"
)

// freeTerminal returns the path, inside the sandbox, of a new terminal that no session controls.
func (r *jobRig) freeTerminal(job process) string {
	r.t.Helper()
	root := fmt.Sprintf("/proc/%d/root", job.outside)
	master, err := unix.Open(root+"/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	check(r.t, err)
	r.t.Cleanup(func() { unix.Close(master) })
	check(r.t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	check(r.t, err)
	path := fmt.Sprint("/dev/pts/", number)
	check(r.t, os.Chmod(root+path, 0o666))
	return path
}

func hasControllingTerminal(t *testing.T, p process) bool {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.outside))
	check(t, err)
	_, afterName, _ := strings.Cut(string(stat), ") ")
	const ttyField = 4
	return strings.Fields(afterName)[ttyField] != "0"
}

// Whoever holds the other end of a process's controlling terminal can signal it, and Landlock does not check that.
func TestFileHelperTakesNoControllingTerminal(t *testing.T) {
	r := spareRig(t)
	job := r.runningProcess()
	for _, op := range []fileop.Op{fileop.Read, fileop.Edit, fileop.Take, fileop.Write, fileop.List} {
		r.askFileTool(fileop.Request{Op: op, Path: r.freeTerminal(job), FirstLine: 1, LastLine: 1, Overwrite: true})
		if hasControllingTerminal(t, processOf(t, r.idleHelper())) {
			t.Fatalf("%s has given the helper a controlling terminal", op)
		}
	}
	r.ask(shellHelper("true <" + r.freeTerminal(job) + "; echo"))
	if !hasControllingTerminal(t, processOf(t, r.idleHelper())) {
		t.Error("the control has none")
	}
}

func countDescriptors(t *testing.T, pid int) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	check(t, err)
	return len(entries)
}

func TestLostSparesAndHelpersLeaveNoDescriptor(t *testing.T) {
	r := spareRig(t)
	round := func() {
		check(t, unix.Kill(r.waitingProcess().outside, unix.SIGKILL))
		c := shell("cat", io.Discard)
		c.Stdin = strings.NewReader("input")
		waitForJob(t, r.start(t.Context(), c))

		r.waitingProcess()
		c.BeforeExec = func() error { return errors.ErrUnsupported }
		if _, err := r.Start(t.Context(), c); !errors.Is(err, errors.ErrUnsupported) {
			t.Fatalf("a refused start returned %v", err)
		}

		r.ask(shellHelper("echo"))
		check(t, r.idleHelper().Signal(unix.SIGKILL))
		waitForJob(t, r.idleHelper())
		r.ask(shellHelper("echo"))
		// The spare and the helper stay.
		r.waitingProcess()
		r.awaitJobCount(2)
	}
	round()
	own, init := countDescriptors(t, os.Getpid()), countDescriptors(t, r.pid1())
	for range 10 {
		round()
	}
	pollUntil(t, "the descriptors to be closed", func() bool {
		return countDescriptors(t, os.Getpid()) <= own && countDescriptors(t, r.pid1()) <= init
	})
}

// pid 1 never reads the request for this spare.
func TestFailedStartReleasesItsSpare(t *testing.T) {
	h, spec, _ := testHostWith(t, HostOptions{})
	var starting *Sandbox
	spec.OnNamespacesReady = func(s *Sandbox) error {
		starting = s
		s.PreallocCgroup(Limits{})
		return context.Canceled
	}
	if _, err := h.Start(spec); !errors.Is(err, context.Canceled) {
		t.Fatalf("the start returned %v", err)
	}
	(&jobRig{Sandbox: starting, t: t}).awaitJobCount(0)
}
