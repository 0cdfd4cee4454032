// Package pathpattern reads the entries of filesystem.masked, filesystem.protected and their exceptions.
// It does no I/O.
//
// An entry may use the spellings of gitignore(5) and a shell's braces. A pattern is the plainer form that the
// sandbox matches: each component has the syntax of filepath.Match, or is "**" for any number of directories.
package pathpattern

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxAlternatives bounds the patterns from one entry, each of which is tried on every name that a scan reads.
	maxAlternatives = 256
	// maxBraced bounds the length of an entry with braces, and so how deeply they nest.
	maxBraced = 4096

	anyDepth = "**"
)

// Literal returns the pattern that matches only path.
func Literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

// ExpandBraces returns the alternatives of an entry such as *.{pem,key}, as bash expands them.
// An entry without such braces is its own only alternative.
func ExpandBraces(entry string) ([]string, error) {
	word := &syntax.Word{Parts: []syntax.WordPart{&syntax.Lit{Value: entry}}}
	if !syntax.SplitBraces(word) {
		return []string{entry}, nil
	}
	tooMany := fmt.Errorf("its braces are not expanded, since the limit is %d alternatives and %d bytes; "+
		"split it, or use a wildcard", maxAlternatives, maxBraced)
	if len(entry) > maxBraced {
		return nil, tooMany
	}
	var alternatives []string
	for expanded, err := range expand.BracesSeq(nil, word) {
		if err != nil || len(alternatives) == maxAlternatives {
			return nil, tooMany
		}
		alternatives = append(alternatives, expanded.Lit())
	}
	return alternatives, nil
}

// Normalize returns the pattern for an entry whose braces, classes and variable have been expanded.
// It drops a trailing slash, and a "**" that adds nothing: a relative pattern matches at any depth, and
// every pattern holds for all that lies beneath a match. For "/**" it returns "".
func Normalize(entry string) (string, error) {
	var names []string
	for name := range strings.SplitSeq(filepath.Clean(entry), "/") {
		if len(name) >= len(anyDepth) && strings.Trim(name, "*") == "" {
			if len(names) == 0 || names[len(names)-1] == anyDepth {
				continue
			}
			name = anyDepth
		}
		if _, err := filepath.Match(name, ""); err != nil {
			return "", errMalformed
		}
		names = append(names, name)
	}
	if len(names) > 0 && names[len(names)-1] == anyDepth {
		names = names[:len(names)-1]
	}
	pattern := strings.Join(names, "/")
	if len(names) == 0 || pattern == "." || pattern == "/" || slices.Contains(names, "..") {
		return "", errors.New("give an absolute path, or a name such as *.pem or secrets/*.json, " +
			"which matches at any depth")
	}
	return pattern, nil
}

var errMalformed = fmt.Errorf(`%w: close each [ with a ], or write \[ for the character itself, `+
	"and do not end a name with a backslash", filepath.ErrBadPattern)

// Split returns the leading directories of an absolute pattern that hold no special character, and the
// rest. The last component is always part of the rest.
func Split(pattern string) (dir, rest string) {
	names := strings.Split(pattern, "/")
	i := slices.IndexFunc(names, func(name string) bool { return Literal(name) != name })
	if i < 0 {
		i = len(names) - 1
	}
	return "/" + strings.Join(names[1:i], "/"), strings.Join(names[i:], "/")
}

// FixedPart returns the path that must exist for an absolute pattern to match any file.
func FixedPart(pattern string) string {
	if Literal(pattern) == pattern {
		return pattern
	}
	dir, _ := Split(pattern)
	return dir
}
