package nsops

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// This file builds a root filesystem in a mount namespace that no process is in, and makes it a sandbox's root.

// NewMountNamespace returns a copy of the host's mount namespace, which lives until Close. An unprivileged user's is
// owned by a new user namespace that has only that user's ids.
//
// The mounts are slaves of the host's, so that the namespace keeps no filesystem busy that the host unmounts.
func NewMountNamespace() (MountNamespace, error) {
	ns := MountNamespace{target{noFD, noFD}}
	var uidMap, gidMap string
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		uidMap, gidMap = fmt.Sprintln(uid, uid, 1), fmt.Sprintln(gid, gid, 1)
	}
	fd, err := newMountNamespace(uidMap, gidMap)
	if err != nil {
		return ns, err
	}
	if uidMap != "" {
		user, err := unix.IoctlRetInt(fd, unix.NS_GET_USERNS)
		if err != nil {
			unix.Close(fd)
			return ns, os.NewSyscallError("ioctl(NS_GET_USERNS)", err)
		}
		ns.user = user
	}
	ns.fd = fd
	return ns, nil
}

// Close releases a namespace that NewMountNamespace returned, which unmounts what was mounted in it.
func (ns MountNamespace) Close() {
	for _, fd := range []int{ns.user, ns.fd} {
		if fd != noFD {
			unix.Close(fd)
		}
	}
}

// Open returns an O_PATH descriptor for a path of the namespace that goes through no symlink.
func (ns MountNamespace) Open(at PathAt) (int, error) { return ns.openPath(at, 0) }

// MountFilesystem mounts a new filesystem, nosuid and nodev, and returns an O_PATH descriptor for its root.
// The options may name this process's descriptors as /proc/self/fd/N.
func (ns MountNamespace) MountFilesystem(kind, options string, at PathAt) (int, error) {
	onto, err := ns.openPath(at, unix.O_DIRECTORY)
	if err != nil {
		return noFD, err
	}
	defer unix.Close(onto)
	if err := ns.mount(kind, options, onto); err != nil {
		return noFD, err
	}
	return ns.openPath(at, unix.O_DIRECTORY)
}

// BindAll makes the binds in order, and fails if any of them does.
func (ns MountNamespace) BindAll(binds []Bind) error { return ns.bindEvery(binds) }

func (t target) bindEvery(binds []Bind) error {
	outcomes, err := t.bindAll(binds)
	for i, failure := range outcomes {
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("mounting %s: %w", binds[i].From.Path, failure))
		}
	}
	return err
}

// AttachDetached attaches a detached mount at an absolute path in the sandbox. The descriptor then refers to the
// attached mount.
func (n *Namespaces) AttachDetached(tree int, path string, writable bool) error {
	_, err := whileOpen(n, func() (struct{}, error) {
		if err := n.mounts().setAttributes(tree, Attributes(writable)); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, n.mounts().moveTo(tree, path)
	})
	return err
}

// PivotRoot makes the mount at newRoot the root directory of the sandbox's processes, and detaches the old root.
// The mounts at and beneath each of the kept paths are first copied to the same path in the new root, which must exist.
func (n *Namespaces) PivotRoot(newRoot string, kept []string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return ErrClosed
	}
	root, err := n.openAt(n.At(newRoot), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return os.NewSyscallError("openat2", errnoOf(err))
	}
	var binds []Bind
	for _, path := range kept {
		binds = append(binds, Bind{From: n.At(path), Onto: PathAt{Dir: root, Path: "." + path}})
	}
	err = n.mounts().bindEvery(binds)
	if err == nil {
		err = n.mounts().pivotRoot(root)
	}
	if err != nil {
		unix.Close(root)
		return err
	}
	unix.Close(n.root)
	n.root = root
	return nil
}
