package seccomp

import (
	"errors"
	"os"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// A Listener receives the system calls that a JobFilter hands over.
type Listener struct{ fd seccomp.ScmpFd }

// A Call is a system call whose thread is waiting for an answer.
type Call struct {
	Name string
	Args []uint64
	// TID is the calling thread, in the listener's PID namespace.
	TID int

	listener seccomp.ScmpFd
	id       uint64
}

// IsWaiting reports whether the thread still waits. If it does, TID has not been given to another thread, and what
// was read through TID came from the caller.
func (c Call) IsWaiting() bool { return seccomp.NotifIDValid(c.listener, c.id) == nil }

// ErrContinue is the answer that lets the kernel carry out the call. The caller can change its memory and its
// descriptors first, so this is only for a call that is safe with any arguments.
var ErrContinue = errors.New("the kernel carries out the call")

// Serve answers calls one at a time, until no thread is left under the filter, and then closes the listener.
// The answer nil makes the call return 0. An error makes it fail with that errno, or with EPERM if it has none.
func (l *Listener) Serve(answer func(Call) error) error {
	defer unix.Close(int(l.fd))
	for {
		fds := []unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}
		_, err := unix.Poll(fds, -1)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return os.NewSyscallError("poll", err)
		case fds[0].Revents&unix.POLLIN != 0:
			err = l.serveOne(answer)
			// ENOENT means that a signal has ended the caller's wait.
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		case fds[0].Revents&unix.POLLHUP != 0:
			return nil
		}
	}
}

func (l *Listener) serveOne(answer func(Call) error) error {
	request, err := seccomp.NotifReceive(l.fd)
	if err != nil {
		return err
	}
	err = answer(Call{
		Name: nameOf(request.Data.Syscall), Args: request.Data.Args, TID: int(request.Pid),
		listener: l.fd, id: request.ID,
	})
	response := seccomp.ScmpNotifResp{ID: request.ID}
	if errors.Is(err, ErrContinue) {
		response.Flags = seccomp.NotifRespFlagContinue
	} else if err != nil {
		errno := unix.EPERM
		errors.As(err, &errno)
		response.Error = int32(errno)
	}
	return seccomp.NotifRespond(l.fd, &response)
}

// nameOf returns "" for a call that it does not know.
func nameOf(call seccomp.ScmpSyscall) string {
	// libseccomp has known this one only since 2.5.5.
	if call == unix.SYS_FCHMODAT2 {
		return "fchmodat2"
	}
	name, _ := call.GetName()
	return name
}
