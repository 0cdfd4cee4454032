package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/overlay"
)

const (
	maxCommands, maxCommandBytes = 5, 200
	// renewalStep is how far the expiry must move before Record writes the manifest for that alone. It spares a busy
	// session a write for every command.
	renewalStep = time.Minute
	// lockTimeout is how long lock waits for the set's flock, which it tries again after each lockPause.
	lockTimeout, lockPause = 100 * time.Millisecond, 5 * time.Millisecond
)

// errOtherOwner ends the message for a set that another user made.
var errOtherOwner = errors.New("run cordon as that user")

// A Set holds the staged changes of one session. It is safe for concurrent use, until Close.
type Set struct {
	id, path string
	access   *access
	// dir is the set's directory. It carries the flock, which the kernel drops when the process dies.
	dir *dir

	// mu guards the fields below, and the layers. The unexported methods need it held, unless the Set is not
	// shared yet.
	mu sync.Mutex
	// locked says that this Set holds the flock, and removed that it has deleted the manifest.
	locked, removed bool
	manifest        manifest
	layers          []*layer
}

// Info describes the set as it was last read or written.
func (s *Set) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.manifest
	info := Info{
		ID: s.id, Origin: Origin{m.OwnerID, m.OwnerName, m.Session, string(m.Workspace), m.Profile},
		Commands: slices.Clone(m.Commands), Created: m.Created, Expires: m.Expires,
	}
	for _, l := range m.Layers {
		info.Dirs = append(info.Dirs, string(l.Dir))
	}
	return info
}

// Record notes that a command is about to run, and postpones the expiry.
func (s *Set) Record(command string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ownWhole(); err != nil {
		return err
	}
	m := s.manifest
	m.Expires = time.Now().UTC().Add(m.TTL)
	if len(m.Commands) < maxCommands {
		if len(command) > maxCommandBytes {
			command = strings.ToValidUTF8(command[:maxCommandBytes], "") + "..."
		}
		m.Commands = append(slices.Clip(m.Commands), command)
	} else if m.Expires.Sub(s.manifest.Expires) < renewalStep {
		return nil
	}
	return s.saveManifest(m)
}

// Size returns the bytes that the set takes on disk, counting at least 1 KiB for each name. It does not take s.mu,
// so it waits for no other call.
func (s *Set) Size() (int64, error) { return s.dir.usage(".") }

// Discard removes the set. Its sandboxes must be closed.
func (s *Set) Discard() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ownWhole(); err != nil {
		return err
	}
	unlock, err := s.lockLayers()
	if err != nil {
		return err
	}
	defer unlock()
	return s.remove()
}

// Close releases the set, which stays on disk unless it was discarded or applied in full.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unlock()
	s.dir.close()
	s.dir.fd = -1
	s.access.close()
}

func (s *Set) expired() bool { return time.Now().After(s.manifest.Expires) }

// reload reads the manifest again, and forgets what it knew of the layers.
func (s *Set) reload() error {
	m, err := load[manifest](s.dir, manifestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s", ErrNotFound, s.id)
	}
	if err != nil {
		return fmt.Errorf("the staged set %s: %w", s.id, err)
	}
	s.layers = nil
	s.useManifest(m)
	return nil
}

func (s *Set) saveManifest(m manifest) error {
	err := save(s.dir, manifestFile, m)
	if err == nil {
		s.useManifest(m)
	}
	return err
}

// useManifest makes m the set's manifest, and adds the layers that are new in it.
func (s *Set) useManifest(m manifest) {
	s.manifest = m
	for i := len(s.layers); i < len(m.Layers); i++ {
		s.layers = append(s.layers, s.newLayer(i, m.Layers[i]))
	}
}

// lock takes the set's flock, or returns ErrLive. It tries for lockTimeout, because another process that only tests
// the flock in live holds it for an instant.
func (s *Set) lock() error {
	// A manifest names the directories that an apply writes to, so root must not act on one that another user made.
	stat, err := fstat(s.dir.fd)
	if err != nil {
		return &fs.PathError{Op: "fstat", Path: s.path, Err: err}
	}
	if int(stat.uid) != os.Geteuid() {
		return fmt.Errorf("the staged set %s belongs to uid %d: %w", s.id, stat.uid, errOtherOwner)
	}
	for range lockTimeout / lockPause {
		err := unix.Flock(s.dir.fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			s.locked = err == nil
			return os.NewSyscallError("flock", err)
		}
		time.Sleep(lockPause)
	}
	return ErrLive
}

// unlock releases the flock. Closing the descriptor is not enough: a child that is between fork and exec
// shares the descriptor, and would keep the lock.
func (s *Set) unlock() {
	s.locked = false
	_ = unix.Flock(s.dir.fd, unix.LOCK_UN) // It fails only for a descriptor that is closed already.
}

// live reports whether any Set holds the flock. If flock(2) fails it says yes, so that the set is left alone.
func (s *Set) live() bool {
	if s.locked {
		return true
	}
	if err := unix.Flock(s.dir.fd, unix.LOCK_SH|unix.LOCK_NB); err != nil {
		return true
	}
	s.unlock()
	return false
}

// own takes the flock, unless this Set holds it, and then reads the manifest as the last holder left it.
func (s *Set) own() error {
	switch {
	case s.removed:
		return fmt.Errorf("%w: %s", ErrNotFound, s.id)
	case s.locked:
		return nil
	}
	if err := s.lock(); err != nil {
		return err
	}
	err := s.reload()
	if err != nil {
		s.unlock()
	}
	return err
}

// ownWhole is own for a set that must not be half-applied.
func (s *Set) ownWhole() error {
	if err := s.own(); err != nil {
		return err
	}
	return s.checkWhole()
}

// checkWhole returns ErrHalfApplied if the set has a journal.
func (s *Set) checkWhole() error {
	p, err := s.phase()
	if p != "" {
		return ErrHalfApplied
	}
	return err
}

// lockLayers takes the flock of each layer, which fails while the layer is mounted. No command can then write to the
// layers.
func (s *Set) lockLayers() (unlock func(), err error) {
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, l := range s.layers {
		release, err := overlay.LockLayer(l.path)
		if err != nil {
			unlock()
			return nil, err
		}
		held = append(held, release)
	}
	return unlock, nil
}

// remove deletes the set. It starts with the manifest, so that a set is never seen with only part of its files.
func (s *Set) remove() error {
	if err := s.dir.unlink(manifestFile, stamp{}); err != nil {
		return err
	}
	s.removed = true
	store, err := s.access.openPath(filepath.Dir(s.path))
	if err != nil {
		return err
	}
	defer store.close()
	if err := s.dir.sync(); err != nil {
		return err
	}
	return store.removeAll(s.id)
}
