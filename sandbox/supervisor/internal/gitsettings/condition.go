package gitsettings

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
)

// This file deals with the conditions of includeIf sections, as git-config(1) describes them.

// anchor returns a condition that means the same in any file and with any $HOME. file is the one that holds it now.
func anchor(p *policy.Policy, condition, file string) string {
	keyword, pattern, _ := strings.Cut(condition, ":")
	if keyword != "gitdir" && keyword != "gitdir/i" {
		return condition
	}
	if rest, found := strings.CutPrefix(pattern, "./"); found {
		escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
		pattern = escape.Replace(parent(file)) + rest
	} else if strings.HasPrefix(pattern, "~") {
		pattern = expandPath(p, pattern, "")
	}
	return keyword + ":" + pattern
}

// A repository holds what a condition can ask about.
type repository struct {
	gitDir, branch string
	config         gitrepo.Config
}

// satisfies evaluates an anchored condition. Only hints rest on it, so it does without POSIX character classes.
func (r repository) satisfies(condition string) bool {
	if pattern, found := strings.CutPrefix(condition, "hasconfig:remote.*.url:"); found {
		return slices.ContainsFunc(r.config, func(e gitrepo.Entry) bool {
			return e.Name() == "remote.url" && globMatches(pattern, e.Value)
		})
	}
	keyword, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if keyword == "onbranch" {
		return r.branch != "" && globMatches(pattern, r.branch)
	}
	if !filepath.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	return keyword == "gitdir" && globMatches(pattern, r.gitDir) ||
		keyword == "gitdir/i" && globMatches(strings.ToLower(pattern), strings.ToLower(r.gitDir))
}

// globMatches is path.Match, with git's "[!" and with "**" for any number of components.
func globMatches(pattern, name string) bool {
	components := strings.Split(name, "/")
	// matched[i] says that the pattern so far matches the first i components.
	matched := make([]bool, len(components)+1)
	matched[0] = true
	for part := range strings.SplitSeq(strings.ReplaceAll(pattern, "[!", "[^"), "/") {
		next := make([]bool, len(matched))
		for i := range next {
			if part == "**" {
				next[i] = matched[i] || i > 0 && next[i-1]
			} else if i > 0 && matched[i-1] {
				next[i], _ = path.Match(part, components[i-1]) // A malformed pattern matches nothing.
			}
		}
		matched = next
	}
	return matched[len(components)]
}
