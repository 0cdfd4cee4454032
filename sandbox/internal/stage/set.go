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
	// renewalStep spares a busy session a write of the manifest for every command.
	renewalStep = time.Minute
)

// errOtherOwner ends the message for a set that another user made.
var errOtherOwner = errors.New("run cordon as that user")

// A Set is the staged changes of one session. It is safe for concurrent use, until Close.
type Set struct {
	id, path string
	access   *access
	// folder carries the lock, which the kernel drops when the process dies.
	folder *dir

	mu       sync.Mutex
	locked   bool
	removed  bool
	manifest manifest
	layers   []*layer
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

// Record notes that a command is about to run, and puts off the expiry.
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

// Size returns the bytes that the set takes on disk, and at least 1 KiB for each name. It waits for no other call.
func (s *Set) Size() (int64, error) { return s.folder.usage(".") }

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

// Close lets go of the set, which stays on disk unless it was discarded or applied in full.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A child that is between fork and exec shares the descriptor, and would keep the lock.
	_ = unix.Flock(s.folder.fd, unix.LOCK_UN)
	s.folder.close()
	s.folder.fd, s.locked = -1, false
	s.access.close()
}

func (s *Set) expired() bool { return time.Now().After(s.manifest.Expires) }

func (s *Set) reload() error {
	m, err := load[manifest](s.folder, manifestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s", ErrNotFound, s.id)
	}
	if err != nil {
		return fmt.Errorf("the staged set %s: %w", s.id, err)
	}
	s.layers = nil
	s.adopt(m)
	return nil
}

func (s *Set) saveManifest(m manifest) error {
	err := save(s.folder, manifestFile, m)
	if err == nil {
		s.adopt(m)
	}
	return err
}

func (s *Set) adopt(m manifest) {
	s.manifest = m
	for i := len(s.layers); i < len(m.Layers); i++ {
		s.layers = append(s.layers, s.newLayer(i, m.Layers[i]))
	}
}

// lock outwaits live, which holds the lock for an instant in order to test it.
func (s *Set) lock() error {
	// Root must not write wherever a manifest that someone else made points.
	folder, err := fstat(s.folder.fd)
	if err != nil {
		return &fs.PathError{Op: "fstat", Path: s.path, Err: err}
	}
	if int(folder.uid) != os.Geteuid() {
		return fmt.Errorf("the staged set %s belongs to uid %d: %w", s.id, folder.uid, errOtherOwner)
	}
	for range 20 {
		err := unix.Flock(s.folder.fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			s.locked = err == nil
			return os.NewSyscallError("flock", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return ErrLive
}

func (s *Set) live() bool {
	if s.locked || unix.Flock(s.folder.fd, unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true
	}
	_ = unix.Flock(s.folder.fd, unix.LOCK_UN) // Close does it too
	return false
}

// own takes the lock, if it is not ours yet.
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
		s.locked = false
		_ = unix.Flock(s.folder.fd, unix.LOCK_UN) // Close does it too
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

func (s *Set) checkWhole() error {
	p, err := s.phase()
	if p != "" {
		return ErrHalfApplied
	}
	return err
}

// lockLayers makes sure that no command can write to the layers.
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

// remove starts with the manifest, so that a set is never seen with part of its files.
func (s *Set) remove() error {
	if err := s.folder.unlink(manifestFile, stamp{}); err != nil {
		return err
	}
	s.removed = true
	store, err := s.access.openPath(filepath.Dir(s.path))
	if err != nil {
		return err
	}
	defer store.close()
	if err := s.folder.sync(); err != nil {
		return err
	}
	return store.removeAll(s.id)
}
