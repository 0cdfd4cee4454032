package pathguard

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Staged shows what commands wrote to an overlay.
type Staged interface {
	ReadFile(path string) ([]byte, error)
	Names(path string) ([]string, error)
	OnHost(path string) bool
	IsLink(path string) bool
}

// Withholds reports whether a staged change at path must not reach the host. It
// takes the place of the quarantine, and lets the same harmless repositories through.
func (w *Tracker) Withholds(path string, staged Staged) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rules.unprotected.matchAbove(path, "/") {
		return false
	}
	if w.named[path] || slices.ContainsFunc(w.covers, func(c Restriction) bool { return c.Path == path }) {
		return true
	}
	isNew, r := !staged.OnHost(path), gitRole(path)
	if w.rules.protected.match(path) && (r != dotGitFile || !isNew) {
		return true
	}
	if r == notGit {
		r = bareRole(path, staged)
	}
	if r == notGit && !w.leadsToProtected(path) {
		return false
	}
	if _, err := staged.Names(path); err == nil && r != configFile && r != commonDirFile {
		return false // what is in it is asked about in turn
	}
	data, err := staged.ReadFile(path)
	if r == notGit {
		// A link would give a protected name to files that have another.
		return staged.IsLink(path)
	}
	if r == dotGitFile && !w.staysInside(path, string(data), staged) {
		return true
	}
	return !isNew || err != nil || !r.allows(path, string(data), w.rootOf(path).Path)
}

// staysInside reports whether a .git file names a repository in the staged directories, through no link.
func (w *Tracker) staysInside(path, text string, staged Staged) bool {
	gitDir, ok := gitrepo.Pointer(strings.TrimPrefix(text, "gitdir: "), filepath.Dir(path))
	_, links := resolve(gitDir)
	for dir := gitDir; ok && w.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		ok = !staged.IsLink(dir)
	}
	return ok && len(links) == 0 && w.rootOf(gitDir).Path != ""
}

func (w *Tracker) leadsToProtected(path string) bool {
	for named := range w.named {
		if safefile.Within(named, path) {
			return true
		}
	}
	protected := Rules{protected: w.rules.protected}
	return len(protected.next(path, false)) > 0 || strings.Contains(path, "/.git/modules") || strings.Contains(path, "/.git/worktrees")
}

// bareRole is the role of a path in a folder that git would take for a repository, whatever its name.
func bareRole(path string, staged Staged) role {
	dir := filepath.Dir(path)
	if filepath.Base(dir) == "hooks" {
		dir = filepath.Dir(dir)
	}
	r := gitRole("/.git" + path[len(dir):])
	has := func(name string) bool {
		_, err := staged.ReadFile(dir + "/" + name)
		return !errors.Is(err, fs.ErrNotExist) || staged.OnHost(dir+"/"+name)
	}
	if r == notGit || !has("HEAD") || !has("refs") && !has("commondir") {
		return notGit
	}
	return r
}

// Hides reports whether path is masked.
func (w *Tracker) Hides(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.covers, func(c Restriction) bool { return c.Kind == Masked && safefile.Within(path, c.Path) })
}
