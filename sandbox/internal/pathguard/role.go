package pathguard

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
)

// A role is what a protected path is to git.
type role int

const (
	notGit role = iota
	dotGitFile
	configFile
	commonDirFile
	hooksDir
	hookFile
)

// gitRole returns the role of a path, judged by its name alone. It takes every .git for a file.
func gitRole(path string) role {
	if filepath.Base(path) == ".git" {
		return dotGitFile
	}
	_, inside, found := strings.Cut(path, "/.git/")
	if !found {
		return notGit
	}
	names := strings.Split(inside, "/")
	if len(names) > 2 && (names[0] == "modules" || names[0] == "worktrees") {
		// A submodule's name has any number of components, and a branch may be called "config".
		names = names[2:]
		i := slices.IndexFunc(names, func(name string) bool {
			return name == "hooks" || name == "refs" || name == "logs"
		})
		if i < 0 {
			i = len(names) - 1
		}
		names = names[i:]
	}
	switch {
	case names[0] == "hooks" && len(names) == 1:
		return hooksDir
	case names[0] == "hooks":
		return hookFile
	case names[0] == "config" || names[0] == "config.worktree":
		return configFile
	case names[0] == "commondir":
		return commonDirFile
	}
	return notGit
}

// allows reports whether git's own commands would make a regular file with this role, path and text.
// isStaged says that the file is not on the host yet. t.mu must be held.
func (t *Tracker) allows(r role, path, text string, isStaged bool) (bool, error) {
	dir := filepath.Dir(path)
	switch r {
	case dotGitFile:
		target, found := strings.CutPrefix(text, "gitdir: ")
		target, ok := gitrepo.Pointer(target, dir)
		isNested := strings.Contains(target, "/.git/modules/") || strings.Contains(target, "/.git/worktrees/")
		return found && ok && isNested, nil
	case commonDirFile:
		return text == "../..\n" && filepath.Base(filepath.Dir(dir)) == "worktrees", nil
	case configFile:
		config, ok := gitrepo.ParseConfig(text)
		for _, e := range config {
			if allowed, err := t.allowsSetting(dir, e, isStaged); !allowed {
				return false, err
			}
		}
		return ok, nil
	case hookFile:
		return isHarmlessHook(filepath.Base(path), []byte(text)), nil
	case notGit, hooksDir:
	}
	return false, nil
}

// allowsSetting reports whether a command may make a setting in the configuration of gitDir. t.mu must be held.
func (t *Tracker) allowsSetting(gitDir string, e gitrepo.Entry, isStaged bool) (bool, error) {
	if e.Name() == "core.worktree" {
		return t.allowsWorktree(gitDir, e.Value)
	}
	if e.LocalRemote() != "" && e.Harmless() {
		return t.allowsRemote(gitDir, e, isStaged)
	}
	return e.Harmless(), nil
}

// allowsWorktree reports whether a value of core.worktree is one that git sets for a submodule.
// With any other, a checkout on the host could write outside the writable mounts, or into a git directory.
func (t *Tracker) allowsWorktree(gitDir, value string) (bool, error) {
	tree, ok := gitrepo.Pointer(value, gitDir)
	_, inside, _ := strings.Cut(gitDir, "/.git/")
	isSubmodule := strings.Contains("/"+inside, "/modules/")
	if !ok || !isSubmodule || !t.rootOf(tree).Writable || strings.Contains(tree+"/", "/.git/") {
		return false, nil
	}
	target, _, err := t.host.Resolve(tree)
	return target == tree, err
}
