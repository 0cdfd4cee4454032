package pathguard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	return has("HEAD") && (has("refs") || has("commondir"))
}

// protectDotGit protects the repository that a .git directory is, or that a .git file or symlink names.
func (s *dirScan) protectDotGit(path string) {
	stat, err := s.lstat(path)
	switch {
	case err != nil:
	case hostfs.IsKind(stat, unix.S_IFDIR):
		if s.tracker.rules.protected.match(path) {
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
	result := s.protect(path, path, func() bool { return isWatched && s.isHarmless(path, dotGitFile) })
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
	s.protectConfig(dir + "/config")
	s.protectConfig(dir + "/config.worktree")

	hooks := dir + "/hooks"
	result := s.protect(hooks, hooks, func() bool { return s.isHarmless(hooks, hooksDir) })
	if result == restrictedNow {
		s.protectHookTargets(hooks)
	}

	pointer, failures := dir+"/commondir", s.transient
	s.protect(pointer, pointer, func() bool { return s.isHarmless(pointer, commonDirFile) })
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

// protectHookTargets protects the files that the symlinks in a hooks directory lead to.
func (s *dirScan) protectHookTargets(dir string) {
	dir, _, ok := s.resolve(dir)
	if !ok {
		return
	}
	for _, entry := range s.list(dir).Entries {
		if entry.Type() == fs.ModeSymlink {
			path := dir + "/" + entry.Name()
			s.protectTarget(path, path)
		}
	}
}

// protectConfig protects a git configuration file, and the hooks and other files that it names.
func (s *dirScan) protectConfig(path string) {
	unsalvaged := s.tracker.paths.unsalvaged
	if unsalvaged[path] != "" {
		s.salvageConfig(path)
	}
	result := s.protect(path, path, func() bool { return s.isHarmless(path, configFile) })
	switch result {
	case restrictedNow:
		s.protectNamedBy(path)
	case movedAside:
		move := &s.moves[len(s.moves)-1]
		unsalvaged[path] = move.To
		move.Salvaged = s.salvageConfig(path)
	case leftAlone:
	}
}

// protectNamedBy protects the hooks directory and the included files that a restricted configuration names.
func (s *dirScan) protectNamedBy(path string) {
	for _, e := range s.pathSettings(path) {
		isHooks, base := e.Name() == "core.hookspath", filepath.Dir(path)
		if rest, inHome := strings.CutPrefix(e.Value, "~/"); inHome {
			e.Value = os.Getenv("HOME") + "/" + rest
		}
		if filepath.IsAbs(e.Value) {
			base = "/"
		} else if isHooks {
			base = s.dir
		}
		named := filepath.Join(base, e.Value)
		s.protectTarget(named, named)
		if isHooks {
			s.protectHookTargets(named)
		} else if s.tracker.paths.protected[named].isRestricted() {
			s.protectConfig(named)
		}
	}
}

// pathSettings returns the settings of a configuration file that name other files, unless the scan has read it already.
func (s *dirScan) pathSettings(path string) gitrepo.Config {
	target, _, ok := s.resolve(path)
	if !ok {
		return nil
	}
	if _, err := s.statAndStamp(target); err != nil || !s.once("config", target) {
		return nil
	}
	data, err := s.tracker.host.ReadFile(target, gitrepo.MaxConfig)
	// Git on the host may well be able to read the file, and what the file names would stay writable.
	isUnknown := hostfs.IsDenied(err) || errors.Is(err, hostfs.ErrTooLarge)
	if isUnknown && !s.tracker.rules.isUnprotected(path) {
		s.fail(fmt.Errorf("%w, so the hooks that this git configuration names are unknown: "+
			"fix the file, or give --unprotect %s", err, path))
	}
	s.note(err)
	return gitrepo.PathSettings(string(data))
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
		isHook := func(e fs.DirEntry) bool { return !isSample(e.Name()) }
		return s.note(err) && listing.Complete && !slices.ContainsFunc(listing.Entries, isHook)
	}
	data, err := t.host.ReadFile(path, gitrepo.MaxConfig)
	// Through a second hard link, the file could be changed where no scan looks.
	if !s.note(err) || stat.Nlink != 1 {
		return false
	}
	// A submodule of a linked worktree has its files in one mount and its repository in another.
	return slices.ContainsFunc(t.roots, func(root Root) bool {
		if !root.Writable {
			return false
		}
		allowed, err := r.allows(t.host, path, string(data), root.Path)
		return s.note(err) && allowed
	})
}

func isSample(name string) bool { return strings.HasSuffix(name, ".sample") }
