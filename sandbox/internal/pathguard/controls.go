package pathguard

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitcopy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// This file protects git's controls: the configuration files, the hooks directories, and the files that
// point from one directory of a repository to another. git.go finds them.

// protectControl is protect for one of git's controls. If isRemovable, the control gets no mount while
// it is harmless, whoever made it: git could not remove a worktree or a submodule that has a mount in it.
func (s *dirScan) protectControl(path, name string, isRemovable bool, isHarmless func() bool) outcome {
	origins := s.tracker.paths.protected
	if isRemovable && origins[path] == 0 {
		if found, _ := s.exists(path); found {
			origins[path] = tolerated
		}
	}
	return s.protect(path, name, isHarmless)
}

// protectPointer protects a .git file or a commondir. If a job spoils one that was writable, it gets its old text back.
func (s *dirScan) protectPointer(path string, isRemovable bool, isHarmless func() bool) outcome {
	t := s.tracker
	result := s.protectControl(path, path, isRemovable, isHarmless)
	good, wasGood := t.paths.pointers[path]
	switch {
	case !t.rules.byClass:
	case result == movedAside && wasGood:
		s.stale = true
		s.check(t.inParent(path, func(dir *hostfs.Dir) error { return dir.Store(filepath.Base(path), good) }))
	case t.paths.protected[path] == tolerated:
		// The text is judged again, since a job may have changed it since it was found harmless.
		content, err := t.host.Load(path, gitrepo.MaxConfig)
		if s.note(err) && len(content.Data) > 0 && s.allows(gitRole(path), path, string(content.Data)) {
			t.paths.pointers[path] = content
		}
	case t.paths.protected[path] == 0 && s.failure == nil:
		delete(t.paths.pointers, path)
	}
	return result
}

// protectConfig protects a repository's configuration file, and what the file names.
func (s *dirScan) protectConfig(path string, isRemovable bool) {
	t := s.tracker
	if t.paths.unsalvaged[path] != "" {
		s.salvageConfig(path)
	}
	result := s.protectControl(path, path, isRemovable, func() bool { return s.isHarmless(path, configFile) })
	var quarantined string
	if result == movedAside {
		move := &s.moves[len(s.moves)-1]
		t.paths.unsalvaged[path], quarantined = move.To, move.To
		move.Salvaged = s.salvageConfig(path)
		if move.Salvaged && t.copies != nil {
			move.HasCopy = true
			s.asHosts(func() { result = s.protect(path, path, nil) })
		}
	}
	if result == restrictedNow {
		s.giveCopy(path, filepath.Dir(path), quarantined, func(o gitcopy.Original) (gitcopy.Report, error) {
			return t.copies.MergeConfig(o, func(e gitrepo.Entry) (bool, error) {
				return t.allowsSetting(filepath.Dir(path), e, false)
			})
		})
	}
	if result == restrictedNow || t.paths.protected[path] == tolerated {
		s.protectNamedBy(path)
	}
}

// protectHooksDir protects a hooks directory that git does not track. gitDir is "" unless it lies in a git directory.
func (s *dirScan) protectHooksDir(dir, name, gitDir string) {
	t := s.tracker
	if !s.once("hooks", dir) {
		return
	}
	// If the path is a symlink, its target is a hooks directory too.
	s.classes[dir] = hook
	isRemovable := gitDir != "" && s.isRemovable(gitDir)
	result := s.protectControl(dir, name, isRemovable, func() bool { return s.isHarmless(dir, hooksDir) })
	var quarantined string
	if result == movedAside && t.copies != nil {
		move := &s.moves[len(s.moves)-1]
		quarantined = move.To
		if s.salvageHooks(quarantined, dir) {
			move.Salvaged, move.HasCopy = true, true
			s.asHosts(func() { result = s.protect(dir, name, nil) })
		}
	}
	if result != restrictedNow {
		return
	}
	s.giveCopy(dir, dir, quarantined, func(o gitcopy.Original) (gitcopy.Report, error) { return t.copies.MergeHooks(o) })
	s.protectHookTargets(dir)
}

// salvageHooks makes a hooks directory again, with the harmless files of the one that was quarantined.
func (s *dirScan) salvageHooks(from, to string) bool {
	t := s.tracker
	listing, err := t.host.List(from, maxListed)
	if !s.note(err) {
		return false
	}
	err = t.inParent(to, func(parent *hostfs.Dir) error { return parent.Mkdir(filepath.Base(to)) })
	// A running job may have made the directory again, which the next scan judges.
	if errors.Is(err, unix.EEXIST) || !s.check(err) {
		s.stale = true
		return false
	}
	for _, entry := range listing.Entries {
		content, err := t.host.Load(from+"/"+entry.Name(), gitrepo.MaxConfig)
		if s.note(err) && !content.IsSymlink() && isHarmlessHook(entry.Name(), content.Data) {
			s.check(t.host.Store(to+"/"+entry.Name(), content))
		}
	}
	// It must still be harmless now that it counts as the host's.
	return s.isHarmless(to, hooksDir)
}

func isHarmlessHook(name string, text []byte) bool {
	return gitrepo.IsSampleHook(name) || gitrepo.IsLFSHook(name, text)
}

// giveCopy turns the restriction of a control into a private copy, and merges the two. If the control cannot
// be copied, it stays read-only. The copy lasts as long as the directory owner does.
func (s *dirScan) giveCopy(path, owner, quarantined string, merge func(gitcopy.Original) (gitcopy.Report, error)) {
	t := s.tracker
	if !t.rules.byClass || t.paths.protected[path] != preexisting || t.rules.fixed.matchAbove(path, t.rootOf(path).Path) {
		return
	}
	instance, err := t.host.Instance(owner)
	if stat, _ := s.lstat(path); !s.note(err) || hostfs.IsKind(stat, unix.S_IFLNK) {
		return
	}
	if t.copies != nil {
		report, err := merge(gitcopy.Original{
			Path: path, Repository: instance, Quarantined: quarantined,
			IsIdle: func() bool {
				isBusy, err := t.othersCanWrite(path)
				return s.check(err) && !isBusy && (t.writers == 0 || t.writers == 1 && s.moment == afterJob)
			},
		})
		if !s.reportMerge(path, report, err) {
			return
		}
	}
	for i, r := range s.restrictions {
		if r.Path == path && r.Kind == Protected {
			s.restrictions[i].Kind, s.restrictions[i].IsDir = Private, path == owner
		}
	}
}

// reportMerge takes in the outcome of a merge, and reports whether there is a copy to mount.
func (s *dirScan) reportMerge(path string, report gitcopy.Report, err error) bool {
	for _, file := range report.Files {
		s.stamp(file)
	}
	switch {
	case errors.Is(err, gitcopy.ErrUnsuitable):
		s.tracker.logger.Debug("a control of git is read-only, and gets no private copy", "error", err)
		return false
	case errors.Is(err, gitrepo.ErrLocked), isRefusal(err):
		s.stale = true
		if s.moment == afterJob && s.suspect {
			s.moves = append(s.moves, Move{From: path, Action: NotMerged, Err: err})
		}
		return true
	case !s.check(err):
		return false
	}
	if len(report.CopiedBack) > 0 {
		s.moves = append(s.moves, Move{From: path, Action: CopiedBack, Names: report.CopiedBack})
	}
	if len(report.KeptPrivate) > 0 {
		s.moves = append(s.moves, Move{From: path, Action: KeptPrivate, Names: report.KeptPrivate})
	}
	if report.WasReset || len(report.Restored) > 0 {
		s.moves = append(s.moves, Move{From: path, Action: CopyReset, To: report.Broken, Names: report.Restored})
	}
	return true
}

// protectHookTargets protects the files that the symlinks in a hooks directory lead to.
func (s *dirScan) protectHookTargets(dir string) {
	dir, _, ok := s.resolve(dir)
	if !ok {
		return
	}
	for _, entry := range s.list(dir).Entries {
		if entry.Type() == fs.ModeSymlink {
			path := dir + "/" + entry.Name()
			s.followSymlink(dir, path, path, switchFile)
		}
	}
}

// isHarmless reports whether a part of a repository is as git's own commands would make it.
func (s *dirScan) isHarmless(path string, r role) bool {
	t := s.tracker
	stat, err := s.statAndStamp(path)
	if err != nil {
		return false
	}
	if r == hooksDir {
		listing, err := t.host.List(path, maxListed)
		isHarmful := func(e fs.DirEntry) bool {
			return !gitrepo.IsSampleHook(e.Name()) && !s.isHarmless(path+"/"+e.Name(), hookFile)
		}
		return s.note(err) && listing.Complete && !slices.ContainsFunc(listing.Entries, isHarmful)
	}
	data, err := t.host.ReadFile(path, gitrepo.MaxConfig)
	// Through a second hard link, the file could be changed where no scan looks.
	if !s.note(err) || stat.Nlink != 1 {
		return false
	}
	// Git may be about to write a file that it has just created, and takes nothing from an empty one.
	return len(data) == 0 && t.writers > 0 && s.moment != afterJob || s.allows(r, path, string(data))
}

func (s *dirScan) allows(r role, path, text string) bool {
	allowed, err := s.tracker.allows(r, path, text, false)
	return s.note(err) && allowed
}
