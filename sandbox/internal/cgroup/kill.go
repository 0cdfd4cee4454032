package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// signalBatch bounds the pidfds that are open at once, so that a job with thousands of processes
// cannot use up cordon's descriptors.
const signalBatch = 128

// Signal sends sig to every process that is in the job now.
func Signal(job Job, sig unix.Signal) error {
	listed, err := livePids(job)
	for batch := range slices.Chunk(listed, signalBatch) {
		err = errors.Join(err, signalMembers(job, batch, sig))
	}
	return err
}

// livePids is Job.Pids, except that a cgroup that has been removed counts as empty.
func livePids(job Job) ([]int, error) {
	pids, err := job.Pids()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil, nil
	}
	return pids, err
}

// signalMembers signals those of pids that are still in the job.
//
// A listed process may exit, and its pid be reused outside the job. So this opens a pidfd first, and uses
// it only if the pid is then listed once more. Such a pidfd refers to a member, or to a process that has exited.
func signalMembers(job Job, pids []int, sig unix.Signal) error {
	var failure error
	pidfds := make(map[int]int, len(pids))
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		if err == nil {
			pidfds[pid] = fd
			defer unix.Close(fd)
		} else if !errors.Is(err, unix.ESRCH) {
			failure = os.NewSyscallError("pidfd_open", err)
		}
	}
	members, err := livePids(job)
	for _, pid := range members {
		fd, ok := pidfds[pid]
		if !ok {
			continue
		}
		if err := unix.PidfdSendSignal(fd, sig, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			failure = os.NewSyscallError("pidfd_send_signal", err)
		}
	}
	return errors.Join(failure, err)
}

// A forkLimit is the pids controller of one job.
type forkLimit struct {
	dir string
	// events is the file pids.events.
	events counter

	mu sync.Mutex
	// closed says that killAll has set pids.max to 0. reachedBefore is the answer of wasReached from then
	// on, because the forks that fail afterwards are not the job's fault.
	closed, reachedBefore bool
}

// wasReached reports whether a fork has failed because of the job's limit.
func (l *forkLimit) wasReached() (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.reachedBefore, nil
	}
	count, err := l.events.read("max")
	return count > 0, err
}

// killAll stands in for cgroup.kill, which v1 lacks, as does v2 before Linux 5.14. It forbids forks,
// and then kills the listed processes. The usual way is to freeze the cgroup, but freezing waits for
// every process, and never ends if one of them is in an uninterruptible sleep.
func (l *forkLimit) killAll(job Job) error {
	reached, readErr := l.wasReached()
	l.mu.Lock()
	l.closed, l.reachedBefore = true, reached
	l.mu.Unlock()
	return errors.Join(readErr, write(l.dir, "pids.max", "0"), Signal(job, unix.SIGKILL))
}
