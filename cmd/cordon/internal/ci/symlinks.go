package ci

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

// maxSymlinks is the kernel's limit on the symlinks in one path.
const maxSymlinks = 40

// commandsControl reports whether a command may have made path. If p is nil, that is assumed of every path.
func commandsControl(path string, p *policy.Policy) bool {
	return p == nil || p.CanWrite(path) || path == p.Workspace || strings.HasPrefix(path, p.Workspace+"/")
}

// resolve returns path with the operator's symlinks followed, and refuses a symlink that a command may have made.
// It is for files that cordon writes. Policy.Trust is only for reading: it follows a command's symlink if that leads
// into a mount, even a read-only one.
func resolve(path string, p *policy.Policy) (string, error) {
	if !filepath.IsAbs(path) {
		// filepath.Abs would prefer $PWD, which may go through symlinks.
		current, err := syscall.Getwd()
		if errors.Is(err, unix.ENOENT) {
			return "", fmt.Errorf("%s: the current directory no longer exists", path)
		}
		if err != nil {
			return "", os.NewSyscallError("getcwd", err)
		}
		path = current + "/" + path
	}
	done, rest := "/", strings.Split(path, "/")
	for followed := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR):
			// It is not a symlink. If it is missing, opening the path will say so.
			done = next
			continue
		case err != nil:
			return "", err
		case commandsControl(next, p):
			return "", fmt.Errorf("%s is a symbolic link that a command may have made, "+
				"so cordon does not follow it", next)
		case followed == maxSymlinks:
			return "", &fs.PathError{Op: "open", Path: path, Err: unix.ELOOP}
		case filepath.IsAbs(target):
			done = "/"
		}
		followed++
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// openFile opens the path that resolve returns. RESOLVE_NO_SYMLINKS refuses a symlink that has appeared since.
func openFile(path string, flags uint64, p *policy.Policy) (*os.File, error) {
	path, err := resolve(path, p)
	if err != nil {
		return nil, err
	}
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o600
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
