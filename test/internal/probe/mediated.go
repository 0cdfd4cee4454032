package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mediatedOperations try the system calls that pid 1 answers for a job.
func mediatedOperations() map[string]operation {
	return map[string]operation{
		// chmod-own names the file as C libraries do when they must not follow a symlink.
		"chmod-own": func(a []string) error {
			fd, err := unix.Open(a[1], unix.O_PATH|unix.O_NOFOLLOW, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			return unix.Chmod(fmt.Sprint("/proc/self/fd/", fd), uint32(number("0o"+a[0])))
		},
		"chmod-swapped":  func(a []string) error { return chmodWhileSwapped(a[0], a[1]) },
		"chown":          func(a []string) error { return unix.Chown(a[1], number(a[0]), number(a[0])) },
		"limit-threads":  onTarget(limitThreads),
		"listener":       func([]string) error { _, err := newListener(); return err },
		"under-listener": func(a []string) error { return execUnderListener(a[0]) },
	}
}

// newListener puts this thread under a filter that allows everything, and returns the filter's listener.
func newListener() (uintptr, error) {
	runtime.LockOSThread()
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&unix.SockFprog{Len: 1, Filter: &allow})))
	if errno != 0 {
		return 0, errno
	}
	return fd, err
}

// execUnderListener executes the program with a listener that stays open. The arguments are the lines of standard
// input, because a comma would end those of the probe.
func execUnderListener(program string) error {
	lines, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	fd, err := newListener()
	if err == nil {
		_, err = unix.FcntlInt(fd, unix.F_SETFD, 0)
	}
	if err != nil {
		return err
	}
	return unix.Exec(program, append([]string{program}, strings.Split(string(lines), "\n")...), os.Environ())
}

// chmodWhileSwapped asks for the setgid bit on dir while another thread exchanges it with file. It succeeds if the
// file got the bit, and gives EPERM if only the directory did.
func chmodWhileSwapped(dir, file string) error {
	regular, err := os.Open(file)
	if err != nil {
		return err
	}
	defer regular.Close()
	var stop atomic.Bool
	defer stop.Store(true)
	go func() {
		for !stop.Load() {
			_ = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, file, unix.RENAME_EXCHANGE)
		}
	}()
	// Each result must be seen often, or the race has not been run.
	const enough = 500
	for allowed, refused := 0, 0; allowed < enough || refused < enough; {
		if unix.Chmod(dir, 0o2700) == nil {
			allowed++
		} else {
			refused++
		}
		info, err := regular.Stat()
		if err != nil || info.Mode()&os.ModeSetgid != 0 {
			return err
		}
	}
	return unix.EPERM
}

// limitThreads succeeds if it can set a limit through the id of any thread of the process.
func limitThreads(pid int) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return err
	}
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		err = unix.Prlimit(tid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
		if !errors.Is(err, unix.EPERM) {
			break
		}
	}
	return err
}
