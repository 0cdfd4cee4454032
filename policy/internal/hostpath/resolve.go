// Package hostpath looks at the host's file system for package policy: where a path leads, which files are behind
// a program's name, and what a read-only toolchain needs. It decides nothing about who may reach a path.
//
// A function here says that a path is missing only if the kernel said so. Any other failure, such as EMFILE or EIO,
// is returned as an error.
package hostpath

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxSymlinks is the kernel's limit on the symlinks in one path.
const maxSymlinks = 40

// A Symlink is one that a path goes through. Both fields are absolute and have no symlink among their parents.
type Symlink struct{ Path, Target string }

// Resolved is where a path leads.
type Resolved struct {
	// Path is absolute and clean. It goes through no symlink, as far as it could be followed.
	Path string
	// Symlinks lists those that were followed.
	Symlinks []Symlink
	// Exists is false if a component is missing or could not be reached. The rest of Path is then as written.
	Exists bool
	// Unsearchable is the directory in which a lookup failed with EACCES, if any. What lies beneath it is unknown,
	// and may include symlinks.
	Unsearchable string
}

// Resolve follows an absolute path as the kernel would, one component at a time.
func Resolve(path string) (Resolved, error) {
	w := walker{Resolved: Resolved{Exists: true}}
	end, err := w.walk("/", path)
	if err != nil {
		return Resolved{}, err
	}
	w.Path = end
	return w.Resolved, nil
}

// ResolveFromCwd is Resolve for a path that may be relative to the current directory.
func ResolveFromCwd(path string) (Resolved, error) {
	if filepath.IsAbs(path) {
		return Resolve(path)
	}
	dir, err := Cwd()
	if err != nil {
		return Resolved{}, fmt.Errorf("%s: %w", path, err)
	}
	return Resolve(dir + "/" + path)
}

// ErrNoCwd is the error of Cwd in a directory that has been removed.
var ErrNoCwd = errors.New("the current directory no longer exists")

// Cwd returns the current directory from getcwd(2). os.Getwd would prefer $PWD, which may go through symlinks.
func Cwd() (string, error) {
	dir, err := syscall.Getwd()
	if errors.Is(err, syscall.ENOENT) {
		return "", ErrNoCwd
	}
	if err != nil {
		return "", fmt.Errorf("finding the current directory: %w", err)
	}
	return dir, nil
}

type walker struct {
	Resolved
	followed int
}

// walk returns where path leads from dir.
func (w *walker) walk(dir, path string) (string, error) {
	if filepath.IsAbs(path) {
		dir = "/"
	}
	for name := range strings.SplitSeq(path, "/") {
		next := filepath.Join(dir, name)
		if !w.Exists || name == "" || name == "." || name == ".." {
			dir = next
			continue
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL): // It exists, and is not a symlink.
		case errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR):
			w.Exists = false
		case errors.Is(err, fs.ErrPermission):
			w.Exists, w.Unsearchable = false, dir
		case err != nil:
			return "", err
		case w.followed == maxSymlinks:
			return "", fmt.Errorf("%s: %w", next, syscall.ELOOP)
		default:
			w.followed++
			end, err := w.walk(dir, target)
			if err != nil {
				return "", err
			}
			w.Symlinks = append(w.Symlinks, Symlink{Path: next, Target: end})
			next = end
		}
		dir = next
	}
	return dir, nil
}

// IsMissing reports whether err says that a path leads to no file, as opposed to a failure to find out.
func IsMissing(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	missing := []syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG}
	return ok && slices.Contains(missing, errno)
}

// IsDir reports whether path is a directory, and not a symlink to one. A missing path is no error.
func IsDir(path string) (bool, error) {
	info, err := os.Lstat(path)
	if IsMissing(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return info.IsDir(), nil
}
