package pid1

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// A subreaper is a process between pid 1 and a job's main process: see run_subreaper in spawn.c.
// It has the job's uid and Landlock domain, so the job can stop it or kill it.

// spawnUnderSubreaper starts a job, and waits until its main process has called execve or failed.
// It must run on the spawner's thread, and t.mu must be held.
func (t *jobTable) spawnUnderSubreaper(j *job, spec spawnSpec) startResult {
	reports, writeEnd, err := os.Pipe()
	if err != nil {
		errno := unix.EMFILE
		errors.As(err, &errno)
		return failedAt(wire.StepFork, errno)
	}
	subreaper := spawnSubreaper(spec, int(writeEnd.Fd()))
	writeEnd.Close()
	if subreaper.Step != 0 {
		reports.Close()
		return subreaper
	}
	j.subreaper = int(subreaper.PID)

	// The job may stop its subreaper before the first report has been written.
	resume := time.AfterFunc(100*time.Millisecond, j.resumeSubreaper)
	defer resume.Stop()
	// The read fails if the job has killed its subreaper. The job has then started, and follow ends it.
	var started startResult
	err = binary.Read(reports, binary.NativeEndian, &started)
	if err == nil && started.Step != 0 {
		reports.Close()
		return started
	}
	go t.follow(j, reports)
	return started
}

// follow passes on a subreaper's reports until the job has no process left.
func (t *jobTable) follow(j *job, reports *os.File) {
	defer reports.Close()
	exited, empty := t.relayReports(j, reports)
	t.mu.Lock()
	if !exited {
		t.reportExit(j, exitStatus{Status: int64(unix.SIGKILL)})
	}
	delete(t.byID, j.id)
	t.mu.Unlock()

	// If the subreaper was killed, the job's processes are now children of pid 1. With a cgroup, cordon can
	// still find them. Without one they are killed here, and cordon kills the sandbox if that takes too long.
	if !empty && !j.hasCgroup {
		for !t.killStrays() {
			time.Sleep(time.Millisecond)
		}
	}
	t.report(wire.Event{Kind: wire.Empty, Job: j.id})
}

// relayReports returns when the subreaper has made its last report or has been killed. The results say
// whether it reported the exit of the main process, and whether it reported that no process is left.
func (t *jobTable) relayReports(j *job, reports io.Reader) (exited, empty bool) {
	for {
		var report subreaperReport
		if err := binary.Read(reports, binary.NativeEndian, &report); err != nil {
			return exited, false
		}
		// start holds t.mu until it has reported Started, which must be the job's first event.
		t.mu.Lock()
		switch report.Kind {
		case reportStopped:
			t.report(wire.Event{Kind: wire.Stopped, Job: j.id})
		case reportExited:
			exited = true
			t.reportExit(j, report.Exit)
		case reportOrphans:
			t.report(wire.Event{Kind: wire.Orphans, Job: j.id})
		}
		t.mu.Unlock()
		if report.Kind == reportEmpty {
			return exited, true
		}
	}
}

// killStrays kills every child of pid 1 that is neither a helper nor the subreaper of a job, with its descendants.
// It returns true if it could read all of /proc and found no such child.
//
// A killed subreaper counts as a stray until it has been reaped. That matters because its pipe closes
// before the kernel gives its children to pid 1.
func (t *jobTable) killStrays() (done bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tree, err := readProcessTree("/proc")
	done = err == nil
	for _, child := range tree[os.Getpid()] {
		if !t.isSubreaper(child) && !isOwnProcess(child) {
			done = false
			signalEach(append([]int{child}, tree.descendants(child)...), unix.SIGKILL)
		}
	}
	return done
}

// isSubreaper reports whether pid is the subreaper of a job. t.mu must be held.
func (t *jobTable) isSubreaper(pid int) bool {
	for _, j := range t.byID {
		if j.subreaper == pid {
			return true
		}
	}
	return false
}

// signalAll sends sig to every process beneath the job's subreaper.
func (j *job) signalAll(sig unix.Signal) {
	// After an error, the processes that were found still get the signal. A missed one keeps
	// the job from becoming empty, and cordon repeats SIGKILL until the job is empty.
	tree, _ := readProcessTree("/proc")
	signalEach(tree.descendants(j.subreaper), sig)
	j.resumeSubreaper()
}

// resumeSubreaper undoes a SIGSTOP from the job. A stopped subreaper would neither reap nor report.
func (j *job) resumeSubreaper() { signalEach([]int{j.subreaper}, unix.SIGCONT) }

func signalEach(pids []int, sig unix.Signal) {
	for _, pid := range pids {
		_ = unix.Kill(pid, sig) // all processes have our uid, so the only error is ESRCH
	}
}
