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

// A folder is the open state folder. Root may be working in a service's, whose
// owner can put anything there, so names are never resolved through a link.
type folder struct {
	dir *os.File
	// isForeign says that we are root, and uid is somebody else.
	isForeign bool
	uid, gid  uint32
}

func openFolder(path string) (*folder, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	var info unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &info); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "stat", Path: path, Err: err}, dir.Close())
	}
	return &folder{dir: dir, isForeign: os.Geteuid() == 0 && info.Uid != 0, uid: info.Uid, gid: info.Gid}, nil
}

func (d *folder) fd() int                 { return int(d.dir.Fd()) }
func (d *folder) path(name string) string { return filepath.Join(d.dir.Name(), name) }
func (d *folder) sync() error             { return d.dir.Sync() }
func (d *folder) close() error            { return d.dir.Close() }

func (d *folder) wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.path(name), Err: err}
}

// open opens a regular file only.
func (d *folder) open(name string, flags int) (*os.File, error) {
	// Without O_NONBLOCK, a FIFO would hold us before we could refuse it.
	fd, err := unix.Openat(d.fd(), name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s is a symbolic link, which the log does not follow; to keep it elsewhere, set state_dir", d.path(name))
	} else if err != nil {
		return nil, d.wrap("open", name, err)
	}
	var info unix.Stat_t
	switch err = d.wrap("stat", name, unix.Fstat(fd, &info)); {
	case err != nil:
	case info.Mode&unix.S_IFMT != unix.S_IFREG:
		err = fmt.Errorf("%s is not a regular file", d.path(name))
	case d.isForeign && info.Uid != d.uid && info.Nlink > 1:
		err = fmt.Errorf("%s is a hard link to a file that the folder's owner does not own", d.path(name))
	default:
		return os.NewFile(uintptr(fd), d.path(name)), nil
	}
	return nil, errors.Join(err, unix.Close(fd))
}

const appending = os.O_RDWR | os.O_APPEND

// draft makes a file with text in it and on disk, in place of any that a crash left under the name.
func (d *folder) draft(name string, text []byte) error {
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
		_, err = f.Write(text)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, d.remove(name))
	}
	return nil
}

func (d *folder) openOrCreate(name string) (*os.File, error) {
	if !d.isForeign {
		return d.open(name, appending|os.O_CREATE)
	}
	if f, err := d.open(name, appending); !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	// The file gets its owner before its name, or a crash could lock the service out of its log.
	draft := name + "." + rand.Text()
	if err := d.draft(draft, nil); err != nil {
		return nil, err
	}
	err := d.link(draft, name)
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	if err := errors.Join(err, d.remove(draft)); err != nil {
		return nil, err
	}
	return d.open(name, appending)
}

func (d *folder) link(from, to string) error {
	return d.wrap("link", to, unix.Linkat(d.fd(), from, d.fd(), to, 0))
}

func (d *folder) rename(from, to string) error {
	return d.wrap("rename", from, unix.Renameat(d.fd(), from, d.fd(), to))
}

// remove succeeds if there is no such file.
func (d *folder) remove(name string) error {
	if err := unix.Unlinkat(d.fd(), name, 0); !errors.Is(err, unix.ENOENT) {
		return d.wrap("remove", name, err)
	}
	return nil
}

func (d *folder) names() ([]string, error) {
	if _, err := d.dir.Seek(0, 0); err != nil {
		return nil, err
	}
	return d.dir.Readdirnames(0)
}

// isNamed reports whether name leads to f. It goes by the folder's path, which may have been given to another.
func (d *folder) isNamed(f *os.File, name string) bool {
	held, err := f.Stat()
	named, namedErr := os.Lstat(d.path(name))
	return err == nil && namedErr == nil && os.SameFile(held, named)
}

// sizeIfLive returns the size of f, and whether it is still the live file.
func (d *folder) sizeIfLive(f *os.File) (size int64, isLive bool, err error) {
	info, err := f.Stat()
	if err != nil {
		return 0, false, err
	}
	named, err := os.Lstat(d.path(FileName))
	if errors.Is(err, fs.ErrNotExist) {
		return info.Size(), false, nil
	}
	return info.Size(), err == nil && os.SameFile(info, named), err
}
