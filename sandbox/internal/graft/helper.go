package graft

// extern int cordon_graft_error;
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/visit"
)

// Main runs the helper and does not return. Exiting closes the descriptors that it opens.
func Main() {
	// Namespaces and filesystem ids belong to a thread.
	runtime.LockOSThread()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run() error {
	// Without its own namespace, the helper would mount on the host.
	if C.cordon_graft_error != -1 {
		return fmt.Errorf("entering the sandbox's namespace: %w", unix.Errno(C.cordon_graft_error))
	}
	var tree Tree
	if err := json.NewDecoder(os.Stdin).Decode(&tree); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	whole, err := assemble(tree.Mounts)
	if err != nil {
		return err
	}

	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(mountNamespaceFD, unix.CLONE_NEWNS)); err != nil {
		return fmt.Errorf("joining the sandbox's mounts: %w", err)
	}
	top := tree.Mounts[0].Path
	if tree.Tmpfs != "" {
		if err := makeMountPoint(tree, top); err != nil {
			return err
		}
	}
	return move(whole, top)
}

// assemble stacks the mounts here, where no job can look, and returns a copy of
// the result. A job must never see the folder before what hides parts of it.
func assemble(mounts []Mount) (int, error) {
	copies := make([]int, len(mounts))
	for i, m := range mounts {
		var err error
		if copies[i], err = detach(m); err != nil {
			return -1, err
		}
	}
	for i, m := range mounts {
		if err := move(copies[i], m.Path); err != nil {
			return -1, fmt.Errorf("%s: %w", m.Path, err)
		}
	}
	return clone(copies[0])
}

func clone(fd int) (int, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	return tree, os.NewSyscallError("open_tree", err)
}

// copySource returns a mount of m's source that is attached nowhere.
func copySource(m Mount) (int, error) {
	if m.Copy > 0 {
		return mountNamespaceFD + m.Copy, nil
	}
	source, err := safefile.Open(m.Source)
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil || stat.Dev != m.Dev || stat.Ino != m.Ino {
		return -1, fmt.Errorf("%s changed while it was being mounted", m.Source)
	}
	return clone(source)
}

func detach(m Mount) (int, error) {
	tree, err := copySource(m)
	if err != nil {
		return -1, err
	}
	const wholeTree = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	if err := unix.MountSetattr(tree, "", wholeTree, &unix.MountAttr{Attr_set: m.Attributes}); err != nil || m.UIDs == nil {
		return tree, os.NewSyscallError("mount_setattr", err)
	}

	users, err := visit.UserNamespace(m.UIDs, m.GIDs)
	if err != nil {
		return -1, err
	}
	err = unix.MountSetattr(tree, "", wholeTree, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users)})
	if err != nil && m.Attributes&unix.MOUNT_ATTR_RDONLY == 0 {
		// In libcontainer's words, so that one test recognises both.
		return -1, fmt.Errorf("failed to set MOUNT_ATTR_IDMAP on %s: %w", m.Path, err)
	}
	return tree, nil
}

func move(tree int, path string) error {
	target, err := safefile.Open(path)
	if err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}

// makeMountPoint acts as the sandbox's user, the only one that its tmpfs knows.
func makeMountPoint(tree Tree, path string) error {
	if err := errors.Join(unix.Setfsgid(tree.Owner.GID), unix.Setfsuid(tree.Owner.UID)); err != nil {
		return err
	}
	return safefile.MakeMountPoint(tree.Tmpfs, strings.TrimPrefix(path, tree.Tmpfs+"/"), true, tree.Owner)
}
