// Package safefile reaches files in places that commands can write to, without following a symlink that a
// command may have made. Every lookup uses openat2 with RESOLVE_NO_SYMLINKS, or goes one name at a time.
package safefile

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// Within reports whether path is dir or lies beneath it. Both must be clean. It compares whole components, so
// /work is not within /wo. Every path is within /.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return dir == "/" || found && (rest == "" || rest[0] == '/')
}

// symlinkError is the ELOOP of RESOLVE_NO_SYMLINKS, whose usual text, "too many levels", would mislead.
type symlinkError struct{}

func (symlinkError) Error() string { return "the path goes through a symbolic link" }
func (symlinkError) Unwrap() error { return unix.ELOOP }

// open returns a bare errno. It repeats the call after EINTR, which FUSE and network filesystems can return
// when the Go runtime signals the thread.
func open(path string, flags uint64) (int, error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	for {
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// Open returns an O_PATH descriptor for path. If any component is a symlink, the error wraps ELOOP.
func Open(path string) (int, error) {
	fd, err := open(path, unix.O_PATH)
	if errors.Is(err, unix.ELOOP) {
		err = symlinkError{}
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
	if err := unix.Fstat(fd, &stat); err != nil {
		return stat, &fs.PathError{Op: "fstat", Path: path, Err: err}
	}
	return stat, nil
}

// Lstat describes the file at path, which may be a symlink but may not go through one. Its error is a bare errno.
func Lstat(path string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	fd, err := open(path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return stat, err
	}
	defer unix.Close(fd)
	err = unix.Fstat(fd, &stat)
	return stat, err
}
