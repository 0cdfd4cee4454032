// Package safefile reaches files in places that commands can write to, without
// following a link that one of them may have made.
package safefile

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// errLink says that a path has a symbolic link in it.
var errLink = errors.New("the path goes through a symbolic link")

// Within reports whether path is dir or lies beneath it. It compares by component: /work is not within /wo.
func Within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// Open returns an O_PATH descriptor for path, which must have no link in any component.
func Open(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ELOOP) {
		err = errLink
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// Stat describes the file that Open finds.
func Stat(path string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	fd, err := Open(path)
	if err != nil {
		return stat, err
	}
	defer unix.Close(fd)
	err = os.NewSyscallError("fstat", unix.Fstat(fd, &stat))
	return stat, err
}

// Owner is who gets the files that MakeMountPoint creates.
type Owner struct{ UID, GID int }

// MakeMountPoint makes root/rel a directory, or else a regular file. Whatever
// stands in the way is renamed, with the suffix ".displaced".
func MakeMountPoint(root, rel string, isDir bool, owner Owner) error {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	names := strings.Split(rel, "/")
	for i := 0; i < len(names) && err == nil; i++ {
		kind := uint32(unix.S_IFDIR)
		if i == len(names)-1 && !isDir {
			kind = unix.S_IFREG
		}
		parent := dir
		dir, err = ensure(parent, names[i], kind, owner)
		unix.Close(parent)
	}
	if err != nil {
		return &fs.PathError{Op: "make mount point", Path: root + "/" + rel, Err: err}
	}
	return unix.Close(dir)
}

func ensure(dir int, name string, kind uint32, owner Owner) (int, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Mode&unix.S_IFMT != kind {
		if err = displace(dir, name); err == nil {
			err = unix.ENOENT
		}
	}
	if errors.Is(err, unix.ENOENT) {
		err = create(dir, name, kind, owner)
	}
	if err != nil {
		return -1, err
	}
	// If a link has taken its place meanwhile, this opens the link, and the next step fails on it.
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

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
	// Another sandbox with the same home may be making it too.
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return unix.Fchownat(dir, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}
