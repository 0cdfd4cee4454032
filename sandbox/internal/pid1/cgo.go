package pid1

// #cgo CFLAGS: -Wall
// #include <stdlib.h>
// #include "pid1.h"
import "C"

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// noFD stands for a descriptor that is not given.
const noFD = -1

// A startResult has the layout of struct cordon_start. Step is 0 if the process has started.
type startResult struct {
	PID   int32
	Step  wire.Step
	Errno int32
}

func failedAt(step wire.Step, errno unix.Errno) startResult {
	return startResult{Step: step, Errno: int32(errno)}
}

// A subreaperReport has the layout of struct cordon_report.
type subreaperReport struct {
	Kind int64
	Exit exitStatus
}

// The values of subreaperReport.Kind.
const (
	reportStopped = C.CORDON_STOPPED
	reportExited  = C.CORDON_EXITED
	reportOrphans = C.CORDON_ORPHANS
	reportEmpty   = C.CORDON_EMPTY
)

// An exitStatus is what wait4 returned for a job's main process.
type exitStatus struct {
	Status, CPUMicros, MaxRSSKiB int64
}

// A spawnSpec describes the main process of a job that has a subreaper.
type spawnSpec struct {
	execSync int
	// terminal is noFD if the job has none.
	terminal int
	// cgroups holds the files to join.
	cgroups []int
}

// spawnSubreaper starts a subreaper that writes to reportFD, and returns its pid at once.
func spawnSubreaper(spec spawnSpec, reportFD int) startResult {
	process := C.struct_cordon_main{
		exec_sync: C.int(spec.execSync), terminal: C.int(spec.terminal), cgroup_count: C.int(len(spec.cgroups)),
	}
	for i, fd := range spec.cgroups {
		process.cgroups[i] = C.int(fd)
	}
	result := C.cordon_spawn_subreaper(process, C.int(reportFD), C.int64_t(wire.OrphanGrace))
	return startResult{int32(result.pid), wire.Step(result.step), int32(result.error)}
}

// The functions from here to ignoreSignals are documented in pid1.h.

// serveForks serves a copy of socket.
func serveForks(socket int, forHelpers bool) error {
	copied, err := unix.FcntlInt(uintptr(socket), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("keeping the socket for forks: %w", err)
	}
	var flag C.int
	if forHelpers {
		flag = 1
	}
	errno := C.cordon_serve_forks(C.int(copied), flag)
	if errno != 0 {
		unix.Close(copied)
		return fmt.Errorf("starting the thread that forks: %w", unix.Errno(errno))
	}
	return nil
}

func reap() { C.cordon_reap() }

func signalChild(job uint64, sig unix.Signal) { C.cordon_signal_job(C.uint64_t(job), C.int(sig)) }

func countChildren() int { return int(C.cordon_count_jobs()) }

func noteChildDropped(pid int, what wire.Dropped) bool {
	return C.cordon_note_dropped(C.int(pid), C.uint32_t(what)) != 0
}

func isOwnProcess(pid int) bool { return C.cordon_is_own(C.int(pid)) != 0 }

// watchFilesystems never frees its copy of paths, which C keeps.
func watchFilesystems(paths []string) { C.cordon_watch_filesystems(cStrings(paths), C.int(len(paths))) }

func noteRoom() { C.cordon_note_room() }

func hasFilled() bool { return C.cordon_has_filled() != 0 }

// cStrings copies list to C's heap.
func cStrings(list []string) **C.char {
	vector := (**C.char)(C.malloc(C.size_t(len(list)+1) * C.size_t(unsafe.Sizeof(uintptr(0)))))
	elements := unsafe.Slice(vector, len(list))
	for i, s := range list {
		elements[i] = C.CString(s)
	}
	return vector
}

func ignoreSignals() error {
	if errno := C.cordon_ignore_signals(); errno != 0 {
		return fmt.Errorf("replacing signal handlers: %w", unix.Errno(errno))
	}
	return nil
}

// identityError returns the failure of the constructor in identity.c, if there was one.
func identityError() error {
	if errno := C.cordon_identity_error(); errno != 0 {
		return fmt.Errorf("creating the inner user namespace: %w", unix.Errno(errno))
	}
	return nil
}
