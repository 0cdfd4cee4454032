package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
	"github.com/cordon/cordon/policy/internal/pathpattern"
)

// This file explains the masked and protected entries that match nothing. They are warnings, and not errors,
// because existing configurations that have such entries must go on loading.

// entryWarning quotes an entry, after the places where the operator set its list.
// It leaves out the profile, whose entries cause no warning.
func (c *Config) entryWarning(key, entry, warning string) string {
	var places []string
	for _, from := range c.origins[key] {
		if !from.isProfile {
			places = append(places, from.place)
		}
	}
	return fmt.Sprintf("%s: %s: %q: %s", strings.Join(places, ", "), key, entry, warning)
}

// warningAbout says why one spelling of an entry is unlikely to match, or returns "".
// pattern is what patternOf returned for the spelling.
func (r *resolver) warningAbout(list guardedList, spelling, pattern string) string {
	if _, isSet := r.Config.expand(spelling); !isSet {
		variable, _, _ := strings.Cut(spelling, "/")
		return fmt.Sprintf(`%s is not set, so it matches nothing; set the variable, write the path itself, `+
			`or write \$ for the character`, variable)
	}
	alternatives, _ := pathpattern.ExpandBraces(spelling) // The error is for braces too, and comes with none.
	if list.isException() && !slices.Equal(alternatives, []string{spelling}) {
		return `braces are not expanded in an exception; give each name its own list item, ` +
			`or write \{ for the character`
	}
	if translated := pathpattern.TranslateClasses(spelling); translated != spelling && list.isException() {
		return fmt.Sprintf("an exception does not take git's spelling of a character class; write %q", translated)
	}
	if mistake := pathpattern.Mistake(spelling, list.exceptions); mistake != "" {
		return mistake
	}
	if pattern == "" {
		return "it matches nothing; name the directories that you mean, as in /secrets"
	}
	// The profiles list files in the home that most users do not have, and shared configurations do the same.
	if !filepath.IsAbs(pattern) || strings.HasPrefix(spelling, "~") {
		return ""
	}
	return r.warningAboutAbsolute(list, pattern, filepath.IsAbs(spelling))
}

// warningAboutNegation is for a masked or protected entry that holds in git's reading and in that of filepath.Match.
func warningAboutNegation(entry string) string {
	if !strings.Contains(entry, "[!") {
		return ""
	}
	return fmt.Sprintf("[!...] matches the listed characters as well as all others; write %q to leave them out",
		pathpattern.TranslateClasses(entry))
}

// warningAboutAbsolute checks an absolute pattern against the host. leadingSlash says that the entry was
// written with one, and did not get it from a variable.
func (r *resolver) warningAboutAbsolute(list guardedList, pattern string, leadingSlash bool) string {
	fixed := pathpattern.FixedPart(pattern)
	inWorkspace := filepath.Join(r.Workspace, fixed)
	if leadingSlash && !list.isException() && mayExist(inWorkspace) {
		return ""
	}
	// A pattern such as /*.pem is never meant for the entries of the root directory.
	isAtTop := fixed == "/" && strings.Count(pattern, "/") == 1
	exists := mayExist(fixed) && !isAtTop
	switch {
	case exists && list.into == &r.Guarded.Masked && r.isInSystemMount(fixed):
		return "it lies in a system directory, where nothing is masked; " +
			"leave it out of filesystem.system, or list a program under commands.blocked"
	case exists:
		return ""
	case !leadingSlash:
		return fmt.Sprintf("%s does not exist; correct the path if it is not made later", fixed)
	case list.isException():
		return fmt.Sprintf("in an exception a leading slash means an absolute path, and no such path exists; "+
			"write %q for the top of the workspace, or %q for any depth",
			pathpattern.Literal(r.Workspace)+pattern, pattern[1:])
	}
	return fmt.Sprintf("neither %s nor %s exists; correct the path if it is not made later, or write %q for any depth",
		fixed, inWorkspace, pattern[1:])
}

// warningAboutFlag says why the path of --unmask or --unprotect is unlikely to lift anything, or returns "".
// A plain path in a mount that does not exist is fine, since a command may be about to make it.
func (r *resolver) warningAboutFlag(list guardedList, given, path string) string {
	if mayExist(path) {
		return ""
	}
	if strings.ContainsAny(given, "*?[{,") {
		return fmt.Sprintf("no such path exists, and the flag takes one path and no pattern; "+
			"repeat the flag for each path, or list the pattern under %s", list.key)
	}
	if strings.HasPrefix(given, "$") {
		return "no such path exists, and the flag expands no variable; write the path itself"
	}
	if mistake := pathpattern.Mistake(given, ""); mistake != "" {
		return "no such path exists, and " + mistake
	}
	if filepath.IsAbs(given) && !r.isMounted(path) {
		return fmt.Sprintf("no such path exists; for a path in the workspace, write %q", strings.TrimLeft(given, "/"))
	}
	return ""
}

// mayExist reports whether path exists, or cannot be checked. It decides only whether to warn.
func mayExist(path string) bool {
	found, err := hostpath.Resolve(path)
	if err != nil {
		return !hostpath.IsMissing(err)
	}
	return found.Exists || found.Unsearchable != ""
}

// isInSystemMount reports whether commands reach path, and all beneath it, only through filesystem.system.
func (r *resolver) isInSystemMount(path string) bool {
	found, err := hostpath.Resolve(path)
	if err != nil {
		return false // It decides only whether to warn.
	}
	mount, mounted := r.mountOf(found.Path)
	isChosen := func(chosen hostpath.Resolved) bool {
		return chosen.Path == mount.Path || hostpath.Within(chosen.Path, found.Path)
	}
	return mounted && !mount.AsOwner && !slices.ContainsFunc(r.trusted, isChosen)
}
