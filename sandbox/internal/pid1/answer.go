package pid1

import (
	"encoding/binary"
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// This file answers the system calls under "jobs" in profiles/seccomp.json.
//
// pid 1 has a job's ids, groups and mounts, and no capability, so it can do to a file only what the job could do
// without the filter. It never lets a guarded call continue, because another thread could change the call's meaning
// after the check. It makes the call itself, on the object that it checked.

const setIDBits = unix.S_ISUID | unix.S_ISGID

// answer is the argument of seccomp.Listener.Serve.
func (t *jobTable) answer(call seccomp.Call) error {
	c, args := caller{call}, call.Args
	switch call.Name {
	case "chmod":
		return t.chmod(c, byPath(args[0], 0), args[1])
	case "fchmod":
		return t.chmod(c, byFD(args[0]), args[1])
	case "fchmodat":
		return t.chmod(c, byPathAt(args[0], args[1], 0), args[2])
	case "fchmodat2":
		return t.chmod(c, byPathAt(args[0], args[1], args[3]), args[2])
	case "chown":
		return t.chown(c, byPath(args[0], 0), args[1], args[2])
	case "lchown":
		return t.chown(c, byPath(args[0], unix.AT_SYMLINK_NOFOLLOW), args[1], args[2])
	case "fchown":
		return t.chown(c, byFD(args[0]), args[1], args[2])
	case "fchownat":
		return t.chown(c, byPathAt(args[0], args[1], args[4]), args[2], args[3])
	case "setxattr":
		return t.setxattr(c, byPath(args[0], 0))
	case "lsetxattr":
		return t.setxattr(c, byPath(args[0], unix.AT_SYMLINK_NOFOLLOW))
	case "fsetxattr":
		return t.setxattr(c, byFD(args[0]))
	case "prlimit64":
		return c.prlimit(int(int32(args[0])), int(uint32(args[1])), args[2], args[3])
	}
	return unix.EPERM
}

// chmod sets a mode that has the setuid or setgid bit, if the file is a directory. There the bits give nobody's
// authority to a program, and chmod(1), cp and git repeat them for every directory of a shared tree.
func (t *jobTable) chmod(c caller, name fileName, mode uint64) error {
	isAnswered, err := chmodInImage(c, name, mode)
	if isAnswered {
		return err
	}
	file, err := c.open(name)
	if err != nil {
		return err
	}
	defer file.close()
	if !file.isDir() {
		t.noteDropped(c.TID, wire.DroppedSetID)
		return unix.EPERM
	}
	return unix.Chmod(file.path(), uint32(mode))
}

// chown succeeds for root without giving the file away. Programs that see uid 0 expect to restore the owners of an
// archive, and skip a file's mode and times when that fails.
func (t *jobTable) chown(c caller, name fileName, uid, gid uint64) error {
	// The id -1 leaves the owner or the group as it is.
	isOther := func(id uint64) bool { return uint32(id) != 0 && uint32(id) != math.MaxUint32 }
	if !isOther(uid) && !isOther(gid) {
		return seccomp.ErrContinue
	}
	file, err := c.open(name)
	if err != nil {
		return seccomp.ErrContinue // the kernel fails too, and knows the right errno
	}
	defer file.close()
	group := -1
	if uint32(gid) == 0 {
		group = 0
	}
	// This changes no owner. It fails as it should on a read-only mount, and on a file that is not the job's.
	err = unix.Fchownat(file.fd, "", 0, group, unix.AT_EMPTY_PATH)
	if err == nil {
		t.noteDropped(c.TID, wire.DroppedOwner)
	}
	return err
}

// prlimit sets a limit of any process but pid 1, a helper and the process that waits for the next job.
// The id of any of a process's threads would name it too.
func (c caller) prlimit(pid, resource int, newAddress, oldAddress uint64) error {
	// The filter lets 0 pass, but not an argument of which only the lower half is 0.
	if pid == 0 {
		pid = c.TID
	}
	var limit, old unix.Rlimit
	data, err := c.Read(newAddress, binary.Size(limit))
	if err != nil {
		return err
	}
	_, err = binary.Decode(data, binary.NativeEndian, &limit)
	if err != nil || !c.IsWaiting() {
		return unix.EFAULT
	}
	// A free id must fail here, because the next thread of pid 1 could get it.
	if pid < 0 || errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
		return unix.ESRCH
	}
	if !errors.Is(unix.Tgkill(os.Getpid(), pid, 0), unix.ESRCH) || isOwnProcess(pid) {
		return unix.EPERM
	}
	err = unix.Prlimit(pid, resource, &limit, &old)
	if err != nil || oldAddress == 0 {
		return err
	}
	_, err = binary.Encode(data, binary.NativeEndian, old)
	if err != nil {
		return err
	}
	return c.Write(oldAddress, data)
}

// noteDropped records, for the job of the thread tid, what its Exited event is to report. A thread that has lost its
// ancestors could belong to any job, so then all of them report it.
func (t *jobTable) noteDropped(tid int, what wire.Dropped) {
	// A pid that is reused during the walk can make a cycle.
	const maxDepth = 64
	t.mu.Lock()
	defer t.mu.Unlock()
	// With one job there is nothing to find out, and an archive can have many thousands of files.
	hasSeveral := len(t.byID)+countChildren() > 1
	for pid, depth := tid, 0; hasSeveral && pid > 1 && depth < maxDepth; pid, depth = parentOf(pid), depth+1 {
		if noteChildDropped(pid, what) {
			return
		}
		for _, j := range t.byID {
			if pid == j.main || pid == j.subreaper {
				j.dropped |= what
				return
			}
		}
	}
	noteChildDropped(0, what)
	for _, j := range t.byID {
		j.dropped |= what
	}
}
