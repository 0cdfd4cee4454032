package wire

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// An ExecSync tells a job's main process what to execute. It is a socket pair: the process waits at the child end for
// its streams and its program, and calls execve when it has read the last byte. If the stream ends before that, it
// fails at StepExecSync.
//
// cordon keeps the child end open too, so that it can take back a byte that the process has not read yet.
type ExecSync struct{ parent, child int }

// NewExecSync returns an ExecSync that the caller must close.
func NewExecSync() (*ExecSync, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	return &ExecSync{parent: fds[0], child: fds[1]}, nil
}

// ChildFD returns the descriptor to send with the request for the process.
func (e *ExecSync) ChildFD() int { return e.child }

// Send sends copies of the job's streams, and the result of Program.Encode. Two streams are the outputs, and the job
// then reads /dev/null. Send does not block. It returns what did not fit, for SendRest.
func (e *ExecSync) Send(program []byte, streams []int) (rest []byte, err error) {
	binary.NativeEndian.PutUint32(program[programHeaderSize-4:], uint32(len(streams)))
	n, err := unix.SendmsgN(e.parent, program, unix.UnixRights(streams...), nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	if err != nil {
		return nil, os.NewSyscallError("sendmsg", err)
	}
	return program[n:], nil
}

// SendRest blocks until the rest of a large program has been sent, or until Cancel.
func (e *ExecSync) SendRest(rest []byte) error {
	for len(rest) > 0 {
		n, err := unix.SendmsgN(e.parent, rest, nil, nil, unix.MSG_NOSIGNAL)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("sendmsg", err)
		}
		rest = rest[n:]
	}
	return nil
}

// Cancel makes the process fail, unless it has already read the whole program. It does not block.
// It returns true if it took a byte back, so that the program is certain never to be executed.
func (e *ExecSync) Cancel() bool {
	// If shutdown fails, the process sees the end of the stream at Close instead.
	_ = unix.Shutdown(e.parent, unix.SHUT_WR)
	n, _, err := unix.Recvfrom(e.child, make([]byte, 1), unix.MSG_DONTWAIT)
	return err == nil && n == 1
}

// Close closes cordon's descriptors. Call it once, when no other method is running.
func (e *ExecSync) Close() {
	unix.Close(e.parent)
	unix.Close(e.child)
}
