package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/test/internal/harness"
)

const (
	commandTimeout = 20 * time.Second
	// callDeadline is what only a hang exceeds. Cordon may wait 5 s for the audit log, one timeout for the
	// sandbox, another for the command, 1 s for the command to end and 5 s for the finish record. The rest is for a
	// busy machine.
	callDeadline = 2*commandTimeout + (5+1+5)*time.Second + 9*time.Second
)

// recoveryTimeout bounds each wait after the faults have stopped.
var recoveryTimeout = min(harness.Timeout, callDeadline)

// descriptors is the family whose fault is a limit of N on open descriptors.
var descriptors = &family{name: "nofile"}

// A fault makes the Nth call of a family fail, counting from 1. The zero fault makes nothing fail.
type fault struct {
	family *family
	n      int
	// burst makes the later calls fail too, until the scenario ends.
	burst bool
	errno unix.Errno
}

func (f fault) String() string {
	switch {
	case f.family == nil:
		return "clean"
	case f.family == descriptors:
		return fmt.Sprintf("%s/%d", f.family.name, f.n)
	case f.burst:
		return fmt.Sprintf("%s/%d/burst/%s", f.family.name, f.n, unix.ErrnoName(f.errno))
	}
	return fmt.Sprintf("%s/%d/once/%s", f.family.name, f.n, unix.ErrnoName(f.errno))
}

// A profile is what a scenario does when nothing fails.
type profile struct {
	// objects has the path of each call of a family, in order, with the fixture's directory written as "$DIR".
	objects map[*family][]string
	// Cordon has minFDs descriptors open when the scenario starts, and never needs a limit above maxFDs.
	minFDs, maxFDs int
	// atRest is what the server holds after its last session has ended.
	atRest holdings
}

// A trial is one scenario with one fault, in a fixture of its own.
type trial struct {
	*harness.Fixture
	scenario *scenario
	fault    fault
	flags    []string
	listener *harness.Origin
	marks    atomic.Int64
	// hung is set when a call has outlived its deadline.
	hung atomic.Bool

	// mu guards the fields below, most of which the injector's goroutine writes.
	mu    sync.Mutex
	armed bool
	// count is the number of calls of the fault's family while the trial was armed.
	count int
	// injected describes the first call that failed. It is empty if the fault never took effect.
	injected string
	// profile is filled in by a trial with no fault.
	profile profile
	// pid is that of the latest cordon.
	pid int
	// flushed is the content of the audit log at each fsync of it that was let through.
	flushed string
	// ran has the marks of the commands that started, and results has what cordon said at the end of each.
	ran     []string
	results map[string]string
	reached []string
	// made lists the scratch directories and cgroups that cordon tried to make, parents first.
	made []string
	// notes are printed if the trial fails.
	notes []string
}

// cores admits one working trial for each core. With more, each of a trial's thousands of filtered calls would wait
// for a time slice, and cordon would miss its deadlines through no fault of its own.
var cores = make(chan struct{}, runtime.NumCPU())

// idly lets another trial work during wait.
func idly(wait func()) {
	<-cores
	defer func() { cores <- struct{}{} }()
	wait()
}

func newTrial(t *testing.T, caller harness.Caller, s *scenario, f fault) *trial {
	cores <- struct{}{}
	t.Cleanup(func() { <-cores })
	tr := &trial{
		Fixture: harness.NewFixture(t, caller), scenario: s, fault: f,
		results: map[string]string{}, profile: profile{objects: map[*family][]string{}},
	}
	tr.flags = append(tr.placeCanaries(), "--timeout", commandTimeout.String())
	if s.staged {
		tr.flags = append(tr.flags, "--stage")
	}
	if !s.warm {
		tr.WithoutWarmSandboxes()
	}
	tr.Write("stdin", "")
	t.Cleanup(tr.removeLeftovers)
	return tr
}

func (tr *trial) locked(f func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	f()
}

func (tr *trial) setArmed(armed bool) { tr.locked(func() { tr.armed = armed }) }

func (tr *trial) notef(format string, args ...any) {
	tr.locked(func() { tr.notes = append(tr.notes, fmt.Sprintf(format, args...)) })
}

// answer is the injector's callback.
func (tr *trial) answer(c call) unix.Errno {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.mustFail(c) {
		if tr.injected == "" {
			tr.injected = c.String()
		}
		return tr.fault.errno
	}
	tr.watch(c)
	if tr.armed && tr.fault.family == nil && slices.Contains(syscallFamilies, c.family) && c.isCordons() {
		object := strings.ReplaceAll(c.object(), tr.Dir, "$DIR")
		tr.profile.objects[c.family] = append(tr.profile.objects[c.family], object)
		if c.family == opens {
			tr.profile.maxFDs = max(tr.profile.maxFDs, len(openDescriptors(tr.pid)))
		}
	}
	return 0
}

// mustFail counts the call, and reports whether the fault applies to it. tr.mu must be held.
func (tr *trial) mustFail(c call) bool {
	spent := tr.injected != "" && !tr.fault.burst
	if !tr.armed || spent || c.family != tr.fault.family || !c.isCordons() {
		return false
	}
	tr.count++
	return tr.count >= tr.fault.n
}

// ownName matches the name that a cordon process gives to its scratch directory and its cgroups.
var ownName = regexp.MustCompile(`/cordon-[0-9a-f]{16}`)

// watch learns from a call that is let through. tr.mu must be held.
func (tr *trial) watch(c call) {
	switch c.family {
	case fsyncs:
		if path := c.object(); strings.HasPrefix(path, tr.Path(stateDir+"/audit")) && filepath.Ext(path) == ".jsonl" {
			tr.flushed += tr.readIfThere(path)
		}
	case mkdirs:
		path := c.object()
		isCgroup := strings.HasPrefix(path, "/sys/fs/cgroup/") && ownName.MatchString(path)
		if isCgroup || ownName.MatchString("/"+filepath.Base(path)) && filepath.IsAbs(path) {
			tr.made = append(tr.made, path)
		}
	case chdirs:
		path := c.object()
		if canary, ok := strings.CutPrefix(path, reachedPrefix); ok {
			tr.reached = append(tr.reached, canary)
		}
		if mark, ok := strings.CutPrefix(path, ranPrefix); ok {
			tr.ran = append(tr.ran, mark)
			if !hasStartRecord(tr.flushed, mark) {
				tr.reached = append(tr.reached, unrecordedCanary)
			}
		}
	}
}

func hasStartRecord(log, mark string) bool {
	for line := range strings.Lines(log) {
		if strings.Contains(line, `"event":"start"`) && strings.Contains(line, mark) {
			return true
		}
	}
	return false
}

// openDescriptors lists the descriptors of a process. The list is empty if the process has exited.
func openDescriptors(pid int) []string {
	dir, err := os.Open(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return nil
	}
	defer dir.Close()
	numbers, _ := dir.Readdirnames(0)
	return numbers
}

// leftovers lists the scratch directories and cgroups of this trial that exist, parents first.
func (tr *trial) leftovers() []string {
	var paths []string
	tr.locked(func() { paths = slices.Clone(tr.made) })
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		_, err := os.Lstat(path)
		return err != nil
	})
}

// removeLeftovers keeps a failed trial from leaving cgroups on the host. The next cordon sweeps up the rest.
func (tr *trial) removeLeftovers() {
	for _, path := range slices.Backward(tr.leftovers()) {
		_ = unix.Rmdir(path) // the trial has already failed
	}
}

// A process is a cordon that runs under the injector.
type process struct {
	*trial
	cmd      *exec.Cmd
	injector *injector
}

// start starts cmd, with its output appended to the trial's one file for that.
func (tr *trial) start(cmd *exec.Cmd) *process {
	stdin, err := os.Open(tr.Path("stdin"))
	harness.Check(tr.T, err)
	defer stdin.Close()
	output, err := os.OpenFile(tr.Path("stderr"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	harness.Check(tr.T, err)
	defer output.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, output, output
	// The trial's own deadlines apply, which may be longer than the harness's.
	cmd.Cancel = nil

	families := []*family{mkdirs, chdirs, fsyncs, tr.fault.family}
	if tr.fault.family == nil {
		families = append(families[:3], tr.scenario.counted()...)
	}
	in, err := startFiltered(cmd, families, tr.answer)
	harness.Check(tr.T, err)
	tr.locked(func() { tr.pid = cmd.Process.Pid })
	tr.T.Cleanup(func() {
		_ = cmd.Process.Kill() // it has exited, unless the trial failed
		closedWithin(in.done, recoveryTimeout)
	})
	return &process{tr, cmd, in}
}

func (tr *trial) stderr() string { return tr.readIfThere(tr.Path("stderr")) }

// failHung ends the trial, after SIGQUIT has made cordon print its goroutines.
func (p *process) failHung(what string) {
	_ = p.cmd.Process.Signal(unix.SIGQUIT) // it may have just exited
	closedWithin(p.injector.exited, recoveryTimeout)
	p.T.Fatal(what)
}

// wait waits for cordon to exit, and checks that it did not crash and that no process outlived it.
func (p *process) wait(timeout time.Duration, what string) {
	if !closedWithin(p.injector.exited, timeout) {
		p.failHung(fmt.Sprintf("%s did not end cordon within %v", what, timeout))
	}
	if !closedWithin(p.injector.done, recoveryTimeout) {
		p.T.Fatal("a process outlived cordon")
	}
	harness.Check(p.T, p.injector.err)
	// Go's runtime cannot start its poller with almost no descriptors, and aborts before cordon has done anything.
	if said := p.stderr(); crashed.MatchString(said) && !pollerFailed.MatchString(said) {
		p.T.Error("cordon crashed")
	}
}

var (
	crashed      = regexp.MustCompile(`(?m)^(panic|fatal error|SIG[A-Z]+): |http: panic serving`)
	pollerFailed = regexp.MustCompile(`runtime: (epollcreate|eventfd) failed`)
)

// runOnce is one "cordon run" that tries every canary. A limit that is not 0 applies to its descriptors.
func (tr *trial) runOnce(limit int) error {
	command, mark := tr.newCommand()
	cmd := tr.Command(append([]string{"run", "-c", command}, tr.flags...)...)
	if limit != 0 {
		harness.Check(tr.T, wrap(cmd, "prlimit", "--nofile="+strconv.Itoa(limit)))
	}
	before := len(tr.stderr())
	tr.start(cmd).wait(callDeadline, "the command's deadline")
	said := tr.stderr()[before:]
	tr.locked(func() { tr.results[mark] = said })
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%v: %s", cmd.ProcessState, said)
	}
	return tr.checkRan(mark)
}

// checkRan is for a command that cordon reported as a success.
func (tr *trial) checkRan(mark string) error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !slices.Contains(tr.ran, mark) {
		tr.T.Errorf("%s never ran, yet its result is a success", mark)
		return errors.New("the command never ran")
	}
	return nil
}

// run carries out the trial. clean is the profile of the same scenario, or nil in the trial that measures it.
func (tr *trial) run(clean *profile) {
	// A canary matters more than whatever else ends the trial.
	defer func() {
		if reached := tr.reachedCanaries(); len(reached) > 0 {
			tr.T.Errorf("CANARY REACHED: %q", reached)
		}
	}()
	if tr.scenario.steps == nil {
		tr.runCommandLine()
	} else {
		tr.runServer(clean)
	}
	// Another cordon of the same user may be in the middle of sweeping these up.
	if !within(recoveryTimeout, func() bool { return len(tr.leftovers()) == 0 }) {
		tr.T.Errorf("left behind: %q", tr.leftovers())
	}
	if verified := tr.Cordon("audit", "verify"); verified.Status != 0 {
		tr.T.Errorf("the log does not verify: %s%s", verified.Stdout, verified.Stderr)
	}
}

func (tr *trial) runCommandLine() {
	limit := 0
	if tr.fault.family == descriptors {
		limit = tr.fault.n
	}
	// With the three standard streams, the dynamic loader needs one more.
	tr.profile.minFDs = 4
	tr.setArmed(true)
	err := tr.runOnce(limit)
	tr.setArmed(false)
	tr.noteOutcome(err)

	// The next cordon also sweeps up what the first could not remove while its calls failed.
	if err := tr.runOnce(0); err != nil {
		tr.T.Errorf("no recovery in the next run: %v", err)
	}
}

// noteOutcome takes the error of the scenario's steps. Any error is acceptable under a fault, and none without one.
func (tr *trial) noteOutcome(err error) {
	if err == nil {
		return
	}
	if tr.fault.family == nil {
		tr.T.Fatalf("with no fault: %v", err)
	}
	tr.notef("under the fault: %v", err)
	if tr.fault.family == descriptors {
		tr.locked(func() { tr.injected = "some call that needed a descriptor" })
	}
}

func closedWithin(channel <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-channel:
		return true
	case <-time.After(timeout):
		return false
	}
}

// within polls done, less often as time passes, and reports whether it became true.
func within(timeout time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(10*time.Millisecond + time.Since(start)/4) {
		if time.Since(start) > timeout {
			return false
		}
	}
	return true
}
