package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Check returns an error that is ErrGone if the sandbox can run no more jobs.
//
// When the host replaces a file, as an editor does, the kernel drops what was
// mounted on it. If that was a guard, commands could now write to the file, so
// Check ends the sandbox, as it does when a writable mount itself has gone. Start checks too.
func (s *Sandbox) Check() error {
	select {
	case <-s.gone:
		return s.goneError()
	default:
	}
	s.mounting.Lock()
	defer s.mounting.Unlock()
	if s.covers.made == nil {
		return ErrGone
	}
	for _, path := range s.guarded {
		if !s.isMountPoint(path) {
			s.kill()
			return fmt.Errorf("%w: the host replaced %s, which it had guarded", ErrGone, path)
		}
	}
	for _, e := range s.mounted.plan {
		if e.Writable && e.isStale() {
			s.kill()
			return fmt.Errorf("%w: the host deleted or replaced %s", ErrGone, e.Path)
		}
	}
	return nil
}

// IsCurrent reports whether each mount still shows what the host has at its path,
// and no path that is to be hidden has appeared since.
//
// Deprecated: IsCurrent is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) IsCurrent() bool {
	s.mounting.Lock()
	defer s.mounting.Unlock()
	return !slices.ContainsFunc(s.mounted.plan, entry.isStale) && !slices.ContainsFunc(s.mounted.spec.Hidden, s.mounted.shows)
}

// shows reports whether the host has a file at path that commands can see.
func (p plan) shows(path string) bool {
	return p.hostCover(path) != nil && unix.Lstat(path, new(unix.Stat_t)) == nil
}

func (e entry) isStale() bool {
	var now unix.Stat_t
	if e.kind != hostEntry {
		return false
	}
	// A command can close a folder above it, and that changes nothing.
	err := unix.Lstat(e.Path, &now)
	return !errors.Is(err, unix.EACCES) && (err != nil || now.Dev != e.stat.Dev || now.Ino != e.stat.Ino)
}

// guards lists the hidden and read-only entries that lie in the host's own files, and hide or protect them.
func (p plan) guards() []string {
	var paths []string
	for i, e := range p {
		cover := p[:i].hostCover(filepath.Dir(e.Path))
		if !e.Writable && cover != nil && (cover.Writable || e.kind == hiddenEntry) {
			paths = append(paths, e.Path)
		}
	}
	return paths
}

func (s *Sandbox) isMountPoint(path string) bool {
	fd, err := s.door.Open(path, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var stat unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
