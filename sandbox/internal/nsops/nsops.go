// Package nsops acts inside the namespaces of a running sandbox: it makes sockets, opens files and adds mounts.
//
// The sandbox's pid 1 has no capabilities, and a Go process cannot join a user or mount namespace. So each
// operation runs in a short-lived child that shares this process's memory and descriptors, joins the namespaces
// with setns, makes its system calls and exits (run_in_ns in nsops.c). That takes about 0.1 ms.
package nsops

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrClosed is returned by every method of a Namespaces that has been closed.
var ErrClosed = errors.New("the sandbox's namespaces are closed")

// Namespaces holds a sandbox's namespaces open. It is safe for concurrent use.
type Namespaces struct {
	// mu is held for reading while the descriptors are in use, so that Close cannot free their numbers.
	mu     sync.RWMutex
	closed bool
	// user is noFD for root. root is the sandbox's root directory.
	user, mount, network, root int
}

// Open opens the namespaces and the root directory of a process.
func Open(pid int) (*Namespaces, error) {
	n := &Namespaces{user: noFD, mount: noFD, network: noFD, root: noFD}
	if err := n.open(pid); err != nil {
		n.Close()
		return nil, fmt.Errorf("opening the sandbox's namespaces: %w", err)
	}
	return n, nil
}

// open stores a descriptor only after its call has succeeded. Some failed calls return 0, which Close would
// take for standard input.
func (n *Namespaces) open(pid int) error {
	for _, file := range []struct {
		fd    *int
		name  string
		flags int
	}{{&n.mount, "ns/mnt", unix.O_RDONLY}, {&n.network, "ns/net", unix.O_RDONLY}, {&n.root, "root", unix.O_PATH}} {
		path := fmt.Sprintf("/proc/%d/%s", pid, file.name)
		fd, err := unix.Open(path, file.flags|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
		*file.fd = fd
	}
	if os.Geteuid() == 0 {
		return nil
	}
	// The user namespace that owns the mounts is wanted. That of pid 1 is nested inside it.
	fd, err := unix.IoctlRetInt(n.mount, unix.NS_GET_USERNS)
	if err != nil {
		return os.NewSyscallError("ioctl(NS_GET_USERNS)", err)
	}
	n.user = fd
	return nil
}

// Close waits for the operations that are under way, and releases the namespaces. It may be called again.
func (n *Namespaces) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return
	}
	n.closed = true
	for _, fd := range []int{n.user, n.mount, n.network, n.root} {
		if fd != noFD {
			unix.Close(fd)
		}
	}
}

// whileOpen calls use with the descriptors held open.
func whileOpen[T any](n *Namespaces, use func() (T, error)) (T, error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if n.closed {
		var none T
		return none, ErrClosed
	}
	return use()
}

func (n *Namespaces) mounts() target { return target{n.user, n.mount} }

// Socket returns a new, non-blocking socket in the sandbox's network namespace.
func (n *Namespaces) Socket(domain, kind, protocol int) (*os.File, error) {
	return whileOpen(n, func() (*os.File, error) {
		fd, err := target{n.user, n.network}.socket(domain, kind, protocol)
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), "socket"), nil
	})
}

// A PathAt is a path relative to an open directory, as openat takes it.
type PathAt struct {
	Dir  int
	Path string
}

// At returns the PathAt for an absolute path in the sandbox.
func (n *Namespaces) At(path string) PathAt { return PathAt{Dir: n.root, Path: "." + path} }

// Open opens an absolute path in the sandbox, following no symlink. After an error the descriptor is -1.
func (n *Namespaces) Open(path string, flags int) (int, error) {
	fd, err := whileOpen(n, func() (int, error) { return n.openAt(n.At(path), flags) })
	if err != nil {
		return noFD, &fs.PathError{Op: "open", Path: path, Err: errnoOf(err)}
	}
	return fd, nil
}

// openAt opens a path without following any symlink. mu must be held.
func (n *Namespaces) openAt(at PathAt, flags int) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(at.Dir, at.Path, &how)
	if errors.Is(err, unix.EACCES) && flags&unix.O_PATH != 0 {
		// A command can take the search permission from an unprivileged user's own directory. Inside the user
		// namespace we have CAP_DAC_OVERRIDE over that user's files.
		return n.mounts().openPath(at, flags)
	}
	return fd, err
}

// errnoOf returns the errno inside err, or err itself if it has none.
func errnoOf(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
