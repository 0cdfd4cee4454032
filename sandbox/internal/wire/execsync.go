package wire

import (
	"os"

	"golang.org/x/sys/unix"
)

// An ExecSync decides whether a job's main process may call execve. It is a socket pair: the process reads
// one byte from the child end just before execve, and gives up if it reads the end of the stream.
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

// ChildFD returns the descriptor to send with OpSpawn.
func (e *ExecSync) ChildFD() int { return e.child }

// Allow lets the process call execve. It does not block.
func (e *ExecSync) Allow() error {
	return os.NewSyscallError("send", unix.Send(e.parent, []byte{1}, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT))
}

// Cancel makes the process fail, unless it has already read the byte from Allow. It does not block.
// It returns true if it took that byte back, so that the program is certain never to be executed.
func (e *ExecSync) Cancel() bool {
	// If shutdown fails, the process sees the end of the stream at Close instead.
	_ = unix.Shutdown(e.parent, unix.SHUT_WR)
	n, _, err := unix.Recvfrom(e.child, make([]byte, 1), unix.MSG_DONTWAIT)
	return err == nil && n == 1
}

// Close closes cordon's descriptors. Call it once, after the request has been sent.
func (e *ExecSync) Close() {
	unix.Close(e.parent)
	unix.Close(e.child)
}
