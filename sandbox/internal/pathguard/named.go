package pathguard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// This file protects what git's configuration names: programs, hooks, more configuration, and local remotes.

// protectNamedBy protects what a configuration file names.
func (s *dirScan) protectNamedBy(path string) {
	for _, e := range s.readConfig(path) {
		setting := gitrepo.Setting{Entry: e, File: path}
		s.followReference(path, reference{path, e}, func() { s.protectNamed(setting, s.dir) })
		s.protectRemote(e)
	}
}

// protectNamedByUserFile is protectNamedBy for a file that is only named like a user's configuration, as a template
// or a test's fixture may be. It need not parse. The configuration that git does read is in hostSettings.
func (s *dirScan) protectNamedByUserFile(path string) {
	target, _, ok := s.resolve(path)
	if !ok {
		return
	}
	s.stamp(target)
	if _, err := gitrepo.ReadConfig(s.tracker.host, target); !errors.Is(err, gitrepo.ErrSyntax) {
		s.protectNamedBy(path)
	}
}

// protectNamedByHost protects what the host's system and global configuration name, and those files themselves.
func (s *dirScan) protectNamedByHost() {
	t := s.tracker
	isTop := s.dir == t.rootOf(s.dir).Path
	if len(t.hostSettings) == 0 || !t.rootOf(s.dir).Writable {
		return
	}
	// A relative path starts at the top of each working tree. The top of a mount may become one at any time.
	if isTree, _ := s.exists(s.dir + "/.git"); !isTop && !isTree {
		return
	}
	for _, setting := range t.hostSettings {
		if isTop && safefile.Within(setting.File, s.dir) && s.once("host file", setting.File) {
			s.guardTarget(setting.File, setting.File, switchFile)
		}
		// An alias runs only when the user types it, and "./build.sh" in one is no reason to protect every project's.
		if setting.Section == "alias" {
			s.protectNamed(setting, "/dev/null")
		} else {
			s.protectNamed(setting, s.dir)
		}
	}
}

func (s *dirScan) protectNamed(setting gitrepo.Setting, tree string) {
	t := s.tracker
	for _, named := range setting.Names(tree, os.Getenv("HOME")) {
		// The path is not cleaned, because ".." after a symlink starts at the symlink's target.
		name := filepath.Clean(named.Path)
		if named.Use == gitrepo.Hooks {
			s.guardTarget(named.Path, name, hook)
			// A directory that is read-only as a whole was not looked into.
			if t.paths.protected[name] != ordinary && t.paths.protected[name] != tolerated {
				s.protectHookTargets(named.Path)
			}
			continue
		}
		s.guardTarget(named.Path, name, switchFile)
		if named.Use == gitrepo.Include && t.paths.protected[name] != 0 && !s.isAwaitingHold(name) {
			s.protectNamedBy(name)
		}
	}
}

// isAwaitingHold reports whether a switch still has a job's content, which the end of the scan will take away.
func (s *dirScan) isAwaitingHold(path string) bool {
	watched, isWatched := s.tracker.paths.switches[path]
	if !isWatched {
		return false
	}
	content, err := s.tracker.host.Load(path, gitrepo.MaxConfig)
	return !s.note(err) || !content.Equal(watched.content)
}

// readConfig returns the settings of a configuration file, unless the scan has read it already.
func (s *dirScan) readConfig(path string) gitrepo.Config {
	target, _, ok := s.resolve(path)
	if !ok || s.tracker.rules.isUnprotected(path) {
		return nil
	}
	if _, err := s.statAndStamp(target); err != nil || !s.once("config", target) {
		return nil
	}
	config, err := gitrepo.ReadConfig(s.tracker.host, target)
	// Git on the host may well be able to read the file, and what the file names would stay writable.
	if hostfs.IsDenied(err) || errors.Is(err, hostfs.ErrTooLarge) || errors.Is(err, gitrepo.ErrSyntax) {
		// A writable file has just been spoilt by a running job, and the next scan quarantines it.
		if s.tracker.paths.protected[path] == tolerated {
			s.stale = true
			return nil
		}
		s.fail(fmt.Errorf("%w, so the hooks that this git configuration names are unknown: "+
			"fix the file, or give --unprotect %s", err, path))
		return nil
	}
	s.note(err)
	if s.tracker.paths.protected[path] == tolerated {
		// Only the host's own choice is followed, and a job may have changed the file since it was judged.
		return harmlessOf(config)
	}
	return config
}

// remoteCandidates returns the git directories that git tries for a local remote, in the order of enter_repo().
func remoteCandidates(path string) []string {
	return []string{path + "/.git", path, path + ".git/.git", path + ".git"}
}

// protectRemote protects a repository that a setting makes git push to, since a push runs that repository's hooks.
func (s *dirScan) protectRemote(e gitrepo.Entry) {
	t := s.tracker
	path := e.LocalRemote()
	if path == "" || !s.once("remote", path) {
		return
	}
	if !filepath.IsAbs(path) {
		path = s.dir + "/" + path
	}
	for _, candidate := range remoteCandidates(path) {
		if !t.rootOf(filepath.Clean(candidate)).Writable {
			continue
		}
		s.stamp(filepath.Clean(candidate))
		dir, _, ok := s.resolve(candidate)
		if !ok || dir == s.dir {
			continue
		}
		// A command's URL can name only a harmless repository, so any other that has just been named is the host's choice.
		isKnown := t.paths.remotes[candidate] || !isURL(e)
		t.paths.remotes[candidate] = true
		protect := func() {
			if filepath.Base(candidate) == ".git" {
				s.protectDotGit(dir)
			} else if s.isBareRepository(dir) {
				s.protectRepository(dir)
			}
		}
		if harmless, err := t.isHarmlessRepository(dir); isKnown || s.note(err) && harmless {
			protect()
		} else {
			s.asHosts(protect)
		}
	}
}

func isURL(e gitrepo.Entry) bool { return strings.HasSuffix(e.Key, "url") }

// allowsRemote reports whether a push to the local remote that a command has named would run nothing
// that a command made. For a staged change, the host's files do not show what the remote will hold.
func (t *Tracker) allowsRemote(gitDir string, e gitrepo.Entry, isStaged bool) (bool, error) {
	path := e.LocalRemote()
	if !filepath.IsAbs(path) {
		// Only in a plain repository is the base of a path known. If git takes a remote's name for
		// a path all the same, protectRemote finds that repository.
		isName := !isURL(e) && !strings.ContainsAny(path, "/~")
		if filepath.Base(gitDir) != ".git" {
			return isName, nil
		}
		isStaged = isStaged && !isName
		if strings.HasPrefix(path, "~") {
			return false, nil
		}
		path = filepath.Dir(gitDir) + "/" + path
	}
	for _, candidate := range remoteCandidates(path) {
		dir, symlinks, err := t.host.Resolve(candidate)
		if err != nil {
			return false, err
		}
		// These lead elsewhere for the git that pushes, or to the private homes, where no scan looks.
		for _, place := range append(symlinks, dir) {
			if safefile.Within(place, "/proc") || safefile.Within(place, t.opts.StateDir) || strings.Contains(place, "%") {
				return false, nil
			}
		}
		// The top of a mount is always watched.
		root := t.rootOf(dir)
		if !root.Writable || dir == root.Path || dir == root.Path+"/.git" || dir == gitDir {
			continue
		}
		if harmless, err := t.isHarmlessRepository(dir); !harmless || isStaged {
			return false, err
		}
	}
	return true, nil
}

// isHarmlessRepository reports whether git would run nothing from dir if it took that for a git directory.
func (t *Tracker) isHarmlessRepository(dir string) (bool, error) {
	stat, err := t.host.Lstat(dir)
	if err != nil || !hostfs.IsKind(stat, unix.S_IFDIR) {
		// A file could be a .git file, which points to any other directory.
		return hostfs.IsAbsent(err), onlyFailure(err)
	}
	if _, err := t.host.Lstat(dir + "/HEAD"); hostfs.IsAbsent(err) {
		return true, nil
	}
	for _, name := range []string{"commondir", "config.worktree"} {
		if _, err := t.host.Lstat(dir + "/" + name); !hostfs.IsAbsent(err) {
			return false, onlyFailure(err)
		}
	}
	content, err := t.host.Load(dir+"/config", gitrepo.MaxConfig)
	config, ok := gitrepo.ParseConfig(string(content.Data))
	if err != nil || !ok || content.IsSymlink() || len(harmlessOf(config)) < len(config) {
		return false, onlyFailure(err)
	}
	if _, err := t.host.Lstat(dir + "/hooks"); hostfs.IsAbsent(err) {
		return true, nil
	}
	listing, err := t.host.List(dir+"/hooks", maxListed)
	for _, entry := range listing.Entries {
		if !gitrepo.IsSampleHook(entry.Name()) {
			text, err := t.host.ReadFile(dir+"/hooks/"+entry.Name(), gitrepo.MaxConfig)
			if !gitrepo.IsLFSHook(entry.Name(), text) {
				return false, onlyFailure(err)
			}
		}
	}
	return listing.Complete, onlyFailure(err)
}

func harmlessOf(config gitrepo.Config) (harmless gitrepo.Config) {
	for _, e := range config {
		if e.Harmless() {
			harmless = append(harmless, e)
		}
	}
	return harmless
}
