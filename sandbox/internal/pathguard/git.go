package pathguard

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxModuleDepth bounds the folders in a submodule's name, and submodules within submodules.
const maxModuleDepth = 8

// dotGit protects the repository that a .git folder is, or that a .git file or link names.
func (s *survey) dotGit(path string) {
	stat, err := safefile.Lstat(path)
	switch {
	case err != nil:
	case isKind(stat, unix.S_IFDIR):
		if s.rules.protected.match(path) {
			s.protect(path, path, func() bool { return true }) // a new one is judged by its parts
		}
		s.repository(path)
	case isKind(stat, unix.S_IFLNK):
		target, links := resolve(path)
		if s.writers > 0 && !s.first && !s.hosts[path] {
			s.protect(path, path, nil)
			return
		}
		// The links stay as they are, and the repository stays writable.
		for _, link := range links {
			s.once("protect " + link)
			s.protect(link, path, nil)
		}
		s.repository(target)
	default:
		gitDir, ok := gitrepo.Linked(filepath.Dir(path))
		gitDir, links := resolve(gitDir)
		// Commands can also write where no survey goes, such as the private home, and a link can be turned there.
		isWatched := len(links) == 0 && s.rootOf(gitDir).Path != ""
		s.protect(path, path, func() bool { return isWatched && s.isHarmless(path, dotGitFile) })
		if ok && s.exists(path) {
			s.repository(gitDir)
		}
	}
}

// repository protects the parts of a git folder that decide what git runs.
func (s *survey) repository(dir string) {
	if !s.rootOf(dir).Writable || !s.once("repository "+dir) {
		return
	}
	s.reopen(dir)
	_, _ = s.stat(dir)
	s.config(dir + "/config")
	s.config(dir + "/config.worktree")
	if hooks := dir + "/hooks"; s.protect(hooks, hooks, func() bool { return s.isHarmless(hooks, hooksDir) }) {
		s.linkedHooks(hooks)
	}
	pointer := dir + "/commondir"
	s.protect(pointer, pointer, func() bool { return s.isHarmless(pointer, commonDirFile) })
	s.repository(gitrepo.Common(dir))
	s.nested(dir+"/worktrees", 1)
	s.nested(dir+"/modules", maxModuleDepth)
}

// nested finds the git folders up to depth levels beneath dir.
func (s *survey) nested(dir string, depth int) {
	s.reopen(dir)
	stat, err := safefile.Lstat(dir)
	switch {
	case err != nil || len(s.done) > maxListed:
	case isKind(stat, unix.S_IFLNK):
		s.once("protect " + dir)
		s.protect(dir, dir, nil)
	case !isKind(stat, unix.S_IFDIR):
	case depth == 0 || s.exists(dir+"/HEAD"):
		s.repository(dir)
		// A HEAD planted here must not hide what lies beneath.
		if name := filepath.Base(dir); name != "modules" && name != "worktrees" && (depth == 0 || s.exists(dir+"/objects")) {
			return
		}
		fallthrough
	default:
		s.once("nested " + dir)
		entries, _ := s.list(dir)
		for _, entry := range entries {
			if depth > 0 {
				s.nested(dir+"/"+entry.Name(), depth-1)
			}
		}
	}
}

func (s *survey) linkedHooks(dir string) {
	dir, _ = resolve(dir)
	entries, _ := s.list(dir)
	for _, entry := range entries {
		if path := dir + "/" + entry.Name(); entry.Type() == fs.ModeSymlink {
			s.protectTarget(path, path)
		}
	}
}

// config protects a configuration file, and the hooks and other files that it names.
func (s *survey) config(path string) {
	moved := len(s.moves)
	if !s.protect(path, path, func() bool { return s.isHarmless(path, configFile) }) {
		if len(s.moves) > moved {
			s.moves[moved].Salvaged = salvageConfig(s.moves[moved])
			s.tolerated[path] = true
		}
		return
	}
	s.namedBy(path)
}

// namedBy protects the hooks and the further settings that a configuration file of the host's names.
func (s *survey) namedBy(path string) {
	real, _ := resolve(path)
	if _, err := s.stat(real); err != nil || !s.once("config "+real) {
		return
	}
	for _, e := range gitrepo.ReadConfig(real) {
		isHooks, from := e.Name() == "core.hookspath", filepath.Dir(path)
		if !isHooks && e.Name() != "include.path" && e.Name() != "includeif.path" || e.Value == "" {
			continue
		}
		if rest, inHome := strings.CutPrefix(e.Value, "~/"); inHome {
			e.Value = os.Getenv("HOME") + "/" + rest
		}
		if filepath.IsAbs(e.Value) {
			from = "/"
		} else if isHooks {
			from = s.dir
		}
		named := filepath.Join(from, e.Value)
		if s.protectTarget(named, named); isHooks {
			s.linkedHooks(named)
		} else if s.hosts[named] {
			s.config(named)
		}
	}
}

func (s *survey) isHarmless(path string, r role) bool {
	stat, err := s.stat(path)
	if err != nil {
		return false
	}
	if r == hooksDir {
		entries, whole := list(path, maxListed)
		return whole && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !isSample(e.Name()) })
	}
	// Through another name it could be changed where nobody looks.
	data, err := safefile.Read(path, gitrepo.MaxConfig)
	// A linked worktree's submodule has its files in one mount and its repository in another.
	return err == nil && stat.Nlink == 1 && slices.ContainsFunc(s.roots, func(root Root) bool { return root.Writable && r.allows(path, string(data), root.Path) })
}

func isSample(name string) bool { return strings.HasSuffix(name, ".sample") }
