package pid1

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

// A caller is the thread that waits in a system call. Its methods reach the call's arguments. They need the right to
// trace the thread, and fail with EPERM if it is not dumpable, or if Yama forbids all tracing.
type caller struct{ seccomp.Call }

// A fileName holds the arguments by which a system call names a file.
type fileName struct {
	fd      int32
	hasPath bool
	// address is that of the path, and flags holds AT_ flags.
	address uint64
	flags   uint32
}

func byFD(fd uint64) fileName { return fileName{fd: int32(fd), flags: unix.AT_EMPTY_PATH} }

func byPath(address uint64, flags uint32) fileName {
	return fileName{fd: unix.AT_FDCWD, hasPath: true, address: address, flags: flags}
}

func byPathAt(dir, address, flags uint64) fileName {
	return fileName{fd: int32(dir), hasPath: true, address: address, flags: uint32(flags)}
}

// A pinnedFile is an O_PATH descriptor. Whatever the job renames, it stays the same file of the same type.
type pinnedFile struct {
	fd   int
	mode uint32
}

func (f pinnedFile) close()       { unix.Close(f.fd) }
func (f pinnedFile) isDir() bool  { return f.mode&unix.S_IFMT == unix.S_IFDIR }
func (f pinnedFile) path() string { return safefile.FDPath(f.fd) }

// open finds the file that the caller means.
func (c caller) open(name fileName) (pinnedFile, error) {
	fd, err := c.resolve(name)
	if err != nil {
		return pinnedFile{}, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	if err != nil || !c.IsWaiting() {
		unix.Close(fd)
		return pinnedFile{}, unix.EPERM
	}
	return pinnedFile{fd, stat.Mode}, nil
}

func (c caller) resolve(name fileName) (fd int, err error) {
	if name.flags&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return noFD, unix.EINVAL
	}
	var path string
	if name.hasPath {
		path, err = c.ReadPath(name.address)
	} else if name.fd < 0 {
		err = unix.EBADF
	}
	if err != nil {
		return noFD, err
	}
	if path == "" && name.flags&unix.AT_EMPTY_PATH == 0 {
		return noFD, unix.ENOENT
	}

	// /proc/self is pid 1 here. Following its links would reach files that no job has, such as the host's copy of
	// this program. So the caller's own descriptors are looked up by number, and no other such link is followed.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	follow := name.flags&unix.AT_SYMLINK_NOFOLLOW == 0
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	if own, rest, ok := cutOwnDescriptor(path); ok && (follow || rest != "") {
		name.fd, path = own, rest
	}
	if strings.HasPrefix(path, "/") {
		return unix.Openat2(unix.AT_FDCWD, path, &how)
	}
	start, err := c.openDescriptor(name.fd)
	if err != nil || path == "" {
		return start, err
	}
	defer unix.Close(start)
	return unix.Openat2(start, path, &how)
}

// openDescriptor opens the file behind one of the caller's descriptors, or its working directory for AT_FDCWD.
func (c caller) openDescriptor(fd int32) (int, error) {
	link := fmt.Sprintf("/proc/%d/fd/%d", c.TID, fd)
	if fd == unix.AT_FDCWD {
		link = fmt.Sprintf("/proc/%d/cwd", c.TID)
	}
	opened, err := unix.Open(link, unix.O_PATH|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOENT):
		return noFD, unix.EBADF
	case errors.Is(err, unix.EACCES):
		return noFD, unix.EPERM
	}
	return opened, err
}

// cutOwnDescriptor splits a path such as /proc/self/fd/3/rest, with which C libraries act on an O_PATH descriptor.
// The rest is relative.
func cutOwnDescriptor(path string) (fd int32, rest string, ok bool) {
	for _, prefix := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		after, found := strings.CutPrefix(path, prefix)
		number, rest, _ := strings.Cut(after, "/")
		fd, err := strconv.ParseUint(number, 10, 31)
		if found && err == nil {
			return int32(fd), strings.TrimLeft(rest, "/"), true
		}
	}
	return 0, "", false
}
