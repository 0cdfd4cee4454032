package execwatch

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// runPromptly gives the calling goroutine a thread that the kernel runs as soon as it wakes, until restore is called.
// On a busy machine a job's other processes would otherwise run first, and one that exits signals its parent.
//
// The thread gets the lowest real-time priority, or else the best nice value. It does a few microseconds of work for
// each call of a job, which waits meanwhile. A host that allows neither leaves the thread as it is.
func runPromptly() (restore func()) {
	runtime.LockOSThread()
	usual, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		return runtime.UnlockOSThread
	}
	// No thread or process may inherit the priority. Without privilege, this flag cannot be cleared again.
	usual.Flags = unix.SCHED_FLAG_RESET_ON_FORK
	err = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1, Flags: usual.Flags}, 0)
	if err != nil {
		err = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL, Nice: -20, Flags: usual.Flags}, 0)
	}
	if err != nil {
		return runtime.UnlockOSThread
	}
	return func() {
		// A thread that keeps the priority stays locked, and so ends with the goroutine.
		err := unix.SchedSetAttr(0, usual, 0)
		if err == nil {
			runtime.UnlockOSThread()
		}
	}
}
