package pathguard

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// An identity tells a file from another that has taken its name. The inode number alone does not,
// since ext4 and XFS give the number of a deleted file to the next new one.
type identity struct {
	dev, ino uint64
	// born is the birth time. On a filesystem that keeps none it is the ctime, and a change in
	// place then looks like a replacement.
	born int64
}

// identify returns the identity of the file that stat describes. After an error, ok is false.
func (s *dirScan) identify(path string, stat unix.Stat_t) (id identity, ok bool) {
	born, known, err := s.tracker.host.BirthTime(path)
	if !s.note(err) {
		s.stale = true
		return identity{}, false
	}
	if !known {
		// Without the stamp, the host's change between two jobs would be seen late, and blamed on a job.
		s.stamp(path)
		born = stat.Ctim.Nano()
	}
	return identity{stat.Dev, stat.Ino, born}, true
}

// recheck deals with a preexisting path that has come to name another file, whose identity is id. The
// kernel drops a sandbox's mount when the host deletes or replaces the file beneath it, and a job can then
// write there. After a failure recheck returns false, and the path is undecided.
func (s *dirScan) recheck(path string, id identity) (ok bool) {
	t := s.tracker
	old := t.paths.identities[path]
	if id == old {
		return true
	}
	if t.jobMayHaveWritten() && path != t.rootOf(path).Path {
		quarantined, ok := s.isInQuarantine(path, old)
		if !ok {
			return false
		}
		// The old file was another session's job's, and never the host's. So the path is as new as any other.
		if quarantined {
			t.paths.forget(path)
			return true
		}
		// Editors and git save by a rename, and their file must stay where it is.
		s.moves = append(s.moves, Move{From: path, Action: Replaced})
	}
	t.paths.identities[path] = id
	return true
}

// isInQuarantine reports whether the file id has one of the quarantine names of path. After a failure, ok is false.
func (s *dirScan) isInQuarantine(path string, id identity) (found, ok bool) {
	dir, name := filepath.Split(path)
	for n := 1; ; n++ {
		stat, err := s.lstat(dir + quarantineName(name, n))
		if err != nil {
			return false, !hostfs.IsFailure(err)
		}
		// id.born is left out, since a rename changes the ctime.
		if stat.Dev == id.dev && stat.Ino == id.ino {
			return true, true
		}
	}
}

// forgetRemoved forgets the preexisting paths that have gone, so that a job which makes one again is
// treated like a job which makes any other. A scan lists only what exists, and so misses these.
//
// No job that can write may be running: the path may be absent only while an editor saves it, and
// must then not be quarantined when it is back. t.mu must be held.
func (t *Tracker) forgetRemoved() {
	byPath := func(r Restriction, path string) int { return strings.Compare(r.Path, path) }
	for path := range t.paths.identities {
		if _, restricted := slices.BinarySearchFunc(t.restrictions, path, byPath); restricted {
			continue
		}
		// After any other error the entry stays, and recheck reports a file that takes the path.
		if _, err := t.host.Lstat(path); hostfs.IsAbsent(err) {
			t.paths.forget(path)
		}
	}
}

// forget drops what is known about a protected path.
func (p pathStates) forget(path string) {
	delete(p.protected, path)
	delete(p.identities, path)
	delete(p.switches, path)
}

// open records that a protected path is writable.
func (p pathStates) open(path string) {
	p.protected[path] = ordinary
	delete(p.identities, path)
}

// watch records that a switch is writable, and what it must hold.
func (p pathStates) watch(path string, watched watchedSwitch) {
	p.open(path)
	p.switches[path] = watched
}
