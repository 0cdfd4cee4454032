// Package scratch gives each cordon process a directory of its own, and removes what killed processes left.
//
// A process holds an flock on its directory for as long as it lives, so a directory that can be locked belongs to
// a dead process. Pids would not do: they are reused, and mean nothing across PID namespaces.
package scratch

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	prefix  = "cordon-"
	idBytes = 8
	// notesFile lists the cgroups that the process made, one on each line.
	notesFile = "cgroups"
	// searchable lets the sandbox's unprivileged uid pass through to its root, and list nothing.
	searchable = 0o711
)

// A Dir is the directory of a live process.
type Dir struct {
	Path string
	lock *os.File
}

// New makes and locks a directory in parent, which it creates if need be.
func New(parent string) (*Dir, error) {
	if err := prepare(parent); err != nil {
		return nil, err
	}
	// Another process's Sweep can remove the new directory before it is locked. Then we try again.
	for range 10 {
		id := make([]byte, idBytes)
		rand.Read(id) // It never fails.
		path := filepath.Join(parent, prefix+hex.EncodeToString(id))
		if err := os.Mkdir(path, searchable); err != nil {
			return nil, err
		}
		lock, err := tryLock(path)
		if isTaken(err) {
			continue
		}
		if err != nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		d := &Dir{Path: path, lock: lock}
		if err := lock.Chmod(searchable); err != nil {
			return nil, errors.Join(err, d.Remove())
		}
		return d, nil
	}
	return nil, fmt.Errorf("could not lock a directory in %s", parent)
}

func prepare(parent string) error {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Lstat(parent, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: parent, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user", parent)
	}
	return os.Chmod(parent, searchable)
}

// tryLock does not wait: it fails with EWOULDBLOCK if another process holds the lock.
func tryLock(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		_, err = os.Lstat(path) // It may have been swept between the open and the flock.
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Name is unique to the directory, and so serves to name the process's cgroups.
func (d *Dir) Name() string { return filepath.Base(d.Path) }

// Note records cgroups for a later Sweep. Call it before making them.
func (d *Dir) Note(cgroups []string) error {
	f, err := os.OpenFile(filepath.Join(d.Path, notesFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(strings.Join(cgroups, "\n") + "\n")
	return errors.Join(err, f.Close())
}

// Remove deletes the directory.
func (d *Dir) Remove() error {
	return errors.Join(RemoveAll(d.Path), d.lock.Close())
}

// Abandon leaves the directory for a later Sweep.
func (d *Dir) Abandon() error { return d.lock.Close() }

// Sweep removes the directories of dead processes in parent, after passing each cgroup that they noted to
// removeCgroup. It returns every failure. What it could not remove is left for the next Sweep.
func Sweep(parent string, removeCgroup func(path string) error) error {
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if isOurs(entry.Name()) {
			err = errors.Join(err, sweepOne(filepath.Join(parent, entry.Name()), removeCgroup))
		}
	}
	return err
}

func sweepOne(path string, removeCgroup func(path string) error) error {
	lock, err := tryLock(path)
	if isTaken(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()

	notes, err := os.ReadFile(filepath.Join(path, notesFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for line := range strings.Lines(string(notes)) {
		// A line that a kill cut short names another cgroup, or none.
		if cgroup, whole := strings.CutSuffix(line, "\n"); whole {
			err = errors.Join(err, removeCgroup(cgroup))
		}
	}
	if err != nil {
		return err
	}
	return RemoveAll(path)
}

// RemoveAll also removes directories whose permissions a command has taken away. No command may be running in them.
func RemoveAll(path string) error {
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	// The walk visits a directory before it lists it. What it cannot mend, RemoveAll reports.
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}

// isTaken reports whether tryLock failed because another process holds the directory or has removed it.
func isTaken(err error) bool {
	return errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist)
}

func isOurs(name string) bool {
	id, ok := strings.CutPrefix(name, prefix)
	raw, err := hex.DecodeString(id)
	return ok && err == nil && len(raw) == idBytes
}
