package ci

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// inReach reports whether a command may have made path. With no policy to say, any may have.
func inReach(path string, p *policy.Policy) bool {
	return p == nil || p.CanWrite(path) || path == p.Workspace || strings.HasPrefix(path, p.Workspace+"/")
}

// resolve returns path with the operator's links followed, and refuses any other.
// Policy.Trust is for reading: it follows a command's link into a read-only mount.
func resolve(path string, p *policy.Policy) (string, error) {
	if !filepath.IsAbs(path) {
		// Not filepath.Abs: that goes by $PWD, which may hold links.
		current, err := syscall.Getwd()
		if err != nil {
			return "", fmt.Errorf("%s: the current directory no longer exists", path)
		}
		path = current + "/" + path
	}
	done, rest := "/", strings.Split(path, "/")
	for followed := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		switch {
		case err != nil: // opening it will tell whether it is missing or just no link
			done = next
			continue
		case inReach(next, p):
			return "", fmt.Errorf("%s is a symbolic link that a command may have made, so cordon does not follow it", next)
		case followed == maxLinks:
			return "", &fs.PathError{Op: "open", Path: path, Err: unix.ELOOP}
		case filepath.IsAbs(target):
			done = "/"
		}
		followed++
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// openFile opens what resolve finds. The kernel refuses a link that has appeared since.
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
