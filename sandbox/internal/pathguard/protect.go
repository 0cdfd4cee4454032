package pathguard

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// An origin says who made a protected path, and so how it is treated. The zero origin is for a path that
// no scan has decided about.
type origin int

const (
	// preexisting is a path that was there before any job could have made it. It is read-only.
	preexisting origin = iota + 1
	// tolerated is a part of a repository that a job made, and that is harmless so far. It stays writable.
	tolerated
	// unmovable is a path that a job may have made, and that the filesystem refused to rename.
	// It is read-only, and every refresh tries to move it again.
	unmovable
)

func (o origin) isRestricted() bool { return o == preexisting || o == unmovable }

// An outcome is what protect did with a path.
type outcome int

const (
	// leftAlone is for a path that is absent, exempt, tolerated, or undecided after a failure.
	leftAlone outcome = iota
	restrictedNow
	movedAside
)

// protect makes a protected path read-only, or moves it aside if a job may have made it. A job's
// path stays where it is if isHarmless is not nil and returns true. name is the path that a rule matched.
func (s *dirScan) protect(path, name string, isHarmless func() bool) outcome {
	t := s.tracker
	if !t.rootOf(path).Writable || t.rules.isUnprotected(path) {
		return leftAlone
	}
	stat, err := s.lstat(path)
	if hostfs.IsAbsent(err) {
		t.paths.forget(path)
	}
	if err != nil {
		return leftAlone
	}
	id, ok := s.identify(path, stat)
	if ok && t.paths.protected[path] == preexisting {
		ok = s.recheck(path, id)
	}
	if !ok {
		return leftAlone
	}
	if t.paths.protected[path] != preexisting {
		result := s.judge(path, stat, id, isHarmless)
		if result != restrictedNow {
			return result
		}
	}
	s.restrict(path, Protected, name)
	if hostfs.IsKind(stat, unix.S_IFLNK) && s.once("protect target", path) {
		s.protectTarget(path, name)
	}
	return restrictedNow
}

// judge decides about a protected path that is not known to be preexisting, and records its origin.
func (s *dirScan) judge(path string, stat unix.Stat_t, id identity, isHarmless func() bool) outcome {
	t := s.tracker
	known := t.paths.protected[path]
	suspect := s.suspect || known == unmovable
	// A repository that the session made is more useful writable, even in a directory that was not watched then.
	isSessions := suspect || known == tolerated || s.first && t.hadWriter && stat.Ctim.Nano() > t.began.UnixNano()
	if isSessions && isHarmless != nil {
		failures := s.transient
		harmless := isHarmless()
		if s.transient > failures {
			return leftAlone
		}
		if harmless {
			t.paths.protected[path] = tolerated
			return leftAlone
		}
	}
	// A job cannot have made the top of a mount.
	if !suspect || path == t.rootOf(path).Path {
		t.paths.protected[path], t.paths.identities[path] = preexisting, id
		return restrictedNow
	}
	return s.quarantine(path)
}

// quarantine moves a path aside. If the filesystem refuses, the path is to be restricted instead.
func (s *dirScan) quarantine(path string) outcome {
	t := s.tracker
	to, err := t.moveAside(path)
	switch {
	case err == nil:
		t.paths.forget(path)
		s.moves = append(s.moves, Move{From: path, To: to})
		return movedAside
	case hostfs.IsAbsent(err):
		// A running job has removed or renamed it, and may bring it back.
		s.stale = true
		return leftAlone
	case !isRefusal(err):
		s.fail(fmt.Errorf("%s is protected and may be a command's, and it could not be moved aside: %w", path, err))
		return leftAlone
	}
	// A refusal would fail every later command too, so it is only reported, and only once.
	if t.paths.protected[path] != unmovable {
		s.moves = append(s.moves, Move{From: path, To: to, Err: err})
	}
	t.paths.protected[path], s.stale = unmovable, true
	return restrictedNow
}

// protectTarget protects the file that a restricted path leads to, and each symlink on the way.
func (s *dirScan) protectTarget(path, name string) {
	target, symlinks, ok := s.resolve(path)
	if !ok {
		return
	}
	for _, symlink := range symlinks {
		if symlink != name {
			s.protect(symlink, name, nil)
		}
	}
	// Protecting the watched directory, or one above it, would make all the work read-only.
	if safefile.Within(s.dir, target) || !s.tracker.rootOf(target).Writable {
		return
	}
	s.stamp(filepath.Dir(target))
	s.tracker.paths.targets[target] = true
	s.protect(target, name, nil)
}
