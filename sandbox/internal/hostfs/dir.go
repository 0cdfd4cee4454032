package hostfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A Dir is an open directory.
type Dir struct {
	host FS
	file *os.File
	// listable is false for a descriptor that was opened with O_PATH.
	listable bool
}

// A Listing holds entries of a directory.
type Listing struct {
	Entries []fs.DirEntry
	// Complete is false if the directory has more entries, or if its permissions deny listing it.
	Complete bool
}

// OpenDir opens a directory, and follows no symlink. It also opens a directory that denies
// listing, such as another user's with mode 0711, since names can still be looked up there.
func (h FS) OpenDir(path string) (*Dir, error) {
	d, err := h.openDir(path, unix.O_RDONLY)
	if IsDenied(err) {
		return h.openDir(path, unix.O_PATH)
	}
	return d, err
}

func (h FS) openDir(path string, access uint64) (*Dir, error) {
	how := unix.OpenHow{Flags: access | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	var fd int
	err := h.lookUp("open", path, func() (err error) {
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &how)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Dir{h, os.NewFile(uintptr(fd), path), access == unix.O_RDONLY}, nil
}

// CanList returns nil if access(2) allows this process to list the directory at path, and to enter it.
func (h FS) CanList(path string) error {
	return h.lookUp("access", path, func() error { return unix.Access(path, unix.R_OK|unix.X_OK) })
}

// List returns up to limit entries of the directory at path.
func (h FS) List(path string, limit int) (Listing, error) {
	d, err := h.OpenDir(path)
	if err != nil {
		return Listing{}, err
	}
	defer d.Close()
	return d.List(limit)
}

// Close releases the descriptor. Nothing is written through it, so close(2) has no error to report.
func (d *Dir) Close() { _ = d.file.Close() }

// FD returns the descriptor, for the system calls that take a directory and a name.
func (d *Dir) FD() int { return int(d.file.Fd()) }

// List returns the next entries, up to limit. Its only errors are failures.
func (d *Dir) List(limit int) (Listing, error) {
	if !d.listable {
		return Listing{}, nil
	}
	var entries []fs.DirEntry
	err := d.host.Do("list", d.file.Name(), func() (err error) {
		entries, err = d.file.ReadDir(limit)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	// The directory may have been deleted. And where getdents64 gives no file types, ReadDir
	// calls lstat, which the directory's permissions may deny.
	if IsFailure(err) {
		return Listing{}, err
	}
	return Listing{entries, err == nil && len(entries) < limit}, nil
}

// Stat describes the directory itself.
func (d *Dir) Stat() (stat unix.Stat_t, err error) {
	err = d.host.Do("fstat", d.file.Name(), func() error { return unix.Fstat(d.FD(), &stat) })
	return stat, err
}

// Lstat describes an entry of the directory.
func (d *Dir) Lstat(name string) (stat unix.Stat_t, err error) {
	err = d.host.lookUp("lstat", d.file.Name()+"/"+name, func() error {
		return unix.Fstatat(d.FD(), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	})
	return stat, err
}
