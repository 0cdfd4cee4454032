// Package pathguard finds the masked and protected paths in a session's mounts, and
// moves aside the protected ones that commands make.
//
// It never walks a tree for a call. It looks at a few folders, its sites, and at
// those only when they have changed.
package pathguard

import (
	"path/filepath"
	"slices"
	"strings"
)

// Rules say which paths are masked and which are protected.
type Rules struct{ masked, unmasked, protected, unprotected patterns }

// NewRules takes patterns as filepath.Match does. A relative one matches at any
// depth. The exceptions hold for what lies beneath them too.
func NewRules(masked, unmasked, protected, unprotected []string) *Rules {
	return &Rules{compile(masked), compile(unmasked), compile(protected), compile(unprotected)}
}

// Masks reports whether path, or a folder above it and beneath root, has a masked name.
func (r *Rules) Masks(path, root string) bool {
	return r.masked.matchAbove(path, root) && !r.unmasked.matchAbove(path, "/")
}

// Protects is like Masks, for the protected names and the inside of a repository.
func (r *Rules) Protects(path, root string) bool {
	return (r.protected.matchAbove(path, root) || gitRole(path) != notGit) && !r.unprotected.matchAbove(path, "/")
}

// A pattern is a list of components. An absolute one starts with an empty one, as a path does.
type pattern []string

type patterns []pattern

func compile(texts []string) patterns {
	list := make(patterns, len(texts))
	for i, text := range texts {
		list[i] = strings.Split(text, "/")
	}
	return list
}

func isLiteral(component string) bool { return !strings.ContainsAny(component, `*?[\`) }

func matchName(component, name string) bool {
	// Most names differ in the first byte, and a scan has thousands.
	if component == "" || name == "" || component[0] != name[0] && isLiteral(component[:1]) {
		return component == name
	}
	matched, _ := filepath.Match(component, name)
	return matched
}

// ends reports whether the pattern matches the last components of a path.
func (p pattern) ends(path []string) bool {
	return len(p) <= len(path) && slices.EqualFunc(p, path[len(path)-len(p):], matchName)
}

func (ps patterns) match(path string) bool {
	names := strings.Split(path, "/")
	return slices.ContainsFunc(ps, func(p pattern) bool { return p.ends(names) })
}

func (ps patterns) matchAbove(path, root string) bool {
	for ; len(path) > len(root); path = filepath.Dir(path) {
		if ps.match(path) {
			return true
		}
	}
	return false
}

// next returns what an entry of dir must match to go on with a pattern that dir
// has begun, and with fresh also to begin one.
func (r *Rules) next(dir string, fresh bool) []string {
	names := strings.Split(dir, "/")
	var components []string
	for _, list := range []patterns{r.masked, r.protected} {
		for _, p := range list {
			for k, component := range p {
				if component != "" && (k == 0 && fresh || k > 0 && p[:k].ends(names)) {
					components = append(components, component)
				}
			}
		}
	}
	if fresh {
		components = append(components, ".git")
	}
	return components
}
