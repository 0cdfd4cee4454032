package main

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	badFD    = ^uintptr(0)
	badFlags = 0x7fff0000
)

// Each call has invalid arguments, so the kernel refuses it before it has any effect. The errno shows whether the
// seccomp filter or the kernel refused it.
type call struct {
	number uintptr
	args   [5]uintptr
}

func calls() map[string]call {
	c := func(number uintptr, args ...uintptr) (made call) {
		made.number = number
		copy(made.args[:], args)
		return made
	}
	return map[string]call{
		"bpf":             c(unix.SYS_BPF, badFlags),
		"io_uring_setup":  c(unix.SYS_IO_URING_SETUP),
		"io_uring_enter":  c(unix.SYS_IO_URING_ENTER, badFD),
		"keyctl":          c(unix.SYS_KEYCTL, badFlags),
		"add_key":         c(unix.SYS_ADD_KEY),
		"request_key":     c(unix.SYS_REQUEST_KEY),
		"userfaultfd":     c(unix.SYS_USERFAULTFD, badFlags|1),
		"perf_event_open": c(unix.SYS_PERF_EVENT_OPEN, 0, 0, 0, 0, badFlags),
		"init_module":     c(unix.SYS_INIT_MODULE),
		"finit_module":    c(unix.SYS_FINIT_MODULE, badFD),
		"delete_module":   c(unix.SYS_DELETE_MODULE),
		"vsock":           c(unix.SYS_SOCKET, unix.AF_VSOCK, badFlags),
		"packet":          c(unix.SYS_SOCKET, unix.AF_PACKET, badFlags),
		"crypto":          c(unix.SYS_SOCKET, unix.AF_ALG, badFlags),
		"netfilter":       c(unix.SYS_SOCKET, unix.AF_NETLINK, badFlags, unix.NETLINK_NETFILTER),
		"tiocsti":         c(unix.SYS_IOCTL, badFD, unix.TIOCSTI),
		"tiocsti-high":    c(unix.SYS_IOCTL, badFD, 1<<32|unix.TIOCSTI),
		"tioclinux":       c(unix.SYS_IOCTL, badFD, unix.TIOCLINUX),
		"tcgets":          c(unix.SYS_IOCTL, badFD, unix.TCGETS),
		"pidfd_getfd":     c(unix.SYS_PIDFD_GETFD, badFD),
		"mount":           c(unix.SYS_MOUNT),
		"umount":          c(unix.SYS_UMOUNT2, 0, badFlags),
		"open_tree":       c(unix.SYS_OPEN_TREE, badFD, 0, badFlags),
		"mount_setattr":   c(unix.SYS_MOUNT_SETATTR, badFD, 0, badFlags),
		"chroot":          c(unix.SYS_CHROOT),
		"setns":           c(unix.SYS_SETNS, badFD),
		"unshare-user":    c(unix.SYS_UNSHARE, unix.CLONE_NEWUSER|1),
		"unshare-mount":   c(unix.SYS_UNSHARE, unix.CLONE_NEWNS|1),
		"unshare-net":     c(unix.SYS_UNSHARE, unix.CLONE_NEWNET|1),
		"clone-user":      c(unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS),
		"clone3":          c(unix.SYS_CLONE3),
		"openat2":         c(unix.SYS_OPENAT2, badFD),
		"future":          c(900),
	}
}

func systemCall(name string) error {
	if done := foreignCall(name); done {
		return nil
	}
	c, ok := calls()[name]
	if !ok {
		return fmt.Errorf("unknown operation %q", name)
	}
	if _, _, errno := unix.RawSyscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], c.args[4], 0); errno != 0 {
		return errno
	}
	return nil
}
