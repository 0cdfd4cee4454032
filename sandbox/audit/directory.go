package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	fileMode, directoryMode = 0o600, 0o700
	appending               = os.O_RDWR | os.O_APPEND
)

// A faultHook runs before a system call, which op names. Tests use one to make the call fail or hang.
// It is nil everywhere else.
type faultHook func(op string) error

// call makes a system call on path, and adds op and path to a bare errno.
func (h faultHook) call(op, path string, syscall func() error) (err error) {
	if h != nil {
		err = h(op)
	}
	if err == nil {
		err = syscall()
	}
	if errno, isBare := err.(unix.Errno); isBare { //nolint:errorlint // a wrapped errno has its path already
		return &fs.PathError{Op: op, Path: path, Err: errno}
	}
	return err
}

// A directory is the open state directory. Root may be working in the directory of a service, whose user can put
// anything there, so no name in it is ever resolved through a symlink.
type directory struct {
	file *os.File
	hook faultHook
	// isForeign says that this process is root, and that the directory's owner, uid, is another user.
	isForeign bool
	uid, gid  uint32
}

// makeDirectory is like os.MkdirAll, but the owner can use what it creates whatever the umask is.
func makeDirectory(path string) error {
	_, err := os.Stat(path)
	parent := filepath.Dir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDirectory(parent); err != nil {
		return err
	}
	err = os.Mkdir(path, directoryMode)
	if errors.Is(err, fs.ErrExist) {
		return nil // Another process was quicker.
	}
	if err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil || info.Mode()&directoryMode == directoryMode {
		return err
	}
	return os.Chmod(path, directoryMode)
}

func openDirectory(path string, hook faultHook) (*directory, error) {
	d := &directory{hook: hook}
	err := hook.call("open", path, func() (err error) {
		d.file, err = os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	var info unix.Stat_t
	if err := d.call("stat", "", func() error { return unix.Fstat(d.fd(), &info) }); err != nil {
		return nil, errors.Join(err, d.close())
	}
	d.isForeign, d.uid, d.gid = os.Geteuid() == 0 && info.Uid != 0, info.Uid, info.Gid
	return d, nil
}

func (d *directory) fd() int                 { return int(d.file.Fd()) }
func (d *directory) path(name string) string { return filepath.Join(d.file.Name(), name) }
func (d *directory) sync() error             { return d.call("fsync", "", d.file.Sync) }
func (d *directory) close() error            { return d.file.Close() }

func (d *directory) call(op, name string, syscall func() error) error {
	return d.hook.call(op, d.path(name), syscall)
}

// open opens a regular file, and refuses anything else.
func (d *directory) open(name string, flags int) (*os.File, error) {
	var fd int
	err := d.call("open", name, func() (err error) {
		// Without O_NONBLOCK, opening a FIFO would block before it could be refused.
		fd, err = unix.Openat(d.fd(), name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, fileMode)
		return err
	})
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s is a symlink, which the log does not follow; to keep it elsewhere, set state_dir",
			d.path(name))
	}
	if err != nil {
		return nil, err
	}
	if err := d.checkOpened(fd, name, flags); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), d.path(name)), nil
}

// checkOpened refuses a file that the log must not use. If the file was just created, it also restores any of the
// owner's permissions that the umask took away.
func (d *directory) checkOpened(fd int, name string, flags int) error {
	var info unix.Stat_t
	if err := d.call("stat", name, func() error { return unix.Fstat(fd, &info) }); err != nil {
		return err
	}
	switch {
	case info.Mode&unix.S_IFMT != unix.S_IFREG:
		return fmt.Errorf("%s is not a regular file", d.path(name))
	case d.isForeign && info.Uid != d.uid && info.Nlink > 1:
		return fmt.Errorf("%s is a hard link to a file that the directory's owner does not own", d.path(name))
	case flags&os.O_CREATE != 0 && info.Size == 0 && info.Mode&fileMode != fileMode:
		return d.call("chmod", name, func() error { return unix.Fchmod(fd, fileMode) })
	}
	return nil
}

// writeDraft creates a file that holds text, and flushes it. It replaces any file that a crash left under the name.
func (d *directory) writeDraft(name string, text []byte) error {
	if err := d.remove(name); err != nil {
		return err
	}
	f, err := d.open(name, appending|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if d.isForeign {
		err = f.Chown(int(d.uid), int(d.gid))
	}
	if err == nil {
		err = d.write(f, text)
	}
	if err == nil {
		err = d.call("fsync", name, f.Sync)
	}
	err = errors.Join(err, f.Close())
	if err != nil {
		return errors.Join(err, d.remove(name))
	}
	return nil
}

func (d *directory) write(f *os.File, text []byte) error {
	return d.hook.call("write", f.Name(), func() error {
		_, err := f.Write(text)
		return err
	})
}

// openOrCreate opens a file for appending.
func (d *directory) openOrCreate(name string) (*os.File, error) {
	if !d.isForeign {
		return d.open(name, appending|os.O_CREATE)
	}
	f, err := d.open(name, appending)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	// The file gets its owner before its name. Otherwise a crash could leave the service a log that only root can open.
	draft := name + "." + rand.Text()
	if err := d.writeDraft(draft, nil); err != nil {
		return nil, err
	}
	err = d.link(draft, name)
	if errors.Is(err, fs.ErrExist) {
		err = nil // Another process was quicker.
	}
	err = errors.Join(err, d.remove(draft))
	if err != nil {
		return nil, err
	}
	return d.open(name, appending)
}

// link makes a hard link.
func (d *directory) link(from, to string) error {
	return d.call("link", to, func() error { return unix.Linkat(d.fd(), from, d.fd(), to, 0) })
}

func (d *directory) rename(from, to string) error {
	return d.call("rename", from, func() error { return unix.Renameat(d.fd(), from, d.fd(), to) })
}

// remove succeeds if there is no such file.
func (d *directory) remove(name string) error {
	err := d.call("remove", name, func() error { return unix.Unlinkat(d.fd(), name, 0) })
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (d *directory) names() (names []string, err error) {
	err = d.call("readdir", "", func() error {
		if _, err := d.file.Seek(0, 0); err != nil {
			return err
		}
		names, err = d.file.Readdirnames(0)
		return err
	})
	return names, err
}

// stat returns the size of f, and whether name still refers to f. It looks name up by its whole path, so the answer
// is also no if the directory itself was moved or replaced.
func (d *directory) stat(f *os.File, name string) (size int64, hasName bool, err error) {
	held, err := f.Stat()
	if err != nil {
		return 0, false, err
	}
	var named fs.FileInfo
	err = d.call("stat", name, func() (err error) {
		named, err = os.Lstat(d.path(name))
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return held.Size(), false, nil
	}
	if err != nil {
		return 0, false, err
	}
	return held.Size(), os.SameFile(held, named), nil
}
