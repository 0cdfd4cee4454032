package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	opaqueXattr = "user.overlay.opaque"
	// originXattr is on whatever the kernel copied up. For an ordinary user its value is empty.
	originXattr = "user.overlay.origin"
)

// errReplaced says that a running job or the host put something else at a name while we looked.
var errReplaced = errors.New("the file was replaced")

// A dir is an open folder. Its methods take one name, follow no link and enter no other mount.
type dir struct {
	fd int
	*access
}

// openPath opens a folder by a path that has no link in it.
func (a *access) openPath(path string) (*dir, error) {
	fd, err := safefile.Open(path)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	d, err := (&dir{fd, a}).sub(".")
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return d, nil
}

// close accepts nil, which stands for a folder that one side lacks.
func (d *dir) close() {
	if d != nil {
		unix.Close(d.fd)
	}
}

func (d *dir) open(name string, flags int) (int, error) {
	answer, err := d.do(call{Op: opOpen, Name: []byte(name), Flags: flags}, d.fd)
	if err != nil {
		return -1, err
	}
	return answer.FDs[0], nil
}

func (d *dir) sub(name string) (*dir, error) {
	fd, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &dir{fd, d.access}, nil
}

// parentOf opens the folder that holds a relative path, which may be longer than the kernel takes.
func (d *dir) parentOf(path string) (parent *dir, name string, err error) {
	names := strings.Split(path, "/")
	parent, err = d.sub(".")
	for i := 0; i < len(names)-1 && err == nil; i++ {
		above := parent
		parent, err = above.sub(names[i])
		above.close()
	}
	return parent, names[len(names)-1], err
}

// at calls use with the folder that holds a relative path.
func (d *dir) at(path string, use func(parent *dir, name string) error) error {
	parent, name, err := d.parentOf(path)
	if err != nil {
		return err
	}
	defer parent.close()
	return use(parent, name)
}

// names lists the folder in no order.
func (d *dir) names() (names []string, err error) {
	if _, err := unix.Seek(d.fd, 0, 0); err != nil {
		return nil, err
	}
	var buffer [8 << 10]byte
	for {
		n, err := unix.ReadDirent(d.fd, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return names, unlessGone(err)
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

// stat returns the zero stamp for a name that is absent.
func (d *dir) stat(name string) (stamp, error) {
	if d == nil {
		return stamp{}, nil
	}
	var stat unix.Stat_t
	err := unix.Fstatat(d.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.EACCES) {
		err = d.with(name, func(fd int) error { return unix.Fstat(fd, &stat) })
	}
	if err != nil {
		return stamp{}, unlessGone(err)
	}
	return stampOf(&stat), nil
}

// with calls use with an O_PATH descriptor, which for a link is the link's own.
func (d *dir) with(name string, use func(fd int) error) error {
	fd, err := d.open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

// file opens a regular file for reading, and does not wait on a FIFO that took its place.
func (d *dir) file(name string) (*os.File, error) {
	fd, err := d.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	s, err := fstat(fd)
	if err == nil && !s.is(unix.S_IFREG) {
		err = errReplaced
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (d *dir) create(name string) (*os.File, error) {
	answer, err := d.do(call{Op: opCreate, Name: []byte(name), Flags: unix.O_WRONLY}, d.fd)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(answer.FDs[0]), name), nil
}

func (d *dir) readlink(name string) (target string, err error) {
	err = d.with(name, func(fd int) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", buffer[:])
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

// act makes a change that yields no descriptor.
func (d *dir) act(op operation, name, other string) error {
	_, err := d.do(call{Op: op, Name: []byte(name), Other: []byte(other)}, d.fd)
	return err
}

func (d *dir) unlink(name string, s stamp) error {
	c := call{Op: opUnlink, Name: []byte(name)}
	if s.isDir() {
		c.Flags = unix.AT_REMOVEDIR
	}
	_, err := d.do(c, d.fd)
	return unlessGone(err)
}

// xattr reads an attribute of any open file. One that is too long to be the kernel's is absent.
func (a *access) xattr(fd int, name string) (value string, found bool, err error) {
	answer, err := a.do(call{Op: opGetXattr, Name: []byte(name)}, fd)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ERANGE) || errors.Is(err, unix.ENOTSUP) {
		return "", false, nil
	}
	return string(answer.Data), err == nil, err
}

// chmod works on an O_PATH descriptor too, which must not be a link's.
func (a *access) chmod(fd int, mode uint32) error {
	return a.change(func() error { return unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", fd), mode) })
}

func (a *access) setMtime(fd int, mtime unix.Timespec) error {
	return a.change(func() error {
		return unix.UtimesNanoAt(fd, "", []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_EMPTY_PATH)
	})
}

func (d *dir) sync() error { return d.change(func() error { return unix.Fsync(d.fd) }) }

// gone reports whether err says that a name no longer leads to what was seen there.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) ||
		errors.Is(err, unix.ENXIO) || errors.Is(err, errReplaced)
}

func unlessGone(err error) error {
	if gone(err) {
		return nil
	}
	return err
}
