package hint

import (
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A Filesystem answers the questions that this package puts to the host directly. The policy's own lookups, such as
// Locate and FindProgram, do not go through it.
//
// A command chooses the paths for Lstat, Readlink and ReadHead, and may have planted symlinks. Those three methods
// therefore fail if any directory in the path is a symlink, and never follow one at its end.
type Filesystem interface {
	Lstat(path string) (unix.Stat_t, error)
	Readlink(path string) (string, error)
	// ReadHead returns up to size bytes from the start of a regular file.
	ReadHead(path string, size int64) ([]byte, error)
	// Statfs and EvalSymlinks do follow symlinks. They get only paths that the policy has supplied.
	Statfs(path string) (unix.Statfs_t, error)
	EvalSymlinks(path string) (string, error)
	// Geteuid returns the uid with which the supervisor uses the filesystem.
	Geteuid() int
}

type hostFilesystem struct{}

func (hostFilesystem) Lstat(path string) (unix.Stat_t, error)   { return safefile.Lstat(path) }
func (hostFilesystem) EvalSymlinks(path string) (string, error) { return filepath.EvalSymlinks(path) }
func (hostFilesystem) Geteuid() int                             { return os.Geteuid() }

func (hostFilesystem) Statfs(path string) (unix.Statfs_t, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return stat, err
}

func (hostFilesystem) Readlink(path string) (string, error) {
	dir, err := safefile.Open(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	defer unix.Close(dir)
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, filepath.Base(path), target)
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}

func (hostFilesystem) ReadHead(path string, size int64) ([]byte, error) {
	// An O_PATH descriptor shows the type without opening a FIFO or a device.
	fd, err := safefile.Open(path)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, unix.EINVAL
	}
	// Reopen the descriptor and not the path, where a command may have put a symlink by now. O_NONBLOCK keeps a lease
	// that a command holds on the file from blocking the open.
	f, err := os.OpenFile(safefile.FDPath(fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, size))
}

// mountOf returns the innermost mount that contains path.
func (d *diagnosis) mountOf(path string) (innermost policy.Mount, ok bool) {
	for _, m := range d.mounts {
		if safefile.Within(path, m.Path) && len(m.Path) > len(innermost.Path) {
			innermost, ok = m, true
		}
	}
	return innermost, ok
}

func (d *diagnosis) isMounted(path string) bool {
	_, ok := d.mountOf(path)
	return ok
}

// isHidden reports whether path belongs to cordon itself. A command cannot see such a path even inside a mount, so a
// hint must not depend on what is there.
func (d *diagnosis) isHidden(path string) bool { return withinAny(path, d.Policy.Hidden...) }

// isTmp reports whether path lies on one of the sandbox's own tmpfs mounts.
func (d *diagnosis) isTmp(path string) bool {
	// An image's overlay is one too.
	isOwn := withinAny(path, "/tmp", "/var/tmp", "/dev/shm") ||
		d.Policy.CanChangeImage(d.Writable) && !withinAny(path, "/proc", "/dev", "/sys")
	return isOwn && !d.isMounted(path) && !withinAny(path, d.Policy.CommandHome())
}

func withinAny(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return safefile.Within(path, dir) })
}

// statVisible describes a file in one of the user's own mounts, which a command could examine too. It returns false
// for a symlink, and for every other path.
func (d *diagnosis) statVisible(path string) (unix.Stat_t, bool) {
	if m, _ := d.mountOf(path); !m.AsOwner || d.isHidden(path) {
		return unix.Stat_t{}, false
	}
	stat, err := d.Filesystem.Lstat(path)
	return stat, err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK
}

// followSymlinks returns where a path leads inside the sandbox. It reads the symlinks that lie in mounts as text, and
// looks at nothing outside the mounts.
func (d *diagnosis) followSymlinks(path string) string {
	const maxSymlinks = 8
	for range maxSymlinks {
		next := d.followOneSymlink(path)
		if next == path {
			break
		}
		path = next
	}
	return path
}

// followOneSymlink replaces the first symlink in path with its target. It tries each prefix of the path, from the
// longest. Readlink fails on all that pass through a symlink, and so succeeds only at the first one.
func (d *diagnosis) followOneSymlink(path string) string {
	for prefix := path; d.isMounted(prefix) && !d.isHidden(prefix); prefix = filepath.Dir(prefix) {
		target, err := d.Filesystem.Readlink(prefix)
		if err != nil {
			continue
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(prefix), target)
		}
		return filepath.Join(target, path[len(prefix):])
	}
	return path
}
