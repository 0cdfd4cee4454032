package stage

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	opaqueXattr = "user.overlay.opaque"
	// originXattr is on every file that the kernel copied up. For an unprivileged user its value is empty.
	originXattr = "user.overlay.origin"
)

// errReplaced says that a running job or the host put another file at a name between two system calls.
var errReplaced = errors.New("the file was replaced")

// A dir is an open directory. Its methods take a single name, follow no symlink and enter no other mount.
type dir struct {
	fd int
	*access
}

// openPath opens a directory by a path that has no symlink in it.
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

// close accepts nil, which stands for a directory that one side lacks. Nothing is written through the descriptor, so
// close(2) has no error to report.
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

// parentOf opens the directory that holds a relative path, one component at a time, since the path may be longer
// than PATH_MAX.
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

// at calls use with the directory that holds a relative path.
func (d *dir) at(path string, use func(parent *dir, name string) error) error {
	parent, name, err := d.parentOf(path)
	if err != nil {
		return err
	}
	defer parent.close()
	return use(parent, name)
}

// names lists the directory, in no particular order. A directory that has been deleted is empty.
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

// with calls use with an O_PATH descriptor for name. For a symlink, the descriptor refers to the symlink itself.
func (d *dir) with(name string, use func(fd int) error) error {
	fd, err := d.open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

// file opens a regular file for reading. O_NONBLOCK keeps it from waiting on a FIFO that took the file's place.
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

// act performs an operation that returns no descriptor.
func (d *dir) act(op operation, name, other string) error {
	_, err := d.do(call{Op: op, Name: []byte(name), Other: []byte(other)}, d.fd)
	return err
}

// unlink removes name, whose type s gives. A name that is gone already is no error.
func (d *dir) unlink(name string, s stamp) error {
	c := call{Op: opUnlink, Name: []byte(name)}
	if s.isDir() {
		c.Flags = unix.AT_REMOVEDIR
	}
	_, err := d.do(c, d.fd)
	return unlessGone(err)
}

// xattr reads an extended attribute of an open file. A value that is too long to be one of overlayfs's (ERANGE)
// counts as absent, as does any value on a filesystem without attributes (ENOTSUP).
func (a *access) xattr(fd int, name string) (value string, found bool, err error) {
	answer, err := a.do(call{Op: opGetXattr, Name: []byte(name)}, fd)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ERANGE) || errors.Is(err, unix.ENOTSUP) {
		return "", false, nil
	}
	return string(answer.Data), err == nil, err
}

// chmod goes through /proc, so that it also works on an O_PATH descriptor. The descriptor must not refer to a
// symlink.
func (a *access) chmod(fd int, mode uint32) error {
	return a.change(func() error { return unix.Chmod(safefile.FDPath(fd), mode) })
}

func (a *access) setMtime(fd int, mtime unix.Timespec) error {
	return a.change(func() error {
		return unix.UtimesNanoAt(fd, "", []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_EMPTY_PATH)
	})
}

func (d *dir) sync() error { return d.change(func() error { return unix.Fsync(d.fd) }) }

// gone reports whether err says that a name no longer leads to the file that was seen there. ELOOP and ENXIO come
// from opening a symlink or a socket that has taken its place.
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
