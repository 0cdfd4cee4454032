package gitrepo

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// These bound the work that a repository's ignore files can cause.
const (
	maxIgnoreFile     = 64 << 10
	maxIgnorePatterns = 2000
	maxIgnoreDepth    = 64
)

var errTooManyPatterns = errors.New("the ignore files have too many patterns, or lie too deep")

// An Ignore holds the patterns of gitignore(5) that a repository has for some of its directories. It lacks the user's
// own, which the configuration names.
type Ignore struct {
	tree     string
	patterns []ignorePattern
}

type ignorePattern struct {
	// dir holds the file that the pattern is from. It is relative to the working tree, and is "" or ends in a slash.
	dir string
	// components is the pattern, in which "**" stands for any number of directories.
	components       []string
	negated, dirOnly bool
}

// ReadIgnore reads the patterns that apply to the entries of dir, which lies in the working tree.
func ReadIgnore(host hostfs.FS, tree, gitDir, dir string) (*Ignore, error) {
	common, err := Common(host, gitDir)
	if err != nil {
		return nil, err
	}
	x := &Ignore{tree: tree}
	if err := x.read(host, common+"/info/exclude", ""); err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(strings.TrimPrefix(dir, tree), "/") {
		tree = path.Join(tree, name)
		if err := x.Add(host, tree); err != nil {
			return nil, err
		}
	}
	return x, nil
}

// Add reads the .gitignore of a directory. Those above it must have been added.
func (x *Ignore) Add(host hostfs.FS, dir string) error {
	relative := strings.TrimPrefix(dir+"/", x.tree+"/")
	if strings.Count(relative, "/") > maxIgnoreDepth {
		return errTooManyPatterns
	}
	return x.read(host, dir+"/.gitignore", relative)
}

func (x *Ignore) read(host hostfs.FS, file, dir string) error {
	data, err := host.ReadFile(file, maxIgnoreFile)
	if hostfs.IsAbsent(err) {
		return nil
	}
	x.parse(string(data), dir)
	if len(x.patterns) > maxIgnorePatterns {
		return errTooManyPatterns
	}
	return err
}

func (x *Ignore) parse(text, dir string) {
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		if !strings.HasSuffix(line, `\ `) {
			line = strings.TrimRight(line, " ")
		}
		if line == "" || line[0] == '#' {
			continue
		}
		p := ignorePattern{dir: dir}
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.dirOnly = strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		if strings.HasSuffix(line, "/**") {
			// This matches what is in the directory, and not the directory itself.
			line += "/*"
		}
		p.components = strings.Split(strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^"), "/")
		x.patterns = append(x.patterns, p)
	}
}

// Matches reports whether git ignores a path, given relative to the working tree, or a directory above it.
func (x *Ignore) Matches(name string, isDir bool) bool {
	for i, c := range name {
		if c == '/' && x.matchesItself(name[:i], true) {
			return true
		}
	}
	return x.matchesItself(name, isDir)
}

func (x *Ignore) matchesItself(name string, isDir bool) bool {
	components := strings.Split(name, "/")
	for _, p := range slices.Backward(x.patterns) {
		if strings.HasPrefix(name, p.dir) && (isDir || !p.dirOnly) &&
			matchComponents(p.components, components[strings.Count(p.dir, "/"):]) {
			return !p.negated
		}
	}
	return false
}

// matchComponents goes back only to the last "**", so its cost is at most the product of the two lengths.
func matchComponents(pattern, names []string) bool {
	p, n, retryP, retryN := 0, 0, -1, 0
	for n < len(names) {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			p++
			retryP, retryN = p, n
		case p < len(pattern) && matchName(pattern[p], names[n]):
			p, n = p+1, n+1
		case retryP < 0:
			return false
		default:
			retryN++
			p, n = retryP, retryN
		}
	}
	return p == len(pattern)
}

func matchName(pattern, name string) bool {
	matched, err := path.Match(pattern, name)
	// To git, too, a malformed pattern matches nothing.
	return matched && err == nil
}
