package nsops

import (
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A MountTree is a mount followed by the mounts inside it. Each comes after the mounts that contain it.
type MountTree []Mount

// Attach adds the tree to the sandbox in one step. The mount point of the first mount must exist.
//
// A job must never see a directory before the mounts that hide parts of it. So the tree is put together in a
// private copy of the host's mount namespace, and one move_mount then attaches a copy of the whole.
func (n *Namespaces) Attach(tree MountTree) error {
	_, err := whileOpen(n, func() (struct{}, error) {
		whole, err := assemble(n.user, tree)
		if err != nil {
			return struct{}{}, err
		}
		defer unix.Close(whole)
		return struct{}{}, n.mounts().moveTo(whole, tree[0].Path)
	})
	return err
}

// assemble returns the tree as one detached mount. An unprivileged user may copy only the mounts of a namespace
// that a user namespace of theirs owns, which is why the copy is made inside user.
func assemble(user int, tree MountTree) (int, error) {
	fd, err := copyMountNamespace(user)
	if err != nil {
		return noFD, err
	}
	defer unix.Close(fd)
	private := MountNamespace{target{user, fd}}
	top, err := private.Stack(tree...)
	if err != nil {
		return noFD, err
	}
	defer unix.Close(top)
	return private.Clone(top)
}

// MakeMountPoint makes path a directory. It lies beneath tmpfs, which is a tmpfs that the sandbox mounted.
func (n *Namespaces) MakeMountPoint(tmpfs, path string, owner safefile.Owner) error {
	dir, err := n.Open(tmpfs, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	create := func() error { return safefile.MakeMountPointAt(dir, strings.TrimPrefix(path, tmpfs+"/"), true, owner) }
	if os.Geteuid() == owner.UID {
		return create()
	}
	// The tmpfs can store only the ids of the sandbox's user namespace. Creating a file as root gives EOVERFLOW.
	return withFilesystemIDs(owner, create)
}

// filesystemIDsMu keeps one withFilesystemIDs from saving the dumpable flag while another has it cleared.
var filesystemIDsMu sync.Mutex

// withFilesystemIDs calls work on a thread whose filesystem uid and gid are the owner's.
func withFilesystemIDs(owner safefile.Owner, work func() error) error {
	done := make(chan error, 1)
	go func() {
		// The thread is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		if err := setFilesystemIDs(owner); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	return <-done
}

// setFilesystemIDs changes the calling thread's ids. The kernel then clears the dumpable flag of the whole
// process, which would turn off an embedder's core dumps, so the flag is put back.
func setFilesystemIDs(owner safefile.Owner) error {
	filesystemIDsMu.Lock()
	defer filesystemIDsMu.Unlock()
	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	if err != nil {
		return os.NewSyscallError("prctl(PR_GET_DUMPABLE)", err)
	}
	if err := unix.Setfsgid(owner.GID); err != nil {
		return os.NewSyscallError("setfsgid", err)
	}
	if err := unix.Setfsuid(owner.UID); err != nil {
		return os.NewSyscallError("setfsuid", err)
	}
	if dumpable != 1 {
		return nil
	}
	return os.NewSyscallError("prctl(PR_SET_DUMPABLE)", unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
}
