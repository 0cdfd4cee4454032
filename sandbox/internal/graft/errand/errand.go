// Package errand runs this program again as a helper that answers requests.
//
// An ordinary user's helper is root in a user namespace of its own, which a
// process with threads cannot enter. There it may mount, and ignore the modes of
// the user's own files; it gains nothing over anyone else's. It ends when its
// socket closes, so it does not outlive an owner that was killed.
package errand

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	socketFD = 3
	// roleVariable keeps a user's argument from being taken for a role.
	roleVariable = "_CORDON_ERRAND"
	// maxMessage has room for a few paths of the greatest length, escaped.
	maxMessage = 64 << 10
	maxFDs     = 2
)

// An Answer may hold descriptors, which are then the receiver's to close.
type Answer struct {
	Data []byte
	FDs  []int
}

type reply struct {
	Data []byte
	// Errno is set for an error that is nothing more, and Failure for any other.
	Errno   unix.Errno
	Failure string
}

// A Helper answers requests of type R. It is safe for concurrent use.
type Helper[R any] struct {
	process *exec.Cmd

	mu     sync.Mutex
	socket int
}

// Start runs the helper that serves role.
func Start[R any](role string) (*Helper[R], error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), role)
	defer theirs.Close()

	process := exec.Command("/proc/self/exe", role)
	process.Env, process.Dir, process.ExtraFiles = []string{roleVariable + "=" + role, "GOMAXPROCS=1"}, "/", []*os.File{theirs}
	// A Ctrl-C is for the owner, which may need the helper in order to clean up.
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if uid := os.Geteuid(); uid != 0 {
		process.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
		process.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		process.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := process.Start(); err != nil {
		unix.Close(pair[0])
		return nil, fmt.Errorf("starting %s in a user namespace: %w", role, err)
	}
	return &Helper[R]{process: process, socket: pair[0]}, nil
}

// Ask lends the helper the descriptors. A bare errno comes back as one, and any other error as its text.
func (h *Helper[R]) Ask(request R, fds ...int) (Answer, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var r reply
	err := send(h.socket, request, fds)
	if err == nil {
		fds, err = receive(h.socket, &r)
	}
	switch {
	case err != nil:
		return Answer{}, fmt.Errorf("the helper %s has ended: %w", h.process.Args[1], err)
	case r.Errno != 0:
		return Answer{}, r.Errno
	case r.Failure != "":
		return Answer{}, errors.New(r.Failure)
	}
	return Answer{r.Data, fds}, nil
}

// Close returns once the helper, and so its namespaces, are gone.
func (h *Helper[R]) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	// Closing alone would wait for any child that is between fork and exec.
	_ = unix.Shutdown(h.socket, unix.SHUT_RDWR)
	unix.Close(h.socket)
	h.socket = -1
	_ = h.process.Wait() // that it ended is all that matters
}

// Serve returns at once, unless this process was started for role; then it never
// does. Call it from an initialiser. All requests are handled on one thread.
func Serve[R any](role string, handle func(request R, fds []int) (Answer, error)) {
	if len(os.Args) != 2 || os.Args[1] != role || os.Getenv(roleVariable) != role {
		return
	}
	runtime.LockOSThread()
	unix.CloseOnExec(socketFD)
	for {
		var request R
		fds, err := receive(socketFD, &request)
		if err != nil {
			os.Exit(0)
		}
		answer, err := handle(request, fds)
		r := reply{Data: answer.Data}
		if errno, bare := err.(unix.Errno); bare { //nolint:errorlint // a wrapped one must keep its words
			r.Errno = errno
		} else if err != nil {
			r.Failure = err.Error()
		}
		if send(socketFD, r, answer.FDs) != nil {
			os.Exit(0)
		}
		for _, fd := range append(fds, answer.FDs...) {
			unix.Close(fd)
		}
	}
}

func send(socket int, message any, fds []int) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Sendmsg(socket, data, rights, nil, unix.MSG_NOSIGNAL)
	}
	return err
}

func receive(socket int, message any) (fds []int, err error) {
	data, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4*maxFDs))
	var n, rightsLen, flags int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, rightsLen, flags, _, err = unix.Recvmsg(socket, data, rights, unix.MSG_CMSG_CLOEXEC)
	}
	switch {
	case err != nil:
		return nil, err
	case n == 0:
		return nil, io.EOF
	case flags&unix.MSG_CTRUNC != 0:
		return nil, unix.EMFILE
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err == nil && len(controls) > 0 {
		fds, err = unix.ParseUnixRights(&controls[0])
	}
	return fds, errors.Join(err, json.Unmarshal(data[:n], message))
}
