package nsops

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Symlink creates a symlink at path, with the directories above it. It lies beneath private, which is the sandbox's
// home or one of its tmpfs mounts. Jobs may be changing that directory, so Symlink follows no symlink, enters no other
// mount, and replaces nothing but another symlink.
func (n *Namespaces) Symlink(private, path, target string, owner safefile.Owner) error {
	top, err := n.Open(private, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	create := func() error {
		if err := symlinkBeneath(top, strings.TrimPrefix(path, private+"/"), target); err != nil {
			return &fs.PathError{Op: "symlink", Path: path, Err: err}
		}
		return nil
	}
	if os.Geteuid() == owner.UID {
		return create()
	}
	return withFilesystemIDs(owner, create)
}

func symlinkBeneath(dir int, rel, target string) error {
	name, rest, isParent := strings.Cut(rel, "/")
	if !isParent {
		return replaceSymlink(dir, name, target)
	}
	err := unix.Mkdirat(dir, name, 0o755)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	child, err := unix.Openat2(dir, name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV | unix.RESOLVE_BENEATH,
	})
	if err != nil {
		return err
	}
	defer unix.Close(child)
	return symlinkBeneath(child, rest, target)
}

func replaceSymlink(dir int, name, target string) error {
	old := make([]byte, unix.PathMax)
	// If readlinkat(2) fails, there is no symlink to replace, and symlinkat(2) reports whatever is wrong.
	if size, err := unix.Readlinkat(dir, name, old); err == nil {
		if string(old[:size]) == target {
			return nil
		}
		if err := unix.Unlinkat(dir, name, 0); err != nil {
			return err
		}
	}
	return unix.Symlinkat(target, dir, name)
}
