package pathguard

import (
	"fmt"
	"os"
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
	// ordinary is a project setting or a switch that is writable, or a directory whose files are guarded one by one.
	ordinary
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
		s.followSymlink(path, path, name, max(s.classes[path], t.rules.classOf(name), switchFile))
	}
	return restrictedNow
}

// judge decides about a protected path that is not known to be preexisting, and records its origin.
func (s *dirScan) judge(path string, stat unix.Stat_t, id identity, isHarmless func() bool) outcome {
	t := s.tracker
	known := t.paths.protected[path]
	suspect := s.suspect || known == unmovable || s.first && s.isContested(path)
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
	// A job cannot have made the top of a mount. A control of git may be old, and yet have been put to use by a job.
	if !suspect || path == t.rootOf(path).Path || isHarmless == nil && known == 0 && s.isHosts(path, stat) {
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
		if t.rules.byClass && gitRole(path) == notGit {
			s.toOverlook = append(s.toOverlook, path)
		}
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

// isHosts reports whether a path that is new to the tracker cannot be a job's all the same: it is older
// than the job, or is another user's file.
func (s *dirScan) isHosts(path string, stat unix.Stat_t) bool {
	t := s.tracker
	// A job can give a protected name to any old file, with a symlink.
	if stat.Mode == 0 || s.aliases[path] != "" || !safefile.Within(path, s.dir) {
		return false
	}
	top, err := s.lstat(t.rootOf(path).Path)
	mayBeJobs := stat.Uid == top.Uid && os.Geteuid() == 0 || int(stat.Uid) == os.Geteuid() && os.Geteuid() != 0
	if err == nil && !mayBeJobs && hostfs.IsKind(stat, unix.S_IFREG) && stat.Mode&0o022 == 0 {
		return true
	}
	// A rename changes the ctime of a directory, and not of what is in it.
	for dir := path; len(dir) > len(s.dir); dir = filepath.Dir(dir) {
		stat, err := s.lstat(dir)
		if err != nil || !stampOf(stat).isBefore(t.writingSince) {
			return false
		}
	}
	return true
}
