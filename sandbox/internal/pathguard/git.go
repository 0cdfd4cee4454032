package pathguard

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

const (
	// maxModuleDepth bounds the directories in a submodule's name.
	maxModuleDepth = 8
	// maxSteps ends the search for submodules and worktrees in a scan that has taken so many steps.
	maxSteps = 4096
)

// isBareRepository reports whether git would take dir for a repository, if it found no .git there first.
func (s *dirScan) isBareRepository(dir string) bool {
	has := func(name string) bool {
		found, _ := s.exists(dir + "/" + name) // After a failure the scan is repeated.
		return found
	}
	return has("HEAD") && (has("refs") && has("objects") || has("commondir"))
}

// protectBareRepository protects a watched directory that git would take for a repository. If a job has only
// just made it one, its "config" and "hooks" may be old files of the project. What the job added is moved instead.
func (s *dirScan) protectBareRepository(dir string) {
	if !s.isBareRepository(dir) {
		return
	}
	isNew := func(name string) bool {
		stat, err := s.lstat(dir + "/" + name)
		return err == nil && !stampOf(stat).isBefore(s.tracker.writingSince)
	}
	isOldAndHarmful := func(name string, r role) bool {
		found, _ := s.exists(dir + "/" + name)
		return found && s.tracker.paths.protected[dir+"/"+name] == 0 && !isNew(name) && !s.isHarmless(dir+"/"+name, r)
	}
	if s.suspect && !s.tracker.rules.isUnprotected(dir+"/HEAD") &&
		(isOldAndHarmful("config", configFile) || isOldAndHarmful("hooks", hooksDir)) {
		for _, name := range []string{"HEAD", "commondir", "objects", "refs"} {
			if isNew(name) && s.quarantine(dir+"/"+name) == movedAside && !s.isBareRepository(dir) {
				return
			}
		}
	}
	s.protectRepository(dir)
}

// protectDotGitIn protects the repository of a watched directory, and notes those that a job has cloned into it.
func (s *dirScan) protectDotGitIn(dir *watchedDir) {
	listing := s.list(dir.path)
	s.protectDotGit(dir.path + "/.git")
	if s.moment == duringJob || !s.tracker.rules.byClass {
		return
	}
	// Only two whole listings show that a directory is new.
	earlier := dir.subdirs
	dir.subdirs = nil
	if !listing.Complete {
		return
	}
	subdirs := map[string]bool{}
	for _, entry := range listing.Entries {
		name := entry.Name()
		if !entry.IsDir() {
			continue
		}
		subdirs[name] = true
		if !s.suspect || earlier == nil || earlier[name] {
			continue
		}
		// A repository that was only renamed has an old HEAD.
		dotGit := dir.path + "/" + name + "/.git"
		if head, err := s.lstat(dotGit + "/HEAD"); err == nil && !stampOf(head).isBefore(s.tracker.writingSince) {
			s.tracker.noteMade(dotGit)
		}
	}
	dir.subdirs = subdirs
}

// isRemovable reports whether a git directory belongs to a worktree or a clone that a command may want to delete:
// a linked worktree within a writable mount, one that has gone, or a clone that a command made.
func (s *dirScan) isRemovable(gitDir string) bool {
	t := s.tracker
	if !t.rules.byClass {
		return false
	}
	for dir := gitDir; t.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		if filepath.Base(dir) == ".git" && t.wasMade(dir) {
			return true
		}
		if filepath.Base(filepath.Dir(dir)) != "worktrees" {
			continue
		}
		content, err := t.host.Load(dir+"/gitdir", gitrepo.MaxConfig)
		dotGit, ok := gitrepo.Pointer(string(content.Data), dir)
		if !s.note(err) || !ok {
			return false
		}
		root := t.rootOf(dotGit)
		found, ok := s.exists(dotGit)
		return root.Writable && filepath.Dir(dotGit) != root.Path || ok && !found
	}
	return false
}

// protectDotGit protects the repository that a .git directory is, or that a .git file or symlink names.
func (s *dirScan) protectDotGit(path string) {
	stat, err := s.lstat(path)
	switch {
	case err != nil:
	case hostfs.IsKind(stat, unix.S_IFDIR):
		if s.tracker.rules.fixed.match(path) {
			s.protect(path, path, func() bool { return true }) // A new repository is judged by its parts.
		}
		s.protectRepository(path)
	case hostfs.IsKind(stat, unix.S_IFLNK):
		s.protectDotGitSymlink(path)
	default:
		s.protectDotGitFile(path)
	}
}

func (s *dirScan) protectDotGitSymlink(path string) {
	if known := s.tracker.paths.protected[path]; known == unmovable || s.suspect && known != preexisting {
		s.protect(path, path, nil)
		return
	}
	target, symlinks, ok := s.resolve(path)
	if !ok {
		return
	}
	// The symlinks are protected without their target, so that the repository stays writable.
	for _, symlink := range symlinks {
		s.once("protect target", symlink)
		failures := s.transient
		// The repository behind a symlink that is quarantined, or may yet be, is nobody's.
		if s.protect(symlink, path, nil) == movedAside && symlink == path || s.transient > failures {
			return
		}
	}
	s.protectRepository(target)
}

func (s *dirScan) protectDotGitFile(path string) {
	t := s.tracker
	failures := s.transient
	gitDir, err := gitrepo.Linked(t.host, filepath.Dir(path))
	s.note(err)
	gitDir, symlinks, resolved := s.resolve(gitDir)
	if s.transient > failures {
		return
	}
	// A job can also write where no scan goes, such as its private home, and can point a symlink there.
	isWatched := resolved && len(symlinks) == 0 && t.rootOf(gitDir).Path != ""
	isRemovable := t.rules.byClass && filepath.Dir(path) != t.rootOf(path).Path && !t.rules.fixed.match(path)
	result := s.protectPointer(path, isRemovable, func() bool { return isWatched && s.isHarmless(path, dotGitFile) })
	// The repository of a file that may yet be quarantined is nobody's, and must not be touched.
	if resolved && result != movedAside && s.transient == failures {
		s.protectRepository(gitDir)
	}
}

// protectRepository protects the parts of a git directory that decide which programs git runs.
func (s *dirScan) protectRepository(dir string) {
	if !s.tracker.rootOf(dir).Writable || !s.once("repository", dir) {
		return
	}
	s.openUp(dir)
	s.stamp(dir)
	isRemovable := s.isRemovable(dir)
	s.protectConfig(dir+"/config", isRemovable)
	s.protectConfig(dir+"/config.worktree", isRemovable)
	s.protectHooksDir(dir+"/hooks", dir+"/hooks", dir)

	pointer, failures := dir+"/commondir", s.transient
	s.protectPointer(pointer, isRemovable, func() bool { return s.isHarmless(pointer, commonDirFile) })
	common, err := gitrepo.Common(s.tracker.host, dir)
	// A pointer that may yet be quarantined must not be followed.
	if s.note(err) && s.transient == failures {
		s.protectRepository(common)
	}
	s.protectNested(dir+"/worktrees", 1)
	s.protectNested(dir+"/modules", maxModuleDepth)
}

// protectNested protects the git directories that lie up to depth levels beneath dir.
func (s *dirScan) protectNested(dir string, depth int) {
	s.openUp(dir)
	stat, err := s.lstat(dir)
	if err != nil || len(s.done) > maxSteps {
		return
	}
	if hostfs.IsKind(stat, unix.S_IFLNK) {
		s.once("protect target", dir)
		s.protect(dir, dir, nil)
	}
	if !hostfs.IsKind(stat, unix.S_IFDIR) {
		return
	}
	hasHead, ok := s.exists(dir + "/HEAD")
	if !ok {
		return
	}
	if depth == 0 || hasHead {
		s.protectRepository(dir)
		// A HEAD that a job plants on the way to the real git directories must not end the search.
		hasObjects, ok := s.exists(dir + "/objects")
		name := filepath.Base(dir)
		if !ok || name != "modules" && name != "worktrees" && (depth == 0 || hasObjects) {
			return
		}
	}
	s.once("nested", dir) // This counts towards maxSteps.
	entries := s.list(dir).Entries
	if depth == 0 {
		return
	}
	for _, entry := range entries {
		s.protectNested(dir+"/"+entry.Name(), depth-1)
	}
}
