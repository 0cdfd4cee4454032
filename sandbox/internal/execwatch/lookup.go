package execwatch

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file tells an exec from a miss, as a search of PATH makes many. The kernel does not say how an exec ended, so
// the program is looked up first. That resolves every symlink within the sandbox's root, and opens only with O_PATH.
// Where cordon's lookup may differ from the caller's, as through /proc/self, the call never counts as a miss.

var (
	// errMiss says that there is no executable file of that name.
	errMiss = errors.New("no such program")
	// errSymlink says that a symlink leads nowhere for cordon. For the caller it may lead through /proc/self.
	errSymlink   = errors.New("cordon cannot follow a symlink in its path")
	errDirectory = errors.New("its directory cannot be reached by name")
)

// A programName holds the arguments by which execveat names a file.
type programName struct {
	dir   int32
	path  string
	flags uint32
}

// procEntry returns the entry of /proc/TID that stands for the program, if it is named by a descriptor or is the
// caller's own.
func (n programName) procEntry() (string, bool) {
	if n.path == "" && n.flags&unix.AT_EMPTY_PATH != 0 {
		return n.dirEntry(), true
	}
	if n.path == "/proc/self/exe" {
		return "exe", true
	}
	for _, prefix := range []string{"/proc/self/fd/", "/dev/fd/"} {
		number, hasPrefix := strings.CutPrefix(n.path, prefix)
		_, err := strconv.ParseUint(number, 10, 31)
		if hasPrefix && err == nil {
			return "fd/" + number, true
		}
	}
	return "", false
}

func (n programName) dirEntry() string {
	if n.dir == unix.AT_FDCWD {
		return "cwd"
	}
	return "fd/" + strconv.Itoa(int(n.dir))
}

// findProgram returns the program's path, as far as it is known even after an error.
func findProgram(tid int, name programName) (string, error) {
	if len(name.path) >= unix.PathMax {
		return "", errMiss
	}
	if entry, ok := name.procEntry(); ok {
		path, err := os.Readlink(procPath(tid, entry))
		if err != nil {
			return name.path, err
		}
		// This follows the kernel's own link to a file that the thread has open, and no symlink.
		err = checkExecutable(unix.AT_FDCWD, procPath(tid, entry))
		// A thread can have other descriptors than its process, to which /proc/self leads.
		if errors.Is(err, errMiss) && name.path != "" {
			err = errSymlink
		}
		return path, err
	}

	fd, err := unix.Open(procPath(tid, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return name.path, err
	}
	defer unix.Close(fd)
	root := rootDir(fd)
	if strings.HasPrefix(name.path, "/") {
		return tidy(name.path), root.check(name.path)
	}
	link := procPath(tid, name.dirEntry())
	dir, err := os.Readlink(link)
	if err != nil {
		return name.path, err
	}
	path := dir + "/" + name.path
	if !root.leadsTo(dir, link) {
		return tidy(path), errDirectory
	}
	return tidy(path), root.check(path)
}

// tidy drops the empty and "." components of an absolute path. ".." stays, since it may come after a symlink.
func tidy(path string) string {
	isIdle := func(name string) bool { return name == "" || name == "." }
	return "/" + strings.Join(slices.DeleteFunc(strings.Split(path, "/"), isIdle), "/")
}

// A rootDir is a descriptor of the sandbox's root directory.
type rootDir int

func (r rootDir) open(path string, flags uint64) (fd int, err error) {
	// A rename or a mount anywhere on the host makes a lookup of ".." fail with EAGAIN. FUSE can return EINTR.
	const maxTries = 8
	how := unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	for range maxTries {
		fd, err = unix.Openat2(int(r), path, &how)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return fd, err
}

func (r rootDir) has(path string, flags uint64) error {
	fd, err := r.open(path, flags)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// check returns nil if path is an executable file, and errMiss if it is certainly not.
func (r rootDir) check(path string) error {
	fd, err := r.open(path, 0)
	if err == nil {
		defer unix.Close(fd)
		return checkExecutable(fd, "")
	}
	// The last component that exists decides. If it cannot be followed, it is the symlink that made the lookup fail.
	for isAbsent(err) && path != "" {
		err = r.has(path, unix.O_NOFOLLOW)
		if err == nil && r.has(path, 0) != nil {
			return errSymlink
		}
		path = path[:strings.LastIndexByte(path, '/')]
	}
	if err == nil || isAbsent(err) {
		return errMiss
	}
	return err
}

// isAbsent reports whether the caller's own lookup would end in the same error. Jobs have an unprivileged cordon's ids.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) ||
		errors.Is(err, unix.EACCES) && os.Geteuid() != 0
}

// leadsTo reports whether path is the directory behind a link of /proc. It is not if that was removed or mounted over.
func (r rootDir) leadsTo(path, link string) bool {
	fd, err := r.open(path, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	const mask = unix.STATX_INO | unix.STATX_MNT_ID
	var named, linked unix.Statx_t
	err = errors.Join(
		unix.Statx(fd, "", unix.AT_EMPTY_PATH, mask, &named), unix.Statx(unix.AT_FDCWD, link, 0, mask, &linked))
	return err == nil && named.Ino == linked.Ino && named.Mnt_id == linked.Mnt_id
}

func checkExecutable(dir int, path string) error {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, path, &stat, unix.AT_EMPTY_PATH)
	if err == nil && (stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&0o111 == 0) {
		return errMiss
	}
	return err
}
