package gitrepo

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// ErrLocked says that a git is changing a file, or was killed while it did.
var ErrLocked = errors.New("git's lock file exists")

// A Lock keeps git from changing a file. As in git, it is a file beside that one, whose name ends in ".lock".
type Lock struct {
	host hostfs.FS
	dir  *hostfs.Dir
	name string
	file *os.File
	// keepsFile says that Release must not remove the lock file.
	keepsFile bool
}

// TakeLock locks the file at path. It tries for as long as wait, and at least once.
func TakeLock(host hostfs.FS, path string, wait time.Duration) (*Lock, error) {
	const pause = 10 * time.Millisecond
	dir, err := host.OpenDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	l := &Lock{host: host, dir: dir, name: filepath.Base(path)}
	for deadline := time.Now().Add(wait); ; time.Sleep(pause) {
		l.file, err = dir.Create(l.name+".lock", 0o600)
		if !errors.Is(err, unix.EEXIST) || !time.Now().Before(deadline) {
			break
		}
	}
	if err == nil {
		return l, nil
	}
	dir.Close()
	if errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("%s.lock: %w", path, ErrLocked)
	}
	return nil, err
}

// Replace replaces the locked file in one step, as git does, and keeps its mode and its mtime. The mtime of
// an index tells git which files were changed too soon after they were added for their own times to show it.
func (l *Lock) Replace(data []byte) error {
	old, err := l.dir.Lstat(l.name)
	if err != nil {
		return err
	}
	_, err = l.file.Write(data)
	mtime := unix.NsecToTimeval(old.Mtim.Nano())
	err = errors.Join(err, l.file.Chmod(os.FileMode(old.Mode&0o666)),
		unix.Futimes(int(l.file.Fd()), []unix.Timeval{mtime, mtime}), l.file.Sync())
	if err == nil {
		err = l.dir.Rename(l.name+".lock", l.name)
	}
	// After the rename, a file with the lock's name is another process's.
	l.keepsFile = err == nil
	return err
}

// Overwrite changes the locked file in place. Unlike a rename, that does not make the kernel drop
// what sandboxes have mounted on the file. If it fails halfway, the lock file stays, with the whole of data.
func (l *Lock) Overwrite(data []byte) error {
	var fd int
	err := l.host.Do("open", l.file.Name(), func() (err error) {
		fd, err = unix.Openat(l.dir.FD(), l.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), l.name)
	defer f.Close()
	_, err = l.file.Write(data)
	if err := errors.Join(err, l.file.Sync()); err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Truncate(int64(len(data)))
	}
	if err != nil {
		l.keepsFile = true
		return fmt.Errorf("%w; rename %s to %s to repair that file", err, l.file.Name(), l.name)
	}
	return f.Sync()
}

// Release gives up the lock.
func (l *Lock) Release() error {
	defer l.dir.Close()
	err := l.file.Close()
	if l.keepsFile {
		return err
	}
	return errors.Join(err, l.dir.Remove(l.name+".lock"))
}
