package pathguard

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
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

// gitRole goes by the name alone, and takes a .git for a file.
func gitRole(path string) role {
	if filepath.Base(path) == ".git" {
		return dotGitFile
	}
	_, inside, found := strings.Cut(path, "/.git/")
	names := strings.Split(inside, "/")
	if found && len(names) > 2 && (names[0] == "modules" || names[0] == "worktrees") {
		// A submodule's name has any number of components, and a branch may be called "config".
		names = names[2:]
		i := slices.IndexFunc(names, func(name string) bool { return name == "hooks" || name == "refs" || name == "logs" })
		if i < 0 {
			i = len(names) - 1
		}
		names = names[i:]
	}
	switch {
	case !found:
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

// allows reports whether a regular file with this text, in the mount root, is one that git's own commands would make.
func (r role) allows(path, text, root string) bool {
	dir := filepath.Dir(path)
	switch r {
	case dotGitFile:
		target, found := strings.CutPrefix(text, "gitdir: ")
		target, ok := gitrepo.Pointer(target, dir)
		return found && ok && (strings.Contains(target, "/.git/modules/") || strings.Contains(target, "/.git/worktrees/"))
	case commonDirFile:
		return text == "../..\n" && filepath.Base(filepath.Dir(dir)) == "worktrees"
	case configFile:
		config, ok := gitrepo.ParseConfig(text)
		return ok && !slices.ContainsFunc(config, func(e gitrepo.Entry) bool {
			if e.Name() != "core.worktree" {
				return !e.Harmless()
			}
			// Elsewhere, a checkout on the host would write outside the whitelist.
			tree, ok := gitrepo.Pointer(e.Value, dir)
			real, _ := resolve(tree)
			_, inside, _ := strings.Cut(dir, "/.git/")
			isSubmodule := strings.Contains("/"+inside, "/modules/")
			return !ok || real != tree || !safefile.Within(tree, root) || !isSubmodule || strings.Contains(tree+"/", "/.git/")
		})
	case hookFile:
		return isSample(path)
	case notGit, hooksDir:
	}
	return false
}
