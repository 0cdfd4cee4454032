package pathguard

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Staged shows what commands wrote to an overlay. Paths are absolute, as commands see them.
type Staged interface {
	ReadFile(path string) ([]byte, error)
	// Names lists a directory.
	Names(path string) ([]string, error)
	// OnHost reports whether the host has a file at path, and IsSymlink whether a symlink is staged
	// there. Both return true if they cannot tell.
	OnHost(path string) bool
	IsSymlink(path string) bool
	// Fail stops the diff or the apply that is under way, so that a change is not dropped for a passing error.
	Fail(err error)
}

// Withholds reports whether a staged change at path must not reach the host. It takes the place of
// quarantine, and lets the same harmless repositories through. If it cannot tell, it calls
// staged.Fail and returns true.
func (t *Tracker) Withholds(path string, staged Staged) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	withheld, err := t.withholds(path, staged)
	if err != nil {
		staged.Fail(err)
		return true
	}
	return withheld
}

// Hides reports whether path is masked, or lies in a masked directory. If it cannot tell, it returns true.
func (t *Tracker) Hides(path string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A diff also asks about the directories above a mount, which no restriction can name.
	if t.failure == nil && t.isAboveRefreshedRoot(path) && t.rootOf(path).Path == "" {
		return false
	}
	masks := func(r Restriction) bool { return r.Kind == Masked && safefile.Within(path, r.Path) }
	return t.checkKnown(path) != nil || slices.ContainsFunc(t.restrictions, masks)
}

func (t *Tracker) isAboveRefreshedRoot(path string) bool {
	isBeneath := func(root Root) bool { return safefile.Within(root.Path, path) }
	return slices.ContainsFunc(t.roots[:t.refreshedRoots], isBeneath)
}

// checkKnown returns an error unless t.restrictions is complete for path. t.mu must be held.
func (t *Tracker) checkKnown(path string) error {
	if t.failure != nil {
		return t.failure
	}
	if !slices.Contains(t.roots[:t.refreshedRoots], t.rootOf(path)) {
		return scanError(fmt.Errorf("the mount that holds %s has not been scanned", path))
	}
	return nil
}

// withholds is Withholds. t.mu must be held.
func (t *Tracker) withholds(path string, staged Staged) (bool, error) {
	if t.rules.isUnprotected(path) {
		return false, nil
	}
	if err := t.checkKnown(path); err != nil {
		return true, err
	}
	isRestricted := slices.ContainsFunc(t.restrictions, func(r Restriction) bool { return r.Path == path })
	if isRestricted || t.paths.targets[path] {
		return true, nil
	}
	isNew, r := !staged.OnHost(path), gitRole(path)
	// Even where .git is protected, a new repository is judged by its parts.
	if t.rules.protected.match(path) && (r != dotGitFile || !isNew) {
		return true, nil
	}
	if r == notGit {
		r = bareRole(path, staged)
	}
	if r == notGit {
		// A symlink would give a protected name to files that have another.
		return t.leadsToProtected(path) && staged.IsSymlink(path), nil
	}
	// The entries of a directory are asked about in their turn.
	if _, err := staged.Names(path); err == nil && r != configFile && r != commonDirFile {
		return false, nil
	}
	// A file of git's is withheld if it changes or deletes the host's, or is not a regular file.
	data, err := staged.ReadFile(path)
	if !isNew || err != nil {
		return true, nil
	}
	if r == dotGitFile {
		if inside, err := t.staysInside(path, string(data), staged); !inside {
			return true, err
		}
	}
	allowed, err := r.allows(t.host, path, string(data), t.rootOf(path).Path)
	return !allowed, err
}

// staysInside reports whether a .git file names a directory in one of the mounts, through no symlink.
func (t *Tracker) staysInside(path, text string, staged Staged) (bool, error) {
	gitDir, ok := gitrepo.Pointer(strings.TrimPrefix(text, "gitdir: "), filepath.Dir(path))
	if !ok || t.rootOf(gitDir).Path == "" {
		return false, nil
	}
	for dir := gitDir; t.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		if staged.IsSymlink(dir) {
			return false, nil
		}
	}
	_, symlinks, err := t.host.Resolve(gitDir)
	return err == nil && len(symlinks) == 0, err
}

// leadsToProtected reports whether path is a directory on the way to a protected path.
func (t *Tracker) leadsToProtected(path string) bool {
	for target := range t.paths.targets {
		if safefile.Within(target, path) {
			return true
		}
	}
	return len(t.rules.protected.appendNext(nil, strings.Split(path, "/"), false)) > 0 ||
		strings.Contains(path, "/.git/modules") || strings.Contains(path, "/.git/worktrees")
}

// bareRole returns the role of a path in a directory that git would take for a repository, whatever its name.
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
