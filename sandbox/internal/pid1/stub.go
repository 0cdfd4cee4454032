package pid1

// #cgo CFLAGS: -Wall
// #include "stub.h"
import "C"

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// noFD stands for a descriptor that is not given.
const noFD = -1

// start has the layout of struct cordon_start.
type start struct {
	PID   int32
	Step  wire.Step
	Errno int32
}

// exit has the layout of struct cordon_exit.
type exit struct {
	Status, CPUMicros, MaxRSSKiB int64
}

func spawn(p wire.Program, fds []int, latch int, terminal bool, report int) start {
	text, err := p.Encode()
	if err != nil {
		return start{Step: wire.StepExec, Errno: int32(unix.EINVAL)}
	}
	cFDs := make([]C.int, len(fds))
	for i, fd := range fds {
		cFDs[i] = C.int(fd)
	}
	var isTerminal C.int
	if terminal {
		isTerminal = 1
	}
	result := C.cordon_spawn((*C.char)(unsafe.Pointer(&text[0])), C.int(len(p.Args)), C.int(len(p.Env)),
		&cFDs[0], C.int(len(fds)), C.int(latch), isTerminal, C.int(report))
	return start{int32(result.pid), wire.Step(result.step), int32(result.error)}
}

func shieldFromSignals() error {
	if errno := C.cordon_shield(); errno != 0 {
		return fmt.Errorf("replacing signal handlers: %w", unix.Errno(errno))
	}
	return nil
}

func identityError() error {
	if errno := C.cordon_identity_error(); errno != 0 {
		return fmt.Errorf("creating the inner user namespace: %w", unix.Errno(errno))
	}
	return nil
}
