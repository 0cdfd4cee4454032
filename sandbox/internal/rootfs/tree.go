package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	// maxFileSize bounds a file that cordon reads from an image, such as /etc/passwd.
	maxFileSize = 4 << 20
	// maxEntries bounds the listing of an image's directory.
	maxEntries = 20_000
)

// A Tree is the path of an image's root directory, for reading. Its methods take clean, absolute paths, and follow
// symlinks as a process with that root would, so none leads out of it.
type Tree string

// open returns an O_PATH descriptor, which opens no FIFO or device.
func (t Tree) open(path string) (*os.File, error) {
	root, err := unix.Open(string(t), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: string(t), Err: err}
	}
	defer unix.Close(root)
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// EAGAIN says that a rename or a mount anywhere on the host came between two steps of a path with "..".
	const attempts = 128
	fd, err := unix.Openat2(root, path, &how)
	for i := 1; i < attempts && errors.Is(err, unix.EAGAIN); i++ {
		fd, err = unix.Openat2(root, path, &how)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// IsAbsent reports whether an error of a Tree says that the path leads to no file. EINVAL is for a NUL byte.
func IsAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) ||
		errors.Is(err, unix.ENAMETOOLONG) || errors.Is(err, unix.EINVAL)
}

// Resolve returns where path leads, as a path that goes through no symlink, and describes the file there.
func (t Tree) Resolve(path string) (string, fs.FileInfo, error) {
	f, err := t.open(path)
	if err != nil {
		return "", nil, err
	}
	defer f.Close()
	root, err := t.open("/")
	if err != nil {
		return "", nil, err
	}
	defer root.Close()
	real, realErr := os.Readlink(safefile.FDPath(f.Fd()))
	prefix, prefixErr := os.Readlink(safefile.FDPath(root.Fd()))
	info, err := f.Stat()
	return "/" + strings.TrimPrefix(strings.TrimPrefix(real, prefix), "/"), info, errors.Join(realErr, prefixErr, err)
}

// Lstat describes the file at path, which may be a symlink. A symlink above it is followed.
func (t Tree) Lstat(path string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	dir, err := t.open(filepath.Dir(path))
	if err != nil {
		return stat, err
	}
	defer dir.Close()
	err = unix.Fstatat(int(dir.Fd()), "./"+filepath.Base(path), &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

// ReadFile returns the text of a regular file. If path leads to anything else, or to nothing, the text is empty.
func (t Tree) ReadFile(path string) (string, error) {
	f, err := t.open(path)
	if IsAbsent(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	readable, err := os.Open(safefile.FDPath(f.Fd()))
	if err != nil {
		return "", fmt.Errorf("reading the image's %s: %w", path, err)
	}
	defer readable.Close()
	text, err := io.ReadAll(io.LimitReader(readable, maxFileSize+1))
	if len(text) > maxFileSize {
		return "", fmt.Errorf("the image's %s is larger than %d MiB", path, maxFileSize>>20)
	}
	return string(text), err
}

// ReadDir lists a directory. If path leads to anything else, or to nothing, the list is empty.
func (t Tree) ReadDir(path string) ([]fs.DirEntry, error) {
	f, err := t.open(path + "/.")
	if IsAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The entries of a directory from an os.Root are described at once, and not later by a path that is gone.
	root, err := os.OpenRoot(safefile.FDPath(f.Fd()))
	if err != nil {
		return nil, fmt.Errorf("listing the image's %s: %w", path, err)
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return nil, fmt.Errorf("listing the image's %s: %w", path, err)
	}
	defer dir.Close()
	entries, err := dir.ReadDir(maxEntries + 1)
	switch {
	case len(entries) > maxEntries:
		return nil, fmt.Errorf("the image's %s has more than %d entries", path, maxEntries)
	case errors.Is(err, io.EOF):
		return nil, nil
	}
	return entries, err
}
