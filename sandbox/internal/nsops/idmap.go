package nsops

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// An IDMap shows the files of Owner as belonging to Sandbox, the host ids of root's commands.
type IDMap struct{ Owner, Sandbox safefile.Owner }

// An IDMapError says that a filesystem at or beneath Path does not support id-mapped mounts.
type IDMapError struct {
	Path string
	Err  error
}

func (e *IDMapError) Error() string {
	return fmt.Sprintf("the filesystem of %s (or one mounted beneath it) does not support id-mapped mounts, which "+
		"root needs in order to write there under an unprivileged uid: run cordon as the directory's owner instead "+
		"of root, or move the directory to ext4, XFS or Btrfs", e.Path)
}

func (e *IDMapError) Unwrap() error { return e.Err }

// Check returns an *IDMapError if the host path cannot be mounted with this mapping. It mounts nothing.
func (m IDMap) Check(path string) error {
	source, err := safefile.Open(path)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	tree, err := unix.OpenTree(source, "", flags)
	if errors.Is(err, unix.EPERM) {
		// Root in a container without CAP_SYS_ADMIN can make no id-mapped mount at all.
		return &IDMapError{path, os.NewSyscallError("open_tree", err)}
	}
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(tree)
	return m.apply(tree, path)
}

// apply maps the ids of a detached mount. path is for the error.
func (m IDMap) apply(tree int, path string) error {
	userns, err := m.UserNamespace()
	if err != nil {
		return err
	}
	defer userns.Close()
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd())}
	err = os.NewSyscallError("mount_setattr", unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr))
	// EINVAL is for a filesystem without support. EPERM is for one that is id-mapped already, or that belongs to
	// a user namespace in which we have no capabilities.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) {
		return &IDMapError{path, err}
	}
	return err
}

// UserNamespace returns a new user namespace with this mapping, which is how mount_setattr takes it.
//
// libcontainer can make one too, but it executes this program again under ptrace. That fails under strace -f,
// with Yama's ptrace_scope at 3, and when only the workspace's owner may execute the program.
func (m IDMap) UserNamespace() (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	parent, child := os.NewFile(uintptr(pair[0]), "parent"), pair[1]
	defer parent.Close()
	defer unix.Close(child)

	// Only a process outside the namespace may write its maps, and only while a process inside it lives.
	// shutdown cannot fail on a connected socket. Unlike close, it also works while a forked child has a copy.
	ended := make(chan error, 1)
	go func() {
		err := holdUserNamespace(child)
		_ = unix.Shutdown(child, unix.SHUT_RDWR)
		ended <- err
	}()
	userns, err := m.writeMaps(parent)
	_ = unix.Shutdown(pair[0], unix.SHUT_RDWR)
	childErr := <-ended
	if err != nil {
		// EPIPE only says that we gave up first.
		if errors.Is(childErr, unix.EPIPE) {
			childErr = nil
		}
		return nil, fmt.Errorf("making a user namespace for an id-mapped mount: %w", cmp.Or(childErr, err))
	}
	return userns, nil
}

// writeMaps reads a pid from the socket, maps the ids of that process's user namespace, and opens the namespace.
func (m IDMap) writeMaps(socket *os.File) (*os.File, error) {
	var pid int32
	if err := binary.Read(socket, binary.NativeEndian, &pid); err != nil {
		return nil, err
	}
	dir := fmt.Sprintf("/proc/%d/", pid)
	if err := os.WriteFile(dir+"uid_map", formatMap(m.Owner.UID, m.Sandbox.UID), 0); err != nil {
		return nil, err
	}
	if err := os.WriteFile(dir+"gid_map", formatMap(m.Owner.GID, m.Sandbox.GID), 0); err != nil {
		return nil, err
	}
	return os.Open(dir + "ns/user")
}

// formatMap returns a uid_map or gid_map that maps owner to sandbox. The other ids below sandbox map to
// themselves, because not even a directory's owner can delete a file whose id has no mapping.
func formatMap(owner, sandbox int) []byte {
	text := fmt.Appendln(nil, owner, sandbox, 1)
	for _, span := range [][2]int{{0, min(owner, sandbox)}, {owner + 1, sandbox}} {
		if from, to := span[0], span[1]; from < to {
			text = fmt.Appendln(text, from, from, to-from)
		}
	}
	return text
}
