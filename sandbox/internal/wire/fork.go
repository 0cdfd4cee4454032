package wire

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A ForkSocket asks pid 1 for the main processes of jobs that need no subreaper. Such a process can wait for its
// program for any length of time, and holds up nothing else. The answers are events on the control socket.
//
// The socket is not in Go's poller, which pid 1 would wake with each request that it reads.
type ForkSocket struct {
	fd int
	// served is the other end, or -1 once it has been handed over.
	served int
}

// NewForkSocket returns a socket that the caller must close. Requests can be sent at once, and wait until it is served.
func NewForkSocket() (*ForkSocket, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	s := &ForkSocket{fd: fds[0], served: fds[1]}
	err = unix.SetsockoptTimeval(s.fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(int64(sendTimeout))))
	if err != nil {
		s.Close()
		return nil, os.NewSyscallError("setsockopt", err)
	}
	return s, nil
}

// HandOver calls give with the end that pid 1 is to serve, and then closes that. Call it once.
func (s *ForkSocket) HandOver(give func(fd int) error) error {
	served := s.served
	defer unix.Close(served)
	s.served = -1
	return give(served)
}

// Fork asks for a job's process. fds holds the child end of an ExecSync, and then the cgroup files to join.
// Fork fails after sendTimeout. After an error, pid 1 has got nothing.
func (s *ForkSocket) Fork(job uint64, fds []int) error {
	// This is struct fork_request in package pid1.
	request := binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, job), uint64(len(fds)))
	for {
		err := unix.Sendmsg(s.fd, request, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("sendmsg", err)
		}
	}
}

// Close ends the socket. pid 1 still serves the requests that were sent. No Fork may be running.
func (s *ForkSocket) Close() {
	unix.Close(s.fd)
	if s.served >= 0 {
		unix.Close(s.served)
	}
}
