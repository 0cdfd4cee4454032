// Package visit makes a few system calls inside a running sandbox's namespaces,
// with the authority of their owner, in a tenth of a millisecond.
package visit

// #cgo CFLAGS: -Wall
// #include <stdlib.h>
// #include "visit.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Door leads into one sandbox, and keeps its namespaces alive. It is safe for concurrent use.
type Door struct {
	mu sync.RWMutex
	// users is -1 for root, who needs no other user namespace. root is the sandbox's root folder.
	users, mounts, network, root int
}

// Open returns the door to the namespaces of a process.
func Open(pid int) (*Door, error) {
	d := &Door{users: -1}
	var err error
	open := func(name string, flags int) int {
		fd, failure := unix.Open(fmt.Sprintf("/proc/%d/%s", pid, name), flags|unix.O_CLOEXEC, 0)
		err = errors.Join(err, failure)
		return fd
	}
	d.mounts, d.network, d.root = open("ns/mnt", unix.O_RDONLY), open("ns/net", unix.O_RDONLY), open("root", unix.O_PATH)
	if err == nil && os.Geteuid() != 0 {
		// Not the init's own user namespace, which is nested in this one.
		// A failed ioctl returns 0, which Close must not take for a descriptor.
		var users int
		if users, err = unix.IoctlRetInt(d.mounts, unix.NS_GET_USERNS); err == nil {
			d.users = users
		}
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("opening the sandbox's namespaces: %w", err)
	}
	return d, nil
}

// Close waits for visits that are under way. Later ones fail.
func (d *Door) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, fd := range []*int{&d.users, &d.mounts, &d.network, &d.root} {
		if *fd >= 0 {
			unix.Close(*fd)
		}
		*fd = -1
	}
}

// Socket returns a new, non-blocking socket in the sandbox's network namespace.
func (d *Door) Socket(domain, kind, protocol int) (*os.File, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	fd := C.cordon_visit_socket(C.int(d.users), C.int(d.network), C.int(domain), C.int(kind), C.int(protocol))
	if fd < 0 {
		return nil, os.NewSyscallError("socket", unix.Errno(-fd))
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

// Open opens an absolute path of the sandbox, through no link.
func (d *Door) Open(path string, flags int) (int, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	fd, err := unix.Openat2(d.root, "."+path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// A Place is a path from an open folder of the sandbox, or an absolute one from the root of its mounts.
type Place struct {
	Dir  int
	Path string
}

// A Bind mounts From, with the mounts beneath it, on Onto. Neither may go through a link, and either may be one.
type Bind struct {
	From, Onto Place
	// FromIfDir, if set, takes the place of From.Path where Onto is a folder.
	FromIfDir string
	// ReadOnly also turns off setuid bits and devices.
	ReadOnly bool
}

// Mount makes the binds in order, and returns how each went.
func (d *Door) Mount(binds []Bind) ([]error, error) { return d.mount(binds, 0) }

// Import is Mount for sources that are absolute paths of the host.
func (d *Door) Import(binds []Bind) ([]error, error) { return d.mount(binds, 1) }

func (d *Door) mount(binds []Bind, fromHost C.int) ([]error, error) {
	var texts []*C.char
	text := func(s string) *C.char {
		if s == "" {
			return nil
		}
		texts = append(texts, C.CString(s))
		return texts[len(texts)-1]
	}
	defer func() {
		for _, t := range texts {
			C.free(unsafe.Pointer(t))
		}
	}()
	list := make([]C.struct_cordon_bind, len(binds))
	for i, b := range binds {
		list[i] = C.struct_cordon_bind{
			from_dir: C.int(b.From.Dir), onto_dir: C.int(b.Onto.Dir), from: text(b.From.Path), from_if_dir: text(b.FromIfDir), onto: text(b.Onto.Path), tree: -1,
		}
		if b.ReadOnly {
			list[i].read_only = 1
		}
	}

	d.mu.RLock()
	defer d.mu.RUnlock()
	if result := C.cordon_visit_bind(C.int(d.users), C.int(d.mounts), unsafe.SliceData(list), C.int(len(list)), fromHost); result < 0 {
		return nil, fmt.Errorf("entering the sandbox's mounts: %w", unix.Errno(-result))
	}
	outcomes := make([]error, len(list))
	for i, b := range list {
		if b.error != 0 {
			outcomes[i] = unix.Errno(b.error)
		}
	}
	return outcomes, nil
}
