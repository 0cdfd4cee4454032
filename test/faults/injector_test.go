package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// none stands for an argument that a system call does not have.
const none = -1

// A syscallSpec says which arguments of a system call name its object: a descriptor, a path, or a path relative to a
// descriptor.
type syscallSpec struct {
	name     string
	fd, path int
}

// A family is a set of system calls that are counted together, with the errors that the kernel can give for them.
type family struct {
	name     string
	syscalls []syscallSpec
	errnos   []unix.Errno
}

var (
	opens = &family{
		"open",
		[]syscallSpec{{"open", none, 0}, {"openat", 0, 1}, {"openat2", 0, 1}},
		[]unix.Errno{unix.EMFILE, unix.ENOMEM, unix.EIO},
	}
	ioctls = &family{"ioctl", []syscallSpec{{"ioctl", 0, none}}, []unix.Errno{unix.EMFILE, unix.ENOMEM, unix.EIO}}
	mounts = &family{
		"mount",
		[]syscallSpec{
			{"mount", none, 1}, {"umount2", none, 0}, {"pivot_root", none, 0}, {"open_tree", 0, 1},
			{"move_mount", 2, 3}, {"mount_setattr", 0, 1}, {"fsopen", none, none}, {"fspick", 0, 1},
			{"fsconfig", 0, none}, {"fsmount", 0, none},
		},
		[]unix.Errno{unix.ENOMEM, unix.ENOSPC, unix.EMFILE},
	}
	fsyncs = &family{
		"fsync",
		[]syscallSpec{{"fsync", 0, none}, {"fdatasync", 0, none}, {"syncfs", 0, none}},
		[]unix.Errno{unix.EIO, unix.ENOSPC},
	}
	stats = &family{
		"stat",
		[]syscallSpec{
			{"stat", none, 0}, {"lstat", none, 0}, {"fstat", 0, none}, {"newfstatat", 0, 1}, {"statx", 0, 1},
			{"statfs", none, 0}, {"fstatfs", 0, none}, {"readlink", none, 0}, {"readlinkat", 0, 1},
		},
		[]unix.Errno{unix.ENOMEM, unix.EIO},
	}
	listings = &family{"getdents", []syscallSpec{{"getdents64", 0, none}}, []unix.Errno{unix.EIO, unix.ENOMEM}}

	syscallFamilies = []*family{opens, ioctls, mounts, fsyncs, stats, listings}

	// The calls of these two families never fail. A trial only watches them.
	mkdirs = &family{name: "mkdir", syscalls: []syscallSpec{{"mkdir", none, 0}, {"mkdirat", 0, 1}}}
	chdirs = &family{name: "chdir", syscalls: []syscallSpec{{"chdir", none, 0}}}
)

// testsPrograms are the programs that start cordon and those that the sandboxed commands run. Their calls never fail,
// because a command that fails early tries no canary. Every other process under the filter is cordon or its helper.
var testsPrograms = []string{"env", "prlimit", "bash", "mv", "sleep"}

// A call is a system call whose thread is waiting for the injector's answer. Its methods read /proc, so they are valid
// only until that answer.
type call struct {
	syscallSpec
	family *family
	tid    uint32
	args   []uint64
}

func (c call) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.tid, name) }

// program returns the name of the calling thread, or "" if the thread has been killed.
func (c call) program() string {
	// This runs for most calls, and os.ReadFile would make three times as many system calls.
	fd, err := unix.Open(c.proc("comm"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var name [16]byte
	n, _ := unix.Read(fd, name[:])
	return strings.TrimSpace(string(name[:max(n, 0)]))
}

func (c call) isCordons() bool { return !slices.Contains(testsPrograms, c.program()) }

// object returns the path that the call acts on. A part is missing if the thread has been killed.
func (c call) object() string {
	var path string
	if c.path != none {
		path = c.stringAt(c.args[c.path])
	}
	if c.fd == none || filepath.IsAbs(path) || int32(c.args[c.fd]) == unix.AT_FDCWD {
		return path
	}
	base, _ := os.Readlink(c.proc(fmt.Sprint("fd/", int32(c.args[c.fd]))))
	return filepath.Join(base, path)
}

func (c call) stringAt(address uint64) string {
	buffer := make([]byte, 512)
	local := []unix.Iovec{{Base: &buffer[0]}}
	local[0].SetLen(len(buffer))
	// The read is short where the mapping ends, and the rest of the buffer stays zero.
	_, _ = unix.ProcessVMReadv(int(c.tid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

func (c call) String() string {
	if c.family == ioctls {
		return fmt.Sprintf("ioctl(%q, %#x) in %s", c.object(), c.args[1], c.program())
	}
	return fmt.Sprintf("%s(%q) in %s", c.name, c.object(), c.program())
}

// An injector answers the filtered system calls of one process and all its descendants.
type injector struct {
	calls map[seccomp.ScmpSyscall]call
	// answer returns the errno for a call, or 0 to let the kernel carry it out. One goroutine calls it.
	answer func(call) unix.Errno
	// exited is closed when the first process has exited.
	exited chan struct{}
	// done is closed when no process is left under the filter, or when err is set.
	done chan struct{}
	err  error
}

// startFiltered starts cmd under a filter that passes the calls of the families to answer.
func startFiltered(cmd *exec.Cmd, families []*family, answer func(call) unix.Errno) (*injector, error) {
	in := &injector{
		calls: map[seccomp.ScmpSyscall]call{}, answer: answer, exited: make(chan struct{}), done: make(chan struct{}),
	}
	for _, family := range families {
		for _, spec := range family.syscalls {
			number, err := seccomp.GetSyscallFromName(spec.name)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", spec.name, err)
			}
			// A negative number is a call that this architecture lacks, such as open on arm64.
			if number >= 0 {
				in.calls[number] = call{syscallSpec: spec, family: family}
			}
		}
	}
	program, err := in.compile()
	if err != nil {
		return nil, fmt.Errorf("compiling the filter: %w", err)
	}

	// Between vfork and execve, Go cannot stop the forking thread for a garbage collection, and a collection stops the
	// injector. A filtered call in that window could deadlock, so env makes the chdir after the execve.
	if err := wrap(cmd, "env", "--chdir", cmd.Dir); err != nil {
		return nil, err
	}
	cmd.Dir = ""

	started := make(chan error)
	go func() {
		// A filter belongs to one thread and to what that thread forks. This goroutine never unlocks its thread, so Go
		// ends the thread when the goroutine returns.
		runtime.LockOSThread()
		listener, err := loadOnThisThread(program)
		if err != nil {
			started <- fmt.Errorf("loading the filter: %w", err)
			return
		}
		go in.serve(listener, uint32(unix.Gettid()))
		started <- cmd.Start()
		// The kernel sends a parent-death signal when the forking thread exits, so this thread stays as long as cordon.
		_ = cmd.Wait() // the status is in cmd.ProcessState
		close(in.exited)
	}()
	return in, <-started
}

// wrap makes cmd start by way of a program that executes its remaining arguments.
func wrap(cmd *exec.Cmd, program string, args ...string) error {
	path, err := exec.LookPath(program)
	cmd.Path, cmd.Args = path, slices.Concat([]string{path}, args, cmd.Args)
	return err
}

// libseccompMu serialises the building of filters, during which libseccomp changes global state.
var libseccompMu sync.Mutex

// compile returns the filter as BPF. libseccomp's own Load would put it on every thread of the test.
func (in *injector) compile() ([]byte, error) {
	libseccompMu.Lock()
	defer libseccompMu.Unlock()
	filter, err := seccomp.NewFilter(seccomp.ActAllow)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	for number := range in.calls {
		if err := filter.AddRule(number, seccomp.ActNotify); err != nil {
			return nil, err
		}
	}
	fd, err := unix.MemfdCreate("filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "filter")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

func loadOnThisThread(bpf []byte) (listener int, err error) {
	// Root needs no no_new_privs to load a filter, and without it the test sees whether cordon sets the bit itself.
	if os.Geteuid() != 0 {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return -1, err
		}
	}
	program := unix.SockFprog{
		Len: uint16(len(bpf) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&bpf[0])),
	}
	load := func(flags uintptr) (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	// With this flag (Linux 5.19), a signal cannot restart a call that has been counted and so undo its fault.
	fd, errno := load(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL {
		fd, errno = load(0)
	}
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// serve answers calls until the listener reports POLLHUP, which means that the last process under the filter is gone.
// starter is the test's own thread that forks cordon.
func (in *injector) serve(listener int, starter uint32) {
	// A thread of its own spares each call a pass through Go's scheduler.
	runtime.LockOSThread()
	defer close(in.done)
	defer unix.Close(listener)
	// This flag (Linux 6.6) only makes the round trip quicker.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for in.err == nil {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(events, -1)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			in.err = err
		case events[0].Revents&unix.POLLIN != 0:
			in.err = in.serveOne(seccomp.ScmpFd(listener), starter)
		case events[0].Revents&unix.POLLHUP != 0:
			return
		}
	}
}

func (in *injector) serveOne(listener seccomp.ScmpFd, starter uint32) error {
	request, err := seccomp.NotifReceive(listener)
	if err != nil {
		return unlessWithdrawn(err)
	}
	response := seccomp.ScmpNotifResp{ID: request.ID, Flags: seccomp.NotifRespFlagContinue}
	if request.Pid != starter {
		c := in.calls[request.Data.Syscall]
		c.tid, c.args = request.Pid, request.Data.Args
		if errno := in.answer(c); errno != 0 {
			response = seccomp.ScmpNotifResp{ID: request.ID, Error: int32(errno)}
		}
	}
	return unlessWithdrawn(seccomp.NotifRespond(listener, &response))
}

// unlessWithdrawn drops ENOENT, which means that a signal interrupted the call or killed its thread.
func unlessWithdrawn(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
