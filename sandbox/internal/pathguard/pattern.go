package pathguard

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// anyDepth is the component that stands for any number of directories, including none.
const anyDepth = "**"

// A pattern is a list of components. An absolute pattern starts with an empty component, as a split
// path does. anyDepth is never first or last, and never follows itself.
type pattern []string

type patterns []pattern

func compile(texts []string) patterns {
	var list patterns
	for _, text := range texts {
		var p pattern
		for component := range strings.SplitSeq(text, "/") {
			// A relative pattern matches at any depth already.
			if component != anyDepth || len(p) > 0 && p[len(p)-1] != anyDepth {
				p = append(p, component)
			}
		}
		// A match holds for everything beneath it already.
		if len(p) > 0 && p[len(p)-1] == anyDepth {
			p = p[:len(p)-1]
		}
		if len(p) == 0 {
			p = pattern{"*"}
		}
		list = append(list, p)
	}
	return list
}

// literalName returns the only name that a component matches, or false if it has a wildcard.
func literalName(component string) (string, bool) {
	var name []byte
	for i := 0; i < len(component); i++ {
		switch component[i] {
		case '*', '?', '[':
			return "", false
		case '\\':
			i++
		}
		if i < len(component) {
			name = append(name, component[i])
		}
	}
	return string(name), true
}

// isSpecial reports whether a byte of a component may stand for something other than itself.
func isSpecial(b byte) bool { return b == '*' || b == '?' || b == '[' || b == ']' || b == '\\' }

func matchName(component, name string) bool {
	if component == "" || name == "" {
		return component == name
	}
	// A scan tries thousands of names, and most differ from a pattern in the first byte or the last.
	if first := component[0]; first != name[0] && !isSpecial(first) {
		return false
	}
	if last := component[len(component)-1]; last != name[len(name)-1] && !isSpecial(last) {
		return false
	}
	// A malformed component matches nothing. Package policy reports those when it loads them.
	matched, _ := filepath.Match(component, name)
	return matched
}

// matchesEnd reports whether the pattern matches the last components of a path.
//
// It works from the right, one run of components between two anyDepth at a time. Placing each
// run as far to the right as it fits leaves the most room for the others, so it never backtracks.
func (p pattern) matchesEnd(names []string) bool {
	for mayShift := false; len(p) > 0; mayShift = true {
		start := len(p)
		for start > 0 && p[start-1] != anyDepth {
			start--
		}
		run := p[start:]
		for len(run) > len(names) || !slices.EqualFunc(run, names[len(names)-len(run):], matchName) {
			if !mayShift || len(run) >= len(names) {
				return false
			}
			names = names[:len(names)-1]
		}
		p, names = p[:max(start-1, 0)], names[:len(names)-len(run)]
	}
	return true
}

// match reports whether any pattern matches path itself.
func (ps patterns) match(path string) bool {
	names := strings.Split(path, "/")
	return slices.ContainsFunc(ps, func(p pattern) bool { return p.matchesEnd(names) })
}

// matchAbove reports whether any pattern matches path, or a directory between path and root.
func (ps patterns) matchAbove(path, root string) bool {
	for ; len(path) > len(root); path = filepath.Dir(path) {
		if ps.match(path) {
			return true
		}
	}
	return false
}

// appendNext appends each component that can follow dir in a match. See Rules.next.
//
// In a directory that is not watched, anyDepth stands for no directory at all. Otherwise a scan
// would follow it through a whole tree, for every command.
func (ps patterns) appendNext(components, dir []string, watched bool) []string {
	for _, p := range ps {
		for i, component := range p {
			before := p[:i]
			if component == "" || component == anyDepth || i == 0 && !watched {
				continue
			}
			if i > 0 && p[i-1] == anyDepth && !watched {
				before = p[:i-1]
			}
			if before.matchesEnd(dir) {
				components = append(components, component)
			}
		}
	}
	return components
}

// candidates returns the names in a listing that match any of the components. If the listing is
// incomplete, it adds the name of each component that has no wildcard, which may not exist.
func candidates(listing hostfs.Listing, components []string) []string {
	// Few names start as any component does, and the others can match only those that start with a wildcard.
	var isFirst [256]bool
	var wild, names []string
	for _, component := range components {
		if component == "" || isSpecial(component[0]) {
			wild = append(wild, component)
		} else {
			isFirst[component[0]] = true
		}
	}
	for _, entry := range listing.Entries {
		name, tried := entry.Name(), wild
		if isFirst[name[0]] {
			tried = components
		}
		if slices.ContainsFunc(tried, func(c string) bool { return matchName(c, name) }) {
			names = append(names, name)
		}
	}
	if listing.Complete {
		return names
	}
	for _, component := range components {
		name, ok := literalName(component)
		// An escaped "." or ".." would lead the scan out of the directory.
		if ok && name != "" && name != "." && name != ".." && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
