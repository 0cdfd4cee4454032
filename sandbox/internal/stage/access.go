package stage

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/reexec"
)

const helperName = "cordon-stage-helper"

// Role returns the role of the helper that makes the calls which a file's mode refuses to its owner.
func Role() reexec.Role { return reexec.HelperRole(helperName, perform) }

type operation int

const (
	opOpen operation = iota
	opGetXattr
	// The rest change something.
	opCreate
	opMkdir
	opMkfifo
	opSymlink
	opLink
	opRename
	opUnlink
	opRemoveXattr
)

// A call is a system call on one name in a directory. Names are bytes, because JSON would replace invalid UTF-8.
type call struct {
	Op          operation
	Name, Other []byte
	Flags       int
}

// An access makes the calls that a mode can refuse. A command can take every permission from an unprivileged
// user's files. Giving it back with chmod would alter what is being read, under a running job, and for good after
// a crash. So a call that fails with EACCES is repeated by a helper in a user namespace, where it has
// CAP_DAC_OVERRIDE over that user's files.
type access struct {
	// fault, in tests, is asked before each change to a file.
	fault func() error

	mu           sync.Mutex
	usernsHelper *reexec.Helper[call]
}

// change makes a change that no mode can refuse.
func (a *access) change(act func() error) error {
	if a.fault != nil {
		if err := a.fault(); err != nil {
			return err
		}
	}
	return act()
}

func (a *access) do(c call, dirs ...int) (answer reexec.Reply, err error) {
	act := func() error {
		answer, err = perform(c, dirs)
		if errors.Is(err, unix.EACCES) && os.Geteuid() != 0 {
			answer, err = a.delegate(c, dirs)
		}
		return err
	}
	if c.Op < opCreate {
		err = act()
	} else {
		err = a.change(act)
	}
	return answer, err
}

func (a *access) delegate(c call, dirs []int) (answer reexec.Reply, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.usernsHelper == nil {
		if a.usernsHelper, err = reexec.Start[call](helperName, 0); err != nil {
			return answer, err
		}
	}
	answer, err = a.usernsHelper.Call(c, dirs...)
	if errors.Is(err, reexec.ErrEnded) {
		// The next call starts a new helper.
		err = errors.Join(err, a.usernsHelper.Close())
		a.usernsHelper = nil
	}
	return answer, err
}

func (a *access) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.usernsHelper != nil {
		_ = a.usernsHelper.Close() // The helper is idle and has been killed, so a slow exit changes no file.
		a.usernsHelper = nil
	}
}

func perform(c call, dirs []int) (answer reexec.Reply, err error) {
	dir, name, other := dirs[0], string(c.Name), string(c.Other)
	switch c.Op {
	case opOpen, opCreate:
		how := unix.OpenHow{
			Flags:   uint64(c.Flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
			Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
		}
		if c.Op == opCreate {
			how.Flags, how.Mode = how.Flags|unix.O_CREAT|unix.O_EXCL, 0o600
		}
		var fd int
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			fd, err = unix.Openat2(dir, name, &how)
		}
		if err == nil {
			answer.FDs = []int{fd}
		}
	case opGetXattr:
		var value [256]byte
		var n int
		if n, err = unix.Fgetxattr(dir, name, value[:]); err == nil {
			answer.Data = value[:n]
		}
	case opMkdir:
		err = unix.Mkdirat(dir, name, 0o700)
	case opMkfifo:
		err = unix.Mkfifoat(dir, name, 0o600)
	case opSymlink:
		err = unix.Symlinkat(other, dir, name)
	case opLink:
		err = unix.Linkat(dirs[1], other, dir, name, 0)
	case opRename:
		err = renameNoReplace(dir, name, other)
	case opUnlink:
		err = unix.Unlinkat(dir, name, c.Flags)
	case opRemoveXattr:
		err = unix.Fremovexattr(dir, name)
	}
	return answer, err
}

func renameNoReplace(dir int, from, to string) error {
	err := unix.Renameat2(dir, from, dir, to, unix.RENAME_NOREPLACE)
	// NFS and some FUSE filesystems lack the flag. The kernel has looked for the name before it asks them.
	if errors.Is(err, unix.EINVAL) {
		return unix.Renameat(dir, from, dir, to)
	}
	return err
}
