package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/policy/internal/hostpath"
	"github.com/cordon/cordon/policy/internal/pathpattern"
)

// Guarded holds the patterns of the paths that commands cannot read or cannot change, and the exceptions.
// Each component of a pattern has the syntax of filepath.Match, or is "**" for any number of directories.
// A relative pattern matches at any depth.
type Guarded struct {
	Masked, Unmasked, Protected, Unprotected []string
	// ByClass says that filesystem.protection is by_class. Otherwise Protected has the patterns of the next two.
	ByClass                   bool     `json:",omitzero"`
	Switches, ProjectSettings []string `json:",omitzero"`
	// StandIns says that filesystem.masking is stand_in.
	StandIns bool `json:",omitzero"`
}

// A guardedList is one of the lists of the configuration, with the field of Guarded that it fills.
type guardedList struct {
	key     string
	entries []string
	into    *[]string
	// exceptions is the key of the list that lifts this one. It is "" for a list of exceptions.
	exceptions string
	// flag is the option that adds paths to a list of exceptions.
	flag  string
	paths []string
}

func (l guardedList) isException() bool { return l.exceptions == "" }

func (r *resolver) guardedLists() []guardedList {
	files, flags, g := r.Config.Filesystem, r.Config.flags, &r.Guarded
	const unmasked, unprotected = "filesystem.unmasked", "filesystem.unprotected"
	switches, settings := &g.Protected, &g.Protected
	if g.ByClass {
		switches, settings = &g.Switches, &g.ProjectSettings
	}
	return []guardedList{
		{key: "filesystem.masked", entries: files.Masked, into: &g.Masked, exceptions: unmasked},
		{key: "filesystem.protected", entries: files.Protected, into: &g.Protected, exceptions: unprotected},
		{key: "filesystem.switches", entries: files.Switches, into: switches, exceptions: unprotected},
		{key: "filesystem.project_settings", entries: files.ProjectSettings, into: settings, exceptions: unprotected},
		{key: unmasked, entries: files.Unmasked, into: &g.Unmasked, flag: "--unmask", paths: flags.Unmask},
		{
			key: unprotected, entries: files.Unprotected, into: &g.Unprotected,
			flag: "--unprotect", paths: flags.Unprotect,
		},
	}
}

// findGuarded fills in Guarded, except for what anchorGuarded adds. It needs the mounts for its warnings.
func (r *resolver) findGuarded() error {
	files := r.Config.Filesystem
	r.Guarded.ByClass, r.Guarded.StandIns = files.Protection == "by_class", files.Masking == "stand_in"
	for _, list := range r.guardedLists() {
		for _, entry := range list.entries {
			warning, err := r.addEntry(list, entry)
			if err != nil {
				return r.Config.invalid(list.key, "%q: %v", entry, err)
			}
			if warning != "" {
				r.Warnings = append(r.Warnings, r.Config.entryWarning(list.key, entry, warning))
			}
		}
		for _, path := range list.paths {
			warning, err := r.addFlag(list, path)
			if err != nil {
				return fmt.Errorf("%s: %w", list.flag, err)
			}
			if warning != "" {
				r.Warnings = append(r.Warnings, fmt.Sprintf("%s %q: %s", list.flag, path, warning))
			}
		}
	}
	return nil
}

// spellingsOf returns the forms of an entry that become patterns. The first is the entry as a whole. If it has
// braces, their alternatives follow: the whole is kept too, since to git the braces are part of a name.
func (l guardedList) spellingsOf(entry string) ([]string, error) {
	// An exception is read as filepath.Match reads it: braces are characters, and [!a] means "! or a".
	// Any other reading would lift masks that existing configurations rely on.
	if l.isException() {
		return []string{entry}, nil
	}
	spellings, err := pathpattern.ExpandBraces(entry)
	if !slices.Equal(spellings, []string{entry}) {
		spellings = append([]string{entry}, spellings...)
	}
	for i, spelling := range spellings {
		spellings[i] = pathpattern.TranslateClasses(spelling)
	}
	return spellings, err
}

// addEntry adds the patterns of an entry, and returns the first warning about it.
// Only a fault in the entry as a whole is an error, so that a bad alternative costs no other.
func (r *resolver) addEntry(list guardedList, entry string) (warning string, err error) {
	spellings, err := list.spellingsOf(entry)
	if err != nil {
		warning = err.Error()
	}
	for i, spelling := range spellings {
		pattern, err := r.patternOf(spelling)
		if err != nil && i == 0 {
			return "", err
		}
		if err := r.addPattern(list, pattern); err != nil {
			return "", err
		}
		if warning != "" || i == 0 && len(spellings) > 1 {
			continue
		}
		if err != nil {
			warning = err.Error()
		} else {
			warning = r.warningAbout(list, spelling, pattern)
		}
		if warning != "" && i > 0 {
			warning = fmt.Sprintf("in its alternative %q, %s", spelling, warning)
		}
	}
	if spellings[0] == entry {
		return warning, nil
	}
	// Existing configurations rely on what the entry's character classes mean to filepath.Match, so that
	// reading holds too. If it is malformed, it has never matched anything.
	pattern, err := r.patternOf(entry)
	if err != nil {
		return warning, nil
	}
	return cmp.Or(warning, warningAboutNegation(entry)), r.addPattern(list, pattern)
}

// addPattern adds a result of patternOf to the list, unless it is empty.
func (r *resolver) addPattern(list guardedList, pattern string) error {
	if pattern == "" {
		return nil
	}
	located, err := r.locatePattern(pattern)
	if err != nil {
		return err
	}
	*list.into = append(*list.into, located)
	return nil
}

// patternOf expands a leading ~ or variable, and returns the pattern. It returns "" if the variable is not set.
func (r *resolver) patternOf(spelling string) (string, error) {
	expanded, isSet := r.Config.expand(spelling)
	if !isSet {
		return "", nil
	}
	return pathpattern.Normalize(expanded)
}

// locatePattern follows the symlinks in the leading directories of an absolute pattern, since the paths that the
// sandbox matches go through none. A symlink that a command may have made is not followed.
func (r *resolver) locatePattern(pattern string) (string, error) {
	if !filepath.IsAbs(pattern) {
		return pattern, nil
	}
	dir, rest := pathpattern.Split(pattern)
	found, err := hostpath.Resolve(dir)
	if err != nil && !hostpath.IsMissing(err) {
		return "", err
	}
	if err != nil || r.checkSymlinks(found) != nil {
		return pattern, nil
	}
	return filepath.Join(pathpattern.Literal(found.Path), rest), nil
}

// anchorGuarded makes each masked or protected entry that starts with a slash also match at the top of the
// workspace, as it would in a .gitignore. Exceptions are not anchored, since they would then lift more than
// existing configurations mean them to.
//
// It runs after computeHash, so that an entry which is meant as an absolute path does not change the hash.
// These patterns follow from the entries and the workspace, which are both hashed.
func (r *resolver) anchorGuarded() error {
	for _, list := range r.guardedLists() {
		if list.isException() {
			continue
		}
		for _, entry := range list.entries {
			spellings, _ := list.spellingsOf(entry) // findGuarded has reported this error, and those below.
			for _, spelling := range spellings {
				pattern, err := pathpattern.Normalize(spelling)
				if err == nil && filepath.IsAbs(pattern) {
					*list.into = append(*list.into, pathpattern.Literal(r.Workspace)+pattern)
				}
			}
		}
	}
	return nil
}

// addFlag adds the exception for the path of a flag. The path is not a pattern, and need not exist.
func (r *resolver) addFlag(list guardedList, given string) (warning string, err error) {
	path, err := r.flagPath(given)
	if err != nil {
		return "", err
	}
	path, err = r.locateException(path)
	if err != nil {
		return "", err
	}
	*list.into = append(*list.into, pathpattern.Literal(path))
	return r.warningAboutFlag(list, given, path), nil
}

// flagPath makes a flag's path absolute. A relative one starts where a command would: in the current
// directory if that lies in the workspace, and otherwise at the top of the workspace.
func (r *resolver) flagPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	if filepath.IsAbs(path) || path[0] == '~' {
		return r.Absolute(path), nil
	}
	dir, err := hostpath.Cwd()
	if err != nil && !errors.Is(err, hostpath.ErrNoCwd) {
		return "", err
	}
	if err == nil && hostpath.Within(dir, r.Workspace) {
		path = filepath.Join(dir, path)
	}
	return r.Absolute(path), nil
}

// locateException follows the symlinks in path. If the last component is a symlink that a command may have made,
// the exception is for the symlink's own name, and not for where it leads.
func (r *resolver) locateException(path string) (string, error) {
	found, err := hostpath.Resolve(path)
	if err != nil && !hostpath.IsMissing(err) {
		return "", err
	}
	if err == nil && r.checkSymlinks(found) == nil {
		return found.Path, nil
	}
	dir, err := hostpath.Resolve(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	return filepath.Join(dir.Path, filepath.Base(path)), r.checkSymlinks(dir)
}

// GuardedIn returns the patterns that hold for commands in a workspace, under a profile. The workspace's path
// must have no symlink in it. An empty profile means that of the configuration.
//
// Deprecated: GuardedIn is exported for cordon's own use, and is not part of the stable API.
func (c *Config) GuardedIn(workspace, profile string) (Guarded, error) {
	p, err := c.PolicyWithoutMounts(workspace, profile)
	if err != nil {
		return Guarded{}, err
	}
	return p.Guarded, nil
}

// PolicyWithoutMounts is GuardedIn, with enough of a policy around the patterns to find the user's own settings.
//
// Deprecated: PolicyWithoutMounts is exported for cordon's own use, and is not part of the stable API.
func (c *Config) PolicyWithoutMounts(workspace, profile string) (_ *Policy, err error) {
	if opts := c.flags; profile != "" && profile != c.Profile {
		opts.Profile = profile
		c, err = build(opts, c.files)
		if err != nil {
			return nil, err
		}
	}
	r := &resolver{Policy: &Policy{Config: c, Workspace: workspace}}
	for _, step := range []func() error{r.findHome, r.findGuarded, r.anchorGuarded} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return r.Policy, nil
}

// IsChosen reports whether the operator named the mount. The profile's system and toolchain directories are not chosen.
//
// Deprecated: IsChosen is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsChosen(mount string) bool { return slices.Contains(p.chosen, mount) }
