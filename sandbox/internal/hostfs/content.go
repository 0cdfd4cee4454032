package hostfs

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A Content is what a regular file or a symlink holds. The zero Content stands for no file.
// The JSON names are part of stored formats.
type Content struct {
	// Mode has the file's type and permissions. The Data of a symlink is its target.
	Mode uint32 `json:"mode"`
	Data []byte `json:"data"`
}

// Exists reports whether there is a file.
func (c Content) Exists() bool { return c.Mode != 0 }

// IsSymlink reports whether the file is a symlink.
func (c Content) IsSymlink() bool { return c.Mode&unix.S_IFMT == unix.S_IFLNK }

// gitMode is as much of the mode as a checkout restores.
func (c Content) gitMode() uint32 { return c.Mode & (unix.S_IFMT | unix.S_IXUSR) }

// Equal reports whether git would take the two for the same.
func (c Content) Equal(other Content) bool {
	return c.gitMode() == other.gitMode() && bytes.Equal(c.Data, other.Data)
}

// Hash is the same for two contents only if they are Equal.
func (c Content) Hash() string { return fmt.Sprintf("%o:%x", c.gitMode(), sha256.Sum256(c.Data)) }

// Load returns the content at path, which may be a symlink but may not go through one. That there is no file is
// not an error. The other errors are those of ReadFile.
func (h FS) Load(path string, limit int64) (Content, error) {
	stat, err := h.Lstat(path)
	var data []byte
	switch {
	case err != nil:
	case IsKind(stat, unix.S_IFLNK):
		data, err = h.readSymlink(path)
	default:
		data, err = h.ReadFile(path, limit)
	}
	if IsAbsent(err) {
		return Content{}, nil
	}
	if err != nil {
		return Content{}, err
	}
	return Content{stat.Mode & (unix.S_IFMT | 0o777), data}, nil
}

func (h FS) readSymlink(path string) (target []byte, _ error) {
	dir, err := h.OpenDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	err = h.Do("readlink", path, func() error {
		target = make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir.FD(), filepath.Base(path), target)
		target = bytes.Clone(target[:max(n, 0)])
		return err
	})
	return target, err
}

// Store is Dir.Store for a path. It makes the directories above the path, and follows no symlink.
func (h FS) Store(path string, c Content) error {
	open := h.MakeDir
	if !c.Exists() {
		open = h.OpenDir
	}
	dir, err := open(filepath.Dir(path))
	if IsAbsent(err) && !c.Exists() {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Store(filepath.Base(path), c)
}

// MakeDir is OpenDir, and first makes the directories that are missing.
func (h FS) MakeDir(path string) (*Dir, error) {
	dir, err := h.OpenDir(path)
	if !errors.Is(err, unix.ENOENT) || path == "/" {
		return dir, err
	}
	parent, err := h.MakeDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := parent.Mkdir(filepath.Base(path)); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	return h.OpenDir(path)
}

// Mkdir makes a subdirectory, with the mode and the owner of the directory.
func (d *Dir) Mkdir(name string) error {
	like, err := d.Stat()
	if err != nil {
		return err
	}
	return d.host.Do("mkdir", d.path(name), func() error {
		if err := unix.Mkdirat(d.FD(), name, like.Mode&0o777|unix.S_IRWXU); err != nil {
			return err
		}
		return d.chown(name, like)
	})
}

func (d *Dir) path(name string) string { return d.file.Name() + "/" + name }

// chown gives an entry the owner of like. Only root has to, since the files of any other user are that user's.
func (d *Dir) chown(name string, like unix.Stat_t) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return unix.Fchownat(d.FD(), name, int(like.Uid), int(like.Gid), unix.AT_SYMLINK_NOFOLLOW)
}

// Create makes and opens a regular file that must not exist, with the owner of the directory.
func (d *Dir) Create(name string, mode uint32) (f *os.File, _ error) {
	like, err := d.Stat()
	if err != nil {
		return nil, err
	}
	err = d.host.Do("create", d.path(name), func() error {
		fd, err := unix.Openat(d.FD(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		f = os.NewFile(uintptr(fd), d.path(name))
		if os.Geteuid() == 0 {
			err = f.Chown(int(like.Uid), int(like.Gid))
		}
		if err := errors.Join(err, f.Chmod(os.FileMode(mode&0o777))); err != nil {
			return errors.Join(err, f.Close(), unix.Unlinkat(d.FD(), name, 0))
		}
		return nil
	})
	return f, err
}

// Store replaces an entry in one step, or removes it if c is the zero Content.
// The new file has the owner of the directory.
func (d *Dir) Store(name string, c Content) error {
	if !c.Exists() {
		return d.Remove(name)
	}
	draft := ".cordon-" + rand.Text()
	err := d.write(draft, c)
	if err == nil {
		err = d.Rename(draft, name)
	}
	if err != nil {
		return errors.Join(err, d.Remove(draft))
	}
	return nil
}

func (d *Dir) write(name string, c Content) error {
	if c.IsSymlink() {
		like, err := d.Stat()
		if err == nil {
			err = d.host.Do("symlink", d.path(name), func() error { return unix.Symlinkat(string(c.Data), d.FD(), name) })
		}
		if err != nil {
			return err
		}
		return d.chown(name, like)
	}
	f, err := d.Create(name, c.Mode)
	if err != nil {
		return err
	}
	_, err = f.Write(c.Data)
	return errors.Join(err, f.Close())
}

// Rename renames an entry, over any file that has the new name.
func (d *Dir) Rename(from, to string) error {
	return d.host.Do("rename", d.path(to), func() error { return unix.Renameat(d.FD(), from, d.FD(), to) })
}

// Remove removes an entry that is not a directory, if there is one.
func (d *Dir) Remove(name string) error {
	err := d.host.Do("unlink", d.path(name), func() error { return unix.Unlinkat(d.FD(), name, 0) })
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
