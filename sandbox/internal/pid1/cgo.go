package pid1

// #cgo CFLAGS: -Wall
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

// A spawnSpec describes a job's main process.
type spawnSpec struct {
	program wire.Program
	// fds holds the three standard streams, and then the cgroup files to join.
	fds      []int
	execSync int
	terminal bool
}

// spawn starts the main process as a child of this one if reportFD is noFD, and waits for its execve.
// Otherwise it starts a subreaper that writes to reportFD, and returns the subreaper's pid at once.
func spawn(spec spawnSpec, reportFD int) startResult {
	text, err := spec.program.Encode()
	if err != nil {
		return failedAt(wire.StepExec, unix.EINVAL)
	}
	fds := make([]C.int, len(spec.fds))
	for i, fd := range spec.fds {
		fds[i] = C.int(fd)
	}
	options := C.struct_cordon_options{
		exec_sync:          C.int(spec.execSync),
		report:             C.int(reportFD),
		orphan_grace_nanos: C.int64_t(wire.OrphanGrace),
	}
	if spec.terminal {
		options.terminal = 1
	}
	argc, envc := C.int(len(spec.program.Args)), C.int(len(spec.program.Env))
	result := C.cordon_spawn((*C.char)(unsafe.Pointer(&text[0])), argc, envc, &fds[0], C.int(len(fds)), options)
	return startResult{int32(result.pid), wire.Step(result.step), int32(result.error)}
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
