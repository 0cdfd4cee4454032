package safefile

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// An Owner is a uid and a gid on the host.
type Owner struct{ UID, GID int }

// MakeMountPoint makes root/rel a directory, or else a regular file, and gives what it creates to owner. Whatever
// is in the way, such as a symlink that a command left, is renamed with the suffix ".displaced".
func MakeMountPoint(root, rel string, isDir bool, owner Owner) error {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: root, Err: err}
	}
	defer unix.Close(dir)
	if err := MakeMountPointAt(dir, rel, isDir, owner); err != nil {
		return fmt.Errorf("in %s: %w", root, err)
	}
	return nil
}

// MakeMountPointAt is MakeMountPoint beneath an open directory.
func MakeMountPointAt(root int, rel string, isDir bool, owner Owner) error {
	names := strings.Split(rel, "/")
	parent := root
	for i, name := range names {
		kind := uint32(unix.S_IFDIR)
		if i == len(names)-1 && !isDir {
			kind = unix.S_IFREG
		}
		next, err := ensure(parent, name, kind, owner)
		if parent != root {
			unix.Close(parent)
		}
		if err != nil {
			return &fs.PathError{Op: "make mount point", Path: rel, Err: err}
		}
		parent = next
	}
	unix.Close(parent)
	return nil
}

// ensure makes name a file of this kind, and returns an O_PATH descriptor for it.
func ensure(dir int, name string, kind uint32, owner Owner) (int, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	missing := errors.Is(err, unix.ENOENT)
	if err != nil && !missing {
		return -1, err
	}
	if !missing && stat.Mode&unix.S_IFMT != kind {
		if err := displace(dir, name); err != nil {
			return -1, err
		}
		missing = true
	}
	if missing {
		if err := create(dir, name, kind, owner); err != nil {
			return -1, err
		}
	}
	// If a symlink has taken the file's place meanwhile, this opens the symlink, and the next step fails on it.
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// displace renames name to a name that is free. The loop ends with ENAMETOOLONG at the latest.
func displace(dir int, name string) error {
	for aside := name; ; {
		aside += ".displaced"
		if err := unix.Renameat2(dir, name, dir, aside, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
}

func create(dir int, name string, kind uint32, owner Owner) error {
	var err error
	if kind == unix.S_IFDIR {
		err = unix.Mkdirat(dir, name, 0o755)
	} else {
		err = unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
	}
	// Another sandbox with the same home may be creating it too.
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return unix.Fchownat(dir, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}
