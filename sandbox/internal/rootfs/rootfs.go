// Package rootfs prepares the directory that becomes a sandbox's root filesystem.
//
// Every write to that directory goes through a [Root], which follows no symlink. The directory is read-only inside
// the sandbox and hidden from commands outside, so nothing else changes it between a check and a write. os.Root
// would keep a write inside it even then. The overlay of an image is written in the same way; see image.go.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// The placeholders are empty, have mode 0, and are mounted over hidden and masked paths.
const (
	PlaceholderFile = "/.cordon/masked-file"
	PlaceholderDir  = "/.cordon/masked-dir"
)

// StandInFile is a placeholder that everybody can read, so that a program which reads a masked file goes on. It holds
// StandInText, which most configuration formats take for a comment.
const (
	StandInFile = "/.cordon/stand-in"
	StandInText = "# This file is masked by cordon, so its real content is not shown here.\n"
)

// A Root is an open root directory. Its methods take absolute paths, as the sandbox sees them.
type Root struct {
	dir *os.Root
	// owner gets what is created, so that libcontainer can add its own mount points as the sandbox's user.
	owner safefile.Owner
	// image is the same directory, if it is the overlay of an image.
	image Tree
	// Etc is the directory that WriteEtc and AppendEtc write to. It is /etc at first.
	Etc string
}

// Create makes a root directory that holds /dev and the placeholders, and opens it.
func Create(path string, owner safefile.Owner) (*Root, error) {
	if err := os.Mkdir(path, 0o755); err != nil {
		return nil, err
	}
	r, err := Open(path, owner)
	if err != nil {
		return nil, err
	}
	if err := r.populate(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Root) populate() error {
	if err := r.chown("."); err != nil {
		return err
	}
	for _, dir := range []string{"/dev", filepath.Dir(PlaceholderDir)} {
		if err := r.MakeMountPoint(dir, true); err != nil {
			return err
		}
	}
	// The placeholders stay ours, so that root's commands do not own them.
	if err := r.dir.Mkdir(PlaceholderDir[1:], 0); err != nil {
		return err
	}
	if err := r.dir.WriteFile(PlaceholderFile[1:], nil, 0); err != nil {
		return err
	}
	if err := r.dir.WriteFile(StandInFile[1:], []byte(StandInText), 0); err != nil {
		return err
	}
	// The umask does not apply to chmod(2).
	return r.dir.Chmod(StandInFile[1:], 0o444)
}

// Open opens a root directory that Create made.
func Open(path string, owner safefile.Owner) (*Root, error) {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Root{dir: dir, owner: owner, Etc: "/etc"}, nil
}

// Close releases the descriptor.
func (r *Root) Close() {
	_ = r.dir.Close() // Nothing was written through the directory's own descriptor.
}

// MakeMountPoint makes path a directory, or else a regular file, with the directories above it. A symlink or a
// file of the wrong type that is in the way is removed.
func (r *Root) MakeMountPoint(path string, isDir bool) error {
	name, err := r.makeParents(path)
	if err != nil {
		return err
	}
	return r.ensure(name, isDir)
}

// Symlink creates a symlink, with the directories above it. It replaces a symlink that leads elsewhere. If any other
// file is at path already, that file stays.
func (r *Root) Symlink(target, path string) error {
	name, err := r.makeParents(path)
	if err != nil {
		return err
	}
	err = r.symlink(target, name)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	old, err := r.dir.Readlink(name)
	if errors.Is(err, syscall.EINVAL) || err == nil && old == target {
		return nil
	}
	if err != nil {
		return err
	}
	if err := r.dir.Remove(name); err != nil {
		return err
	}
	return r.symlink(target, name)
}

// symlink creates a symlink that the owner can replace, also in a sticky directory.
func (r *Root) symlink(target, name string) error {
	if err := r.dir.Symlink(target, name); err != nil {
		return err
	}
	return r.chown(name)
}

// makeParents makes each directory above path, and returns path relative to the root.
func (r *Root) makeParents(path string) (string, error) {
	name, isAbs := strings.CutPrefix(path, "/")
	if !isAbs || name == "" || filepath.Clean(path) != path {
		return "", fmt.Errorf("%q is not a clean, absolute path beneath the root", path)
	}
	for i := range len(name) {
		if name[i] != '/' {
			continue
		}
		if err := r.ensureDir(name[:i]); err != nil {
			return "", err
		}
	}
	return name, nil
}

// EnsureDir is MakeMountPoint for a directory that no mount will cover.
func (r *Root) EnsureDir(path string) error {
	name, err := r.makeParents(path)
	if err != nil {
		return err
	}
	return r.ensureDir(name)
}

// ensureDir is ensure for a directory whose contents stay in sight.
func (r *Root) ensureDir(name string) error {
	if r.image != "" {
		if err := r.expandSymlink(name); err != nil {
			return err
		}
	}
	return r.ensure(name, true)
}

// ensure makes name a directory or a regular file. Its parents must be known to be directories.
func (r *Root) ensure(name string, isDir bool) error {
	info, err := r.dir.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case isDir && info.IsDir(), !isDir && info.Mode().IsRegular():
		return nil
	default:
		remove := r.dir.Remove
		if r.image != "" {
			remove = r.dir.RemoveAll
		}
		if err := remove(name); err != nil {
			return err
		}
	}
	if !isDir {
		return r.write(name, "", os.O_CREATE|os.O_EXCL)
	}
	if err := r.dir.Mkdir(name, 0o755); err != nil {
		return err
	}
	return r.chown(name)
}

func (r *Root) chown(name string) error { return r.dir.Lchown(name, r.owner.UID, r.owner.GID) }

// write opens name with these flags, and writes text to it. name must not be a symlink.
func (r *Root) write(name, text string, flags int) error {
	f, err := r.dir.OpenFile(name, os.O_WRONLY|flags, 0o644)
	if err != nil {
		return err
	}
	if text != "" {
		_, err = f.WriteString(text)
	}
	return errors.Join(err, f.Chown(r.owner.UID, r.owner.GID), f.Close())
}
