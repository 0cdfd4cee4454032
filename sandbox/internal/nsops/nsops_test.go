package nsops

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startProcess returns the pid of a process in new user, mount and network namespaces. It sees the host's files.
func startProcess(t *testing.T) int {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The context has killed it.
	return cmd.Process.Pid
}

// newNamespaces also returns a directory with these files, each of which holds its own name.
func newNamespaces(t *testing.T, files ...string) (n *Namespaces, dir string) {
	t.Helper()
	dir = t.TempDir()
	for _, name := range files {
		check(t, safefile.MakeMountPoint(dir, name, false, safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}))
		check(t, os.WriteFile(dir+"/"+name, []byte(name), 0o644))
	}
	n, err := Open(startProcess(t))
	check(t, err)
	t.Cleanup(n.Close)
	return n, dir
}

func wantInside(t *testing.T, n *Namespaces, path, want string) {
	t.Helper()
	fd, err := n.Open(path, unix.O_RDONLY)
	check(t, err)
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	if text, err := io.ReadAll(f); string(text) != want {
		t.Errorf("%s holds %q (%v), want %q", path, text, err, want)
	}
}

func describe(t *testing.T, source, path string) Mount {
	t.Helper()
	stat, err := safefile.Stat(source)
	check(t, err)
	return Mount{Source: source, Dev: stat.Dev, Ino: stat.Ino, Path: path}
}

func countDescriptors(t *testing.T) int {
	t.Helper()
	open, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	return len(open)
}

// The other tests take different paths for root, which joins no user namespace.
func TestAsAnUnprivilegedUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests are this one")
	}
	dir, err := os.MkdirTemp("", "nsops")
	check(t, err)
	defer os.RemoveAll(dir)
	binary, err := os.ReadFile("/proc/self/exe")
	check(t, errors.Join(err, os.Chmod(dir, 0o777), os.WriteFile(dir+"/test", binary, 0o755)))
	cmd := exec.CommandContext(t.Context(), dir+"/test", "-test.v")
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir, "PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 42420, Gid: 42420}}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestBind") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestFailedIoctlClosesNothing(t *testing.T) {
	pid := startProcess(t)
	before := countDescriptors(t)
	opened := make(chan error)
	go func() {
		// The filter applies to this thread only, which ends with the goroutine.
		runtime.LockOSThread()
		if err := skipOnThisThread(unix.SYS_IOCTL, unix.EMFILE); err != nil {
			opened <- err
			return
		}
		n, err := Open(pid)
		if err == nil {
			n.Close()
		}
		opened <- err
	}()
	// Root makes no ioctl.
	if err := <-opened; os.Geteuid() == 0 && err != nil || os.Geteuid() != 0 && !errors.Is(err, unix.EMFILE) {
		t.Errorf("got %v", err)
	}
	if _, err := unix.FcntlInt(0, unix.F_GETFD, 0); err != nil || countDescriptors(t) != before {
		t.Errorf("descriptor 0: %v; %d descriptors became %d", err, before, countDescriptors(t))
	}
}

// With getppid returning 0, the child sees what it would if cordon had been killed just after the clone.
func TestChildOfAKilledParentDoesNoWork(t *testing.T) {
	n, _ := newNamespaces(t)
	done := make(chan error)
	go func() {
		// The filter applies to this thread and its children. The thread ends with the goroutine.
		runtime.LockOSThread()
		if err := skipOnThisThread(unix.SYS_GETPPID, 0); err != nil {
			done <- err
			return
		}
		socket, err := n.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		if err == nil {
			socket.Close()
		}
		done <- err
	}()
	if err := <-done; !errors.Is(err, unix.ESRCH) {
		t.Errorf("got %v", err)
	}
}

// skipOnThisThread makes a system call do nothing, and fail with result. If result is 0, the call returns 0.
func skipOnThisThread(number uint32, result unix.Errno) error {
	const load, jumpIfEqual, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_RET
	filter := []unix.SockFilter{
		{Code: load, K: 0}, // The system call's number.
		{Code: jumpIfEqual, K: number, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(result)},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return errno
	}
	return nil
}

func TestSocketIsInTheOtherNetwork(t *testing.T) {
	n, _ := newNamespaces(t)
	socket, err := n.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	check(t, err)
	defer socket.Close()
	// The new namespace's loopback interface is down, and ours is up.
	request, err := unix.NewIfreq("lo")
	check(t, errors.Join(err, unix.IoctlIfreq(int(socket.Fd()), unix.SIOCGIFFLAGS, request)))
	if request.Uint16()&unix.IFF_UP != 0 {
		t.Error("the socket is in our own network namespace")
	}
}

func TestBind(t *testing.T) {
	n, dir := newNamespaces(t, "source", "target", "source-dir/file", "target-dir/file", "real/file")
	check(t, os.Symlink("real", dir+"/symlink"))
	bind := func(onto string) Bind {
		return Bind{
			From: n.At(dir + "/source"), FromIfDir: n.At(dir + "/source-dir").Path,
			Onto: n.At(dir + "/" + onto), ReadOnly: true,
		}
	}
	if id, err := n.MountID(n.At(dir + "/target")); id != NotMounted || err != nil {
		t.Errorf("before the bind: %d, %v", id, err)
	}

	before := countDescriptors(t)
	outcomes, err := n.Bind([]Bind{bind("absent"), bind("target"), bind("symlink/file"), bind("target-dir")})
	check(t, err)
	if !slices.Equal(outcomes, []error{unix.ENOENT, nil, unix.ELOOP, nil}) || countDescriptors(t) != before {
		t.Errorf("got %v; %d descriptors became %d", outcomes, before, countDescriptors(t))
	}
	wantInside(t, n, dir+"/target", "source")
	wantInside(t, n, dir+"/target-dir/file", "source-dir/file")
	wantInside(t, n, dir+"/real/file", "real/file")
	if text, _ := os.ReadFile(dir + "/target"); string(text) != "target" {
		t.Errorf("the host's file reads %q", text)
	}
	if _, err := n.Open(dir+"/target", unix.O_WRONLY); !errors.Is(err, unix.EROFS) {
		t.Errorf("opening for writing: %v", err)
	}

	// An unprivileged user can no longer search the directory, except from inside the user namespace.
	check(t, os.Chmod(dir, 0))
	defer func() { check(t, os.Chmod(dir, 0o700)) }()
	for name, want := range map[string]bool{"target": true, "source": false, "absent": false, "symlink/file": false} {
		mounted, err := n.IsMountPoint(dir + "/" + name)
		id, idErr := n.MountID(n.At(dir + "/" + name))
		if mounted != want || (id != NotMounted) != want || err != nil || idErr != nil {
			t.Errorf("%s: %v, %v; the id is %d, %v", name, mounted, err, id, idErr)
		}
	}
}

func TestAttach(t *testing.T) {
	n, dir := newNamespaces(t, "top/file", "top/secret", "placeholder")
	top := describe(t, dir+"/top", dir+"/top")
	top.Writable = true
	mask := describe(t, dir+"/placeholder", dir+"/top/secret")
	before := countDescriptors(t)

	// If any mount of a tree fails, none is attached.
	swapped, misplaced := mask, mask
	swapped.Ino++
	misplaced.Path = dir + "/top/absent"
	for _, bad := range []Mount{swapped, misplaced} {
		err := n.Attach(MountTree{top, bad})
		if mounted, _ := n.IsMountPoint(top.Path); err == nil || mounted {
			t.Errorf("%+v: got %v; mounted: %v", bad, err, mounted)
		}
	}

	check(t, n.Attach(MountTree{top, mask}))
	if after := countDescriptors(t); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
	wantInside(t, n, dir+"/top/file", "top/file")
	wantInside(t, n, dir+"/top/secret", "placeholder")
	if _, err := n.Open(dir+"/top/secret", unix.O_WRONLY); !errors.Is(err, unix.EROFS) {
		t.Errorf("opening for writing: %v", err)
	}
	if table, err := os.ReadFile("/proc/thread-self/mountinfo"); err != nil || strings.Contains(string(table), dir) {
		t.Errorf("the host has a new mount (%v)", err)
	}
}

func TestClosedNamespacesDoNothing(t *testing.T) {
	n, dir := newNamespaces(t, "file")
	n.Close()
	_, socketErr := n.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	_, bindErr := n.Bind([]Bind{{From: n.At(dir), Onto: n.At(dir)}})
	_, idErr := n.MountID(n.At(dir))
	fd, openErr := n.Open(dir, unix.O_PATH)
	for i, err := range []error{socketErr, bindErr, idErr, openErr, n.Attach(MountTree{describe(t, dir, dir)})} {
		if !errors.Is(err, ErrClosed) || fd != -1 {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestFormatMap(t *testing.T) {
	for owner, want := range map[int]string{
		0:    "0 100 1\n1 1 99\n",
		7:    "7 100 1\n0 0 7\n8 8 92\n",
		99:   "99 100 1\n0 0 99\n",
		100:  "100 100 1\n0 0 100\n",
		5000: "5000 100 1\n0 0 100\n",
	} {
		if got := string(formatMap(owner, 100)); got != want {
			t.Errorf("%d: got %q, want %q", owner, got, want)
		}
	}
}

func TestIDMappedMount(t *testing.T) {
	n, dir := newNamespaces(t, "top/file")
	m := describe(t, dir+"/top", dir+"/top")
	m.Writable = true
	m.IDMap = &IDMap{
		Owner: safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}, Sandbox: safefile.Owner{UID: 4242, GID: 4343},
	}
	before := countDescriptors(t)
	err := n.Attach(MountTree{m})
	if after := countDescriptors(t); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
	if os.Geteuid() != 0 {
		if !errors.Is(err, unix.EPERM) {
			t.Errorf("an unprivileged user got %v", err)
		}
		return
	}
	check(t, err)
	var stat unix.Stat_t
	at := n.At(dir + "/top/file")
	check(t, unix.Fstatat(at.Dir, at.Path, &stat, 0))
	if got := fmt.Sprint(stat.Uid, stat.Gid); got != "4242 4343" {
		t.Errorf("the file belongs to %s", got)
	}
	if _, refused := errors.AsType[*IDMapError](m.IDMap.Check("/proc")); !refused {
		t.Error("procfs is said to support id-mapped mounts")
	}
}

func TestChangingFilesystemIDsLeavesTheProcessAlone(t *testing.T) {
	owner := safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}
	if owner.UID == 0 {
		owner = safefile.Owner{UID: 4242, GID: 4343}
	}
	// Starting a child under another uid, as an earlier test does, also clears the flag.
	check(t, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	var inside int
	check(t, withFilesystemIDs(owner, func() (err error) {
		inside, err = unix.SetfsuidRetUid(-1)
		return err
	}))
	outside, err := unix.SetfsuidRetUid(-1)
	check(t, err)
	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	if inside != owner.UID || outside != os.Geteuid() || dumpable != 1 {
		t.Errorf("the fsuid was %d and is %d; dumpable is %d (%v)", inside, outside, dumpable, err)
	}
}
