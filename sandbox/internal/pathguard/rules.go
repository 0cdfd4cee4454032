// Package pathguard finds the masked and protected paths in a session's mounts, and keeps
// the host from acting on what commands write to the protected ones.
//
// It never walks a tree for a command. When a mount is added, one bounded tree scan finds the
// directories in which a rule matches. Those directories are then watched, along with the top of
// each mount and each command's working directory. Before, during and after a command, a [Tracker]
// scans again the watched directories whose files have changed.
//
// # Errors
//
// A call returns either an error or every restriction. Only ENOENT, ENOTDIR and ELOOP mean that a
// path is absent. EACCES means that a directory cannot be listed or entered, and then the names
// without a wildcard are tried, and earlier restrictions are kept. Any other error fails the call.
// A scan still goes on past such an error, so that one bad path cannot keep another from
// quarantine, but the scan's results are dropped and the next call repeats it.
//
// # Reading order
//
// rules.go and pattern.go match paths. tracker.go has the API and the state. treescan.go and
// dirscan.go are the two scans, and mask.go decides about the masked paths that dirscan.go finds.
// classes.go sends each protected path to protect.go, settings.go, or switches.go with hold.go.
// git.go finds repositories, controls.go protects their parts, and named.go what their settings name.
// quarantine.go moves paths, replaced.go notices when a protected path names another file, history.go
// remembers between sessions, and withhold.go takes the place of quarantine when changes are staged.
package pathguard

import (
	"slices"
	"strings"
)

// Rules say which paths are masked and which are protected.
type Rules struct {
	// protected holds fixed, switches and settings together.
	masked, unmasked, protected, unprotected patterns
	fixed, switches, settings                patterns
	// byClass is false if git's controls, and what they name, are fixed too.
	byClass bool
}

// NewRules compiles four lists of patterns. Each component of a pattern has the syntax of
// filepath.Match, or is "**", which stands for any number of directories. A relative pattern
// matches at any depth. The two lists of exceptions also hold for everything beneath a match.
func NewRules(masked, unmasked, protected, unprotected []string) *Rules {
	fixed := compile(protected)
	return &Rules{
		masked: compile(masked), unmasked: compile(unmasked), unprotected: compile(unprotected),
		protected: fixed, fixed: fixed,
	}
}

// ByClass returns the rules with two more classes of protected paths, and with private copies of git's controls.
func (r Rules) ByClass(switches, settings []string) *Rules {
	r.switches, r.settings, r.byClass = compile(switches), compile(settings), true
	r.protected = slices.Concat(r.fixed, r.switches, r.settings)
	return &r
}

// classOf returns the greatest class that has a pattern for path itself.
func (r *Rules) classOf(path string) class {
	switch {
	case r.fixed.match(path):
		return fixed
	case r.switches.match(path):
		return switchFile
	case r.settings.match(path):
		return projectSetting
	}
	return unguarded
}

// leadsToSwitch reports whether path matches the first components of a pattern that is stricter than a setting's.
func (r *Rules) leadsToSwitch(path string) bool {
	names := strings.Split(path, "/")
	return len(r.switches.appendNext(r.fixed.appendNext(nil, names, false), names, false)) > 0
}

// Masks reports whether a rule masks path, or a directory that lies between path and root.
func (r *Rules) Masks(path, root string) bool {
	return r.masked.matchAbove(path, root) && !r.isUnmasked(path)
}

// Protects is like Masks, for the protected patterns and for the files that control a repository.
func (r *Rules) Protects(path, root string) bool {
	return (r.protected.matchAbove(path, root) || gitRole(path) != notGit) && !r.isUnprotected(path)
}

func (r *Rules) isUnmasked(path string) bool    { return r.unmasked.matchAbove(path, "/") }
func (r *Rules) isUnprotected(path string) bool { return r.unprotected.matchAbove(path, "/") }

// next returns the components that an entry of dir must match in order to continue a pattern
// that dir has partly matched. If dir is watched, it adds those that begin a pattern, and ".git".
func (r *Rules) next(dir string, watched bool) []string {
	names := strings.Split(dir, "/")
	components := r.masked.appendNext(nil, names, watched)
	components = r.protected.appendNext(components, names, watched)
	if watched {
		components = append(components, ".git")
	}
	return components
}
