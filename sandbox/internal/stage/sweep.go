package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox/internal/overlay"
)

// debrisAge is how long a directory with no manifest is left alone, since Create may still be filling it.
const debrisAge = time.Hour

// Sweep removes the sets that have expired and the sets that hold no change, and returns them.
// It leaves every set that is live, mounted, half-applied or another user's. It reads no staged
// file, so it is cheap enough for the start of a session.
//
// After an error the list is still true, and the next Sweep tries the other sets again.
func (st Store) Sweep() (swept []Info, err error) {
	var failures []error
	err = st.each(func(s *Set, unreadable error) {
		var err error
		switch {
		case errors.Is(unreadable, ErrNotFound):
			err = s.removeIfDebris()
		case isSystemError(unreadable):
			err = unreadable
		case unreadable != nil:
			return // List reports it. A later release may be able to read the manifest.
		default:
			err = s.removeIfUnwanted()
			if s.removed {
				info := s.Info()
				info.Unused = !s.expired()
				swept = append(swept, info)
			}
		}
		if err != nil && !mustBeLeft(err) {
			failures = append(failures, fmt.Errorf("sweeping the staged set %s: %w", s.id, err))
		}
	})
	return swept, errors.Join(append(failures, err)...)
}

// mustBeLeft reports whether err is a reason to leave a set alone, and not a failure.
func mustBeLeft(err error) bool {
	reasons := []error{ErrLive, ErrHalfApplied, ErrNotFound, errOtherOwner, overlay.ErrLayerInUse}
	return slices.ContainsFunc(reasons, func(reason error) bool { return errors.Is(err, reason) })
}

// removeIfDebris removes a directory with no manifest, which a crash in Create or remove leaves.
func (s *Set) removeIfDebris() error {
	stat, err := fstat(s.dir.fd)
	if err != nil || time.Since(time.Unix(0, stat.Mtime)) <= debrisAge {
		return err
	}
	if err := s.lock(); err != nil {
		return err
	}
	return s.remove()
}

// removeIfUnwanted removes the set if it has expired or is empty.
func (s *Set) removeIfUnwanted() error {
	if s.live() {
		return nil
	}
	// Ask before taking the lock, which would make a wanted set look live to other processes.
	if unwanted, err := s.isUnwanted(); !unwanted {
		return err
	}
	if err := s.ownWhole(); err != nil {
		return err
	}
	unlock, err := s.lockLayers()
	if err != nil {
		return err
	}
	defer unlock()
	// Ask again, since a session may have renewed or filled the set before the locks were taken.
	if unwanted, err := s.isUnwanted(); !unwanted {
		return err
	}
	return s.remove()
}

func (s *Set) isUnwanted() (bool, error) {
	if s.expired() {
		return true, nil
	}
	for _, l := range s.layers {
		if found, err := s.holdsFile(l); found || err != nil {
			return false, unlessGone(err)
		}
	}
	// Directories alone can be a change too: one may be new, or have another mode.
	report, err := s.Changes(Rules{})
	return err == nil && len(report.Changes)+len(report.LeftOut) == 0, unlessGone(err)
}

// holdsFile reports whether the layer holds anything but directories. It stops at the first such file.
func (s *Set) holdsFile(l *layer) (bool, error) {
	found := errors.New("found a file")
	err := s.dir.at(filepath.Join(filepath.Base(l.path), overlay.UpperDir), func(parent *dir, name string) error {
		return parent.walk(name, func(_ *dir, _ string, entry stamp) error {
			if entry.isDir() {
				return nil
			}
			return found
		})
	})
	if errors.Is(err, found) {
		return true, nil
	}
	return false, err
}
