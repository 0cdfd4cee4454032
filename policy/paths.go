package policy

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

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// A Link is a symbolic link that a configured path goes through.
type Link struct{ Path, Target string }

// A place is where a path really leads.
type place struct {
	path   string
	links  []Link
	exists bool
}

// within compares by component: /work is not within /wo.
func within(path, dir string) bool {
	return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
}

func withinAny(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(path, dir) })
}

// expand replaces a leading ~ or $NAME. It is false if the variable is not set.
func (c *Config) expand(path string) (string, bool) {
	first, rest, _ := strings.Cut(path, "/")
	if first == "~" {
		return filepath.Join(c.home(), rest), true
	}
	if name, ok := strings.CutPrefix(first, "$"); ok {
		value := c.environ[strings.Trim(name, "{}")]
		return filepath.Join(value, rest), value != ""
	}
	return path, true
}

// locate resolves an absolute path as the kernel would, and notes each link on
// the way. What lies beyond a missing component is taken as written.
func locate(path string) (place, error) {
	found := place{exists: true}
	var err error
	found.path, err = found.walk("/", path, new(0))
	return found, err
}

func (p *place) walk(dir, path string, followed *int) (string, error) {
	if filepath.IsAbs(path) {
		dir = "/"
	}
	for name := range strings.SplitSeq(path, "/") {
		next := filepath.Join(dir, name)
		if !p.exists || name == "" || name == "." || name == ".." {
			dir = next
			continue
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL): // not a link
			dir = next
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission):
			dir, p.exists = next, false
		case err != nil:
			return "", err
		default:
			if *followed++; *followed > maxLinks {
				return "", fmt.Errorf("%s: %w", next, syscall.ELOOP)
			}
			if dir, err = p.walk(dir, target, followed); err != nil {
				return "", err
			}
			p.links = append(p.links, Link{next, dir})
		}
	}
	return dir, nil
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// isKernelDir reports whether path is the root, or part of an interface to the kernel.
func isKernelDir(path string) bool {
	return path == "/" || withinAny(path, "/proc", "/sys") || within(path, "/dev") && !within(path, "/dev/shm")
}

// isSystemDir reports whether path belongs to the operating system. A folder
// such as /var/www or /usr/src/app is somebody's work, and does not.
func isSystemDir(path string) bool {
	return isKernelDir(path) ||
		slices.Contains([]string{"/usr", "/usr/local", "/usr/share", "/var", "/var/lib", "/var/spool", "/opt", "/home"}, path) ||
		withinAny(path, "/etc", "/boot", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix", "/var/spool/cron",
			"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/local/bin", "/usr/local/sbin") ||
		within(path, "/run") && !within(path, "/run/media")
}
