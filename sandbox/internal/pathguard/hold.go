package pathguard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// This file hands the changes of switches.go to package held, and follows what becomes of them there.

// These bound what commands can make the state directory hold for one working tree.
// A change beyond them is quarantined, and so is still not lost.
const maxHeldChanges, maxHeldBytes = 64, 64 << 20

// hold stores the changes that the scan has found in a repository, and puts the old contents back.
func (s *dirScan) hold(repo repository, files []held.File) {
	t := s.tracker
	index, _ := s.lockIndex(repo.gitDir)
	change := held.Change{
		ID: strings.ToLower(rand.Text()[:12]), Created: t.now().UTC(), User: t.opts.User, Session: t.session,
		Tree: repo.tree, GitDir: repo.gitDir,
	}
	// After an error the change is taken for one of whichever repository is there.
	change.Repository, _ = t.host.Instance(repo.gitDir)
	ids := map[string]string{}
	for _, f := range files {
		ids[f.Name] = t.heldAs(repo.tree, f)
		if ids[f.Name] != "" {
			continue
		}
		f.Bits = t.ownBits(change.Path(f), f.Name, index)
		ids[f.Name], change.Files = change.ID, append(change.Files, f)
	}
	isStored := len(change.Files) == 0 || t.hasRoomFor(change) && s.check(t.held.Add(change))

	for _, f := range files {
		path := change.Path(f)
		watched := t.paths.switches[path]
		if isStored || ids[f.Name] != change.ID {
			s.moves = append(s.moves, Move{From: path, Action: Held, ID: ids[f.Name], Err: s.locked[repo.gitDir].err})
		} else if f.New.Exists() && s.quarantine(path) != movedAside {
			continue
		}
		s.putBack(path, watched)
	}
	// Without the lock, git can commit nothing either, and settleHeld does this once the lock has gone.
	if index == nil {
		return
	}
	for _, c := range t.changes {
		if slices.Contains(slices.Collect(maps.Values(ids)), c.ID) {
			s.check(t.held.Overlook(c, index))
		}
	}
	if isStored {
		s.check(t.held.Overlook(change, index))
	}
}

// overlook makes git overlook the tracked files at and beneath path that it could not write, or that have been
// quarantined. Otherwise the next "git commit -a" would undo what was checked out.
func (s *dirScan) overlook(path string) {
	t := s.tracker
	repo, _ := s.repositoryOf(path) // A failure has been noted.
	name := strings.TrimPrefix(path, repo.tree+"/")
	isFile, _ := s.tracks(path, false)
	isDir, _ := s.tracks(path, true)
	if repo.gitDir == "" || !isFile && !isDir {
		return
	}
	index, _ := s.lockIndex(repo.gitDir)
	if index == nil {
		return
	}
	for _, name := range append(index.Beneath(name), name) {
		path := repo.tree + "/" + name
		stat, _ := s.lstat(path) // The index has seen no file that is absent.
		if !index.Has(name) || index.HasSeen(name, stat.Ino) || index.SkipsWorktree(name) || t.isHeld(path) {
			continue
		}
		content, err := t.host.Load(path, held.MaxFile)
		if s.note(err) && content.Exists() && index.Holds(name, content.Data) {
			continue
		}
		index.SetBits(name, held.Overlooked)
		s.moves = append(s.moves, Move{From: path, Action: Overlooked})
	}
}

// ownBits returns the bits that a file has in the index, apart from those of an earlier change. index may be nil.
func (t *Tracker) ownBits(path, name string, index *gitrepo.LockedIndex) gitrepo.Bits {
	for _, c := range t.changes {
		if i := slices.IndexFunc(c.Files, func(f held.File) bool { return c.Path(f) == path }); i >= 0 {
			return c.Files[i].Bits
		}
	}
	if index == nil || index.Bits(name) == held.Overlooked {
		return gitrepo.Bits{}
	}
	return index.Bits(name)
}

// heldAs returns the id of the change that holds the same contents of a file already, or "". t.mu must be held.
func (t *Tracker) heldAs(tree string, f held.File) string {
	isSame := func(other held.File) bool {
		return other.Name == f.Name && other.Old.Equal(f.Old) && other.New.Equal(f.New)
	}
	for _, c := range t.changes {
		if c.Tree == tree && slices.ContainsFunc(c.Files, isSame) {
			return c.ID
		}
	}
	return ""
}

func (t *Tracker) hasRoomFor(change held.Change) bool {
	count, size := 0, 0
	for _, c := range append(slices.Clip(t.changes), change) {
		if c.Tree != change.Tree {
			continue
		}
		count++
		for _, f := range c.Files {
			size += len(f.Old.Data) + len(f.New.Data)
		}
	}
	return count <= maxHeldChanges && size <= maxHeldBytes
}

// isHeld reports whether a change holds a file at or beneath path. Such a file stays writable even
// where git does not track it, so that a checkout of a branch that does can replace it. t.mu must be held.
func (t *Tracker) isHeld(path string) bool {
	return slices.ContainsFunc(t.changes, func(c held.Change) bool {
		return slices.ContainsFunc(c.Files, func(f held.File) bool { return safefile.Within(c.Path(f), path) })
	})
}

// loadHeld brings t.changes up to date. t.mu must be held.
func (t *Tracker) loadHeld() error {
	if !t.rules.byClass || t.heldStamps != nil && unchanged(t.host, t.heldStamps) {
		return nil
	}
	stamps := t.stampAll([]string{t.held.Dir()})
	changes, corrupt, err := t.held.List()
	if err != nil {
		return fmt.Errorf("cannot read the changes that wait for a person: %w", err)
	}
	for _, err := range corrupt {
		t.logger.Warn("a change that waits for a person was skipped", "error", err)
	}
	t.changes, t.heldStamps, t.settledStamps = changes, stamps, nil
	return nil
}

// stampAll returns the stamps of files, or nil if one of them cannot be relied on.
func (t *Tracker) stampAll(paths []string) map[string]stamp {
	stamps := map[string]stamp{}
	for _, path := range paths {
		stat, err := t.host.QuickLstat(path)
		if hostfs.IsFailure(err) || err == nil && stampOf(stat).isRecent(t.now()) {
			return nil
		}
		stamps[path] = stampOf(stat)
	}
	return stamps
}

// settleHeld keeps git overlooking the held files of the writable mounts. t.mu must be held.
func (t *Tracker) settleHeld() error {
	if err := t.loadHeld(); err != nil {
		return err
	}
	if len(t.changes) == 0 || t.settledStamps != nil && unchanged(t.host, t.settledStamps) {
		return nil
	}
	var ours []held.Change
	var paths []string
	for _, c := range t.changes {
		if !t.rootOf(c.GitDir).Writable {
			continue
		}
		ours, paths = append(ours, c), append(paths, c.GitDir+"/index")
		for _, f := range c.Files {
			paths = append(paths, c.Path(f))
		}
	}
	t.settledStamps = t.stampAll(paths)
	for _, c := range ours {
		unstaged, err := t.held.Settle(context.Background(), c)
		t.noteUnstaged(c, unstaged)
		if err != nil {
			t.settledStamps = nil
		}
		// If git's lock or the repository's permissions are in the way, git cannot commit either.
		if hostfs.IsFailure(err) && !errors.Is(err, gitrepo.ErrLocked) && !isRefusal(err) {
			return fmt.Errorf("cannot keep git from committing a file that was put back: %w", err)
		}
	}
	return nil
}

// noteUnstaged reports the held files of which the index had a new content, and now has the old one.
func (t *Tracker) noteUnstaged(c held.Change, unstaged map[string]bool) {
	for name, isUnstaged := range unstaged {
		path := c.Tree + "/" + name
		if isUnstaged && t.paths.staged[path] && t.jobMayHaveWritten() {
			t.unreported = append(t.unreported, Move{From: path, Action: Unstaged, ID: c.ID})
		}
		t.paths.staged[path] = !isUnstaged
	}
}

// Held maps the path of each file that waits for a person to the id of its latest change.
func (t *Tracker) Held() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	ids := map[string]string{}
	for _, c := range t.changes {
		for _, f := range c.Files {
			if t.rootOf(c.Path(f)).Path != "" {
				ids[c.Path(f)] = c.ID
			}
		}
	}
	return ids
}

// othersCanWrite reports whether a job of another session can write to path. t.mu must be held.
func (t *Tracker) othersCanWrite(path string) (bool, error) {
	if t.writers > 0 {
		return t.announcement.Reach(path)
	}
	writers, err := t.held.OpenWriters()
	if err != nil {
		return false, err
	}
	defer writers.Close()
	return writers.Reach(path)
}

// KeepBeside writes a content under a free quarantine name of path, for a change that is withdrawn.
func KeepBeside(path string, content hostfs.Content) error {
	var host hostfs.FS
	dir, name := filepath.Split(path)
	for n := 1; content.Exists(); n++ {
		beside := dir + quarantineName(name, n)
		_, err := host.Lstat(beside)
		if errors.Is(err, unix.ENOENT) {
			return host.Store(beside, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
