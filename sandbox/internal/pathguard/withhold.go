package pathguard

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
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
	isRestricted := slices.ContainsFunc(t.restrictions, func(r Restriction) bool {
		return r.Path == path && r.Kind != Private
	})
	if isRestricted || gitRole(path) == notGit && t.isWithinSwitch(path) || t.isStandIn(path, staged) {
		return true, nil
	}
	isNew, r := !staged.OnHost(path), gitRole(path)
	// Even where .git is protected, a new repository is judged by its parts.
	if t.rules.classOf(path) > projectSetting && (r != dotGitFile || !isNew) {
		return true, nil
	}
	if r == notGit {
		r = bareRole(path, staged)
	}
	isInCopy := func(r Restriction) bool { return r.Kind == Private && safefile.Within(path, r.Path) }
	if r == notGit && slices.ContainsFunc(t.restrictions, isInCopy) {
		return true, nil
	}
	if r == notGit {
		// A symlink would give a protected name to files that have another.
		return t.leadsToProtected(path) && staged.IsSymlink(path), nil
	}
	// The entries of a directory are asked about in their turn.
	if _, err := staged.Names(path); err == nil && r != configFile && r != commonDirFile {
		return false, nil
	}
	data, err := staged.ReadFile(path)
	// Removing a worktree or a submodule deletes files that are as git made them.
	if errors.Is(err, fs.ErrNotExist) && t.paths.protected[path] == tolerated {
		return false, nil
	}
	if err == nil && !isNew && r == configFile && t.rules.byClass {
		return t.changesHarmfully(path, string(data))
	}
	// Any other file of git's is withheld if it changes or deletes the host's, or is not a regular file.
	if !isNew || err != nil {
		return true, nil
	}
	if r == dotGitFile {
		if inside, err := t.staysInside(path, string(data), staged); !inside {
			return true, err
		}
	}
	allowed, err := t.allows(r, path, string(data), true)
	return !allowed, err
}

// isWithinSwitch reports whether path is, or lies in, something that is writable and yet protected like a switch.
func (t *Tracker) isWithinSwitch(path string) bool {
	for root := t.rootOf(path).Path; len(path) > len(root); path = filepath.Dir(path) {
		_, isWatched := t.paths.switches[path]
		if isWatched || t.paths.targets[path] != "" || t.paths.switchDirs[path] || t.rules.switches.match(path) {
			return true
		}
	}
	return false
}

// isStandIn reports whether a command has copied a stand-in to a masked name, where it could replace a real secret.
func (t *Tracker) isStandIn(path string, staged Staged) bool {
	if !t.rules.Masks(path, t.rootOf(path).Path) {
		return false
	}
	data, err := staged.ReadFile(path)
	return err == nil && string(data) == rootfs.StandInText
}

// changesHarmfully reports whether a staged configuration differs from the host's in a setting that is not harmless.
func (t *Tracker) changesHarmfully(path, text string) (bool, error) {
	old, err := gitrepo.ReadConfig(t.host, path)
	config, ok := gitrepo.ParseConfig(text)
	if err != nil || !ok {
		return true, onlyFailure(err)
	}
	// The order of the other settings counts too, since a later one overrides an earlier one.
	isHarmless := func(e gitrepo.Entry) bool { return e.Harmless() && e.Key != "hookspath" }
	rest := func(c gitrepo.Config) gitrepo.Config { return slices.DeleteFunc(slices.Clone(c), isHarmless) }
	if !slices.Equal(rest(old), rest(config)) {
		return true, nil
	}
	for _, e := range config {
		if slices.Contains(old, e) {
			continue
		}
		if allowed, err := t.allowsSetting(filepath.Dir(path), e, true); !allowed {
			return true, err
		}
	}
	return false, nil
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
