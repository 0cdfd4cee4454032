package nsops

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A Mount describes a recursive bind mount of a host file.
type Mount struct {
	// Source is the host path, which must go through no symlink and must still be the file Dev and Ino.
	Source   string
	Dev, Ino uint64
	// Detached, if set, is a detached mount to use in place of Source. The caller closes it.
	Detached *os.File `json:"-"`

	// Path is where the mount goes.
	Path     string
	Writable bool
	// IDMap, if set, makes it an id-mapped mount. Only root may set it. If the filesystem does not support that,
	// a writable mount fails with an *IDMapError. A read-only mount is made without the mapping, which lets
	// commands read less, and never more.
	IDMap *IDMap
}

// Attributes returns the MOUNT_ATTR_ flags that every bind mount of a sandbox has.
func Attributes(writable bool) uint64 {
	if writable {
		return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	}
	return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY
}

// A MountNamespace is a mount namespace that shows the host's files, and in which mounts can be made without
// the host or any job seeing them.
type MountNamespace struct{ target }

// UnshareThread moves the calling thread into a new mount namespace, and returns that namespace. The goroutine
// must be locked to its thread for good, and the process must have CAP_SYS_ADMIN.
//
// The mounts are slaves of the host's, so that the namespace keeps no filesystem busy that the host unmounts.
func UnshareThread() (MountNamespace, error) {
	none := MountNamespace{target{noFD, noFD}}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return none, os.NewSyscallError("unshare(CLONE_NEWNS)", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return none, os.NewSyscallError("mount", err)
	}
	const path = "/proc/thread-self/ns/mnt"
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return none, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return MountNamespace{target{noFD, fd}}, nil
}

// Clone returns a detached copy of the mounts at and beneath an open file of the namespace.
func (ns MountNamespace) Clone(fd int) (int, error) { return ns.cloneTree(fd) }

// Stack makes the mounts in order, and returns a descriptor for the first one.
func (ns MountNamespace) Stack(mounts ...Mount) (int, error) {
	// Every source is copied first, because an earlier mount may cover the source of a later one.
	trees := make([]int, 0, len(mounts))
	defer func() {
		for _, tree := range trees {
			unix.Close(tree)
		}
	}()
	for _, m := range mounts {
		tree, err := ns.detach(m)
		if err != nil {
			return noFD, err
		}
		trees = append(trees, tree)
	}
	for i, m := range mounts {
		if err := ns.moveTo(trees[i], m.Path); err != nil {
			return noFD, fmt.Errorf("%s: %w", m.Path, err)
		}
	}
	first := trees[0]
	trees = trees[1:]
	return first, nil
}

// detach returns a detached mount of m's source, with m's attributes and id mapping.
func (ns MountNamespace) detach(m Mount) (int, error) {
	tree, err := ns.cloneSource(m)
	if err != nil {
		return noFD, err
	}
	err = ns.setAttributes(tree, Attributes(m.Writable))
	if err == nil && m.IDMap != nil {
		err = m.IDMap.apply(tree, m.Path)
	}
	if _, unsupported := errors.AsType[*IDMapError](err); err == nil || unsupported && !m.Writable {
		return tree, nil
	}
	unix.Close(tree)
	return noFD, err
}

func (ns MountNamespace) cloneSource(m Mount) (int, error) {
	if m.Detached != nil {
		fd, err := unix.FcntlInt(m.Detached.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return noFD, os.NewSyscallError("fcntl(F_DUPFD_CLOEXEC)", err)
		}
		return fd, nil
	}
	source, err := ns.openPath(PathAt{unix.AT_FDCWD, m.Source}, 0)
	if err != nil {
		return noFD, err
	}
	defer unix.Close(source)
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return noFD, &fs.PathError{Op: "fstat", Path: m.Source, Err: err}
	}
	if stat.Dev != m.Dev || stat.Ino != m.Ino {
		return noFD, fmt.Errorf("%s changed while it was being mounted", m.Source)
	}
	return ns.cloneTree(source)
}

// moveTo attaches a detached mount at an absolute path that has no symlink in it.
func (t target) moveTo(tree int, path string) error {
	onto, err := t.openPath(PathAt{unix.AT_FDCWD, path}, 0)
	if err != nil {
		return err
	}
	defer unix.Close(onto)
	return t.moveTree(tree, onto)
}
