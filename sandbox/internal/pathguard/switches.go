package pathguard

import (
	"errors"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// indexWait is how long the scan after a job waits for git's lock on the index, which another job may hold.
const indexWait = time.Second

// A repository is a working tree with its git directory. The zero repository stands for none.
type repository struct{ tree, gitDir string }

// A watchedSwitch is a switch that commands can write to.
type watchedSwitch struct {
	// content is the last one that was accepted. It is what goes back if a job's is not.
	content hostfs.Content
	repository
	name string
}

// repositoryOf returns the repository of a path, if commands can check out files in it. After a failure, ok is false.
func (s *dirScan) repositoryOf(path string) (_ repository, ok bool) {
	t := s.tracker
	tree, gitDir, err := gitrepo.Find(t.host, filepath.Dir(path))
	s.note(err)
	// A held change is stored as JSON, which would alter a name that is not UTF-8.
	if gitDir == "" || !t.rootOf(gitDir).Writable || !utf8.ValidString(path+gitDir) {
		return repository{}, !hostfs.IsFailure(err)
	}
	return repository{tree, gitDir}, true
}

// guardSwitchDir protects a directory of switches as one path, unless git tracks something in it.
func (s *dirScan) guardSwitchDir(dir, alias, name string, c class) {
	t := s.tracker
	repo, ok := s.repositoryOf(dir)
	if !ok {
		return
	}
	isOpen := t.paths.protected[dir] == ordinary || t.isHeld(dir)
	if !isOpen && repo.gitDir != "" {
		isOpen, ok = s.tracksNow(repo, dir, true)
	}
	switch {
	case !ok:
	// A directory that is open already has the user's files in it, and must not be moved whole for having grown.
	case t.paths.protected[dir] == ordinary && s.list(dir).Complete, isOpen && s.fits(dir, maxSwitches):
		t.paths.switchDirs[dir] = true
		s.guardEntries(dir, alias, name, c)
	case c == hook && !isOpen:
		s.protectHooksDir(dir, name, "")
	default:
		s.protect(dir, name, nil)
	}
}

// tracksNow is tracks for a path that may be moved. A checkout writes its files first and the index last, so
// the index can be believed only under git's lock. While a running job has that, ok is false.
func (s *dirScan) tracksNow(repo repository, path string, isDir bool) (tracked, ok bool) {
	if !s.suspect || s.tracker.paths.protected[path] == preexisting {
		return s.tracks(path, isDir)
	}
	index, ok := s.lockIndex(repo.gitDir)
	if index == nil && ok {
		return s.tracks(path, isDir)
	}
	return ok && lists(index.Index, repo.tree, path, isDir), ok
}

// lockIndex locks an index until the scan ends. If that cannot be done, and the scan must
// decide all the same because the job has ended, it returns nil and true.
func (s *dirScan) lockIndex(gitDir string) (_ *gitrepo.LockedIndex, ok bool) {
	locked, tried := s.locked[gitDir]
	if !tried {
		var wait time.Duration
		if s.moment == afterJob {
			wait = indexWait
		}
		locked.index, locked.err = gitrepo.LockIndex(s.tracker.host, gitDir, wait)
		s.locked[gitDir] = locked
	}
	switch isBusy := errors.Is(locked.err, gitrepo.ErrLocked); {
	case locked.err == nil:
		return locked.index, true
	case isBusy && s.moment != afterJob && s.tracker.writers > 0:
		s.stale = true
		return nil, false
	}
	// A job that has damaged the repository must not keep a switch from being put back.
	return nil, true
}

// guardSwitch protects a switch that is not a directory, or is absent.
func (s *dirScan) guardSwitch(path, name string) {
	t := s.tracker
	watched, isWatched := t.paths.switches[path]
	s.openUp(filepath.Dir(path))
	content, err := t.host.Load(path, held.MaxFile)
	// A file that cannot be held is too large, unreadable, or neither a regular file nor a symlink.
	canBeHeld := s.note(err)
	if hostfs.IsFailure(err) || isWatched && canBeHeld && content.Equal(watched.content) {
		return
	}
	isAbsent := canBeHeld && !content.Exists()
	if isAbsent && (!isWatched || s.hasLostItsRepository(watched)) {
		t.paths.forget(path)
		return
	}
	if !isWatched {
		watched, isWatched = s.startToWatch(path, name, canBeHeld)
	}
	if !isWatched {
		return
	}

	stat, _ := s.lstat(path) // The error has been noted, and an absent path is not the host's.
	isHosts := !s.suspect || t.paths.protected[path] == preexisting ||
		t.paths.protected[path] == 0 && s.isHosts(path, stat)
	switch {
	case isHosts && canBeHeld && s.mayAccept(path, content):
		watched.content = content
		t.paths.watch(path, watched)
	case isHosts:
		delete(t.paths.switches, path)
		s.asHosts(func() { s.protect(path, name, nil) })
	default:
		s.judgeSwitch(path, watched, content, canBeHeld)
	}
}

// hasLostItsRepository reports whether a worktree, submodule or clone within the mount has been removed whole.
func (s *dirScan) hasLostItsRepository(w watchedSwitch) bool {
	found, ok := s.exists(w.tree + "/.git")
	return ok && !found && w.tree != s.tracker.rootOf(w.tree).Path
}

// startToWatch returns the state of a switch that is to be writable. It protects any other, and returns false.
func (s *dirScan) startToWatch(path, name string, canBeHeld bool) (watchedSwitch, bool) {
	t := s.tracker
	repo, ok := s.repositoryOf(path)
	tracked := t.isHeld(path)
	if ok && !tracked && repo.gitDir != "" {
		tracked, ok = s.tracksNow(repo, path, false)
	}
	if !ok {
		return watchedSwitch{}, false
	}
	if !tracked || !canBeHeld || repo.gitDir == "" || s.wasReplaced(path) {
		if s.protect(path, name, nil) == restrictedNow && !tracked {
			s.markUntracked(path, Protected)
		}
		return watchedSwitch{}, false
	}
	if s.suspect && t.paths.protected[path] == preexisting {
		s.toOverlook = append(s.toOverlook, path)
	}
	return watchedSwitch{repository: repo, name: name}, true
}

// wasReplaced reports whether a read-only path has lost its mount while a job could write.
// If it cannot tell, it says yes.
func (s *dirScan) wasReplaced(path string) bool {
	t := s.tracker
	if !s.suspect || t.paths.protected[path] != preexisting {
		return false
	}
	stat, err := s.lstat(path)
	id, ok := s.identify(path, stat)
	return err != nil || !ok || id != t.paths.identities[path]
}

// mayAccept reports whether a content that no job of this session can have written is the host's. It is not
// known to be while a job of another session can write there. It is trusted from now on if no job at all can.
func (s *dirScan) mayAccept(path string, content hostfs.Content) bool {
	t := s.tracker
	trusted, err := t.held.Trusts(path, content)
	if trusted || !s.check(err) {
		return trusted
	}
	isBusy, err := t.othersCanWrite(path)
	if !s.check(err) {
		return false
	}
	// If the content is still there, then no job has written it, put it back and ended since it was read.
	again, err := t.host.Load(path, held.MaxFile)
	if !s.note(err) || isBusy || !again.Equal(content) {
		s.stale = true
		return false
	}
	return t.jobMayHaveWritten() || s.check(t.held.Trust(path, content))
}

// judgeSwitch decides about a content that a job may have written.
func (s *dirScan) judgeSwitch(path string, watched watchedSwitch, content hostfs.Content, canBeHeld bool) {
	t := s.tracker
	if _, ok := s.lockIndex(watched.gitDir); !ok {
		return
	}
	// Git may have been in the middle of writing the file before the lock was taken.
	if canBeHeld {
		var err error
		content, err = t.host.Load(path, held.MaxFile)
		canBeHeld = s.note(err)
		if hostfs.IsFailure(err) || canBeHeld && content.Equal(watched.content) {
			return
		}
	}
	s.heldBytes += len(content.Data)
	if !canBeHeld || s.heldBytes > maxHeldBytes {
		if s.quarantine(path) == movedAside {
			s.putBack(path, watched)
		} else if t.paths.protected[path] == unmovable {
			s.restrict(path, Protected, watched.name)
		}
		return
	}
	trusted, err := t.held.Trusts(path, content)
	// After an error the content is held, so that it does not stay in place until the store can be read.
	if s.check(err) && trusted {
		watched.content = content
		t.paths.watch(path, watched)
		s.moves = append(s.moves, Move{From: path, Action: Changed})
		return
	}
	file := held.File{Name: strings.TrimPrefix(path, watched.tree+"/"), Old: watched.content, New: content}
	s.toHold[watched.repository] = append(s.toHold[watched.repository], file)
	t.paths.watch(path, watched)
}

// putBack gives a switch its last accepted content, whatever a job has put in its way.
func (s *dirScan) putBack(path string, watched watchedSwitch) {
	t := s.tracker
	t.paths.watch(path, watched)
	// A job that is still running may have changed the file again.
	s.stale = true
	if watched.content.Exists() && !s.makeParents(path) {
		return
	}
	s.check(t.inParent(path, func(dir *hostfs.Dir) error { return dir.Store(filepath.Base(path), watched.content) }))
}

// makeParents makes the directories above a path, and quarantines any other file that has the name of one.
func (s *dirScan) makeParents(path string) (ok bool) {
	t := s.tracker
	dir := filepath.Dir(path)
	stat, err := s.lstat(dir)
	if err == nil && hostfs.IsKind(stat, unix.S_IFDIR) {
		return true
	}
	if hostfs.IsFailure(err) || !s.makeParents(dir) {
		return false
	}
	if found, _ := s.exists(dir); found {
		s.quarantine(dir)
	}
	return s.check(t.inParent(dir, func(parent *hostfs.Dir) error { return parent.Mkdir(filepath.Base(dir)) }))
}
