// Package scratch gives each cordon process a folder of its own, and sweeps up
// after processes that were killed.
//
// A process holds a lock on its folder for as long as it lives, so a folder that
// can be locked is a dead one's. Pids would not do: they are reused, and mean
// nothing across PID namespaces.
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
	// notesFile lists, one a line, what the process made outside its folder.
	notesFile = "cgroups"
	// searchable lets the sandbox's unprivileged uid pass through to its root, and list nothing.
	searchable = 0o711
)

// A Dir is the folder of a live process.
type Dir struct {
	Path string
	lock *os.File
}

// New makes and locks a folder in parent, which it creates if need be.
func New(parent string) (*Dir, error) {
	if err := prepare(parent); err != nil {
		return nil, err
	}
	// A sweep can take a new folder for a dead one before it is locked.
	for range 10 {
		id := make([]byte, idBytes)
		rand.Read(id)
		path := filepath.Join(parent, prefix+hex.EncodeToString(id))
		if err := os.Mkdir(path, searchable); err != nil {
			return nil, err
		}
		lock, err := tryLock(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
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
	return nil, fmt.Errorf("could not lock a folder in %s", parent)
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

func tryLock(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		_, err = os.Lstat(path) // it may have been swept between the open and the lock
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Name is unique to the folder, and so serves to name the process's cgroups.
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

// Remove deletes the folder.
func (d *Dir) Remove() error {
	return errors.Join(os.RemoveAll(d.Path), d.lock.Close())
}

// Abandon leaves the folder for a later Sweep.
func (d *Dir) Abandon() error { return d.lock.Close() }

// Sweep removes the folders of dead processes in parent, after passing each
// cgroup that they noted to removeCgroup. What fails is left for the next sweep.
func Sweep(parent string, removeCgroup func(path string) error) {
	entries, _ := os.ReadDir(parent) // with no parent there is nothing to sweep
	for _, entry := range entries {
		if !isOurs(entry.Name()) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		lock, err := tryLock(path)
		if err != nil {
			continue
		}
		notes, err := os.ReadFile(filepath.Join(path, notesFile))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		for line := range strings.Lines(string(notes)) {
			// A line that the kill cut short names something else, or nothing.
			if cgroup, whole := strings.CutSuffix(line, "\n"); whole {
				err = errors.Join(err, removeCgroup(cgroup))
			}
		}
		if err == nil {
			_ = os.RemoveAll(path)
		}
		lock.Close()
	}
}

func isOurs(name string) bool {
	id, ok := strings.CutPrefix(name, prefix)
	raw, err := hex.DecodeString(id)
	return ok && err == nil && len(raw) == idBytes
}
