package hint

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
)

// maxNames bounds how many file names are taken from one message.
const maxNames = 12

var (
	// fileName matches what may name a file in a message. Exactly one group holds the name.
	fileName = lazyRegexp(
		"\\B(?:'([^']+)'|\"([^\"]+)\"|‘([^’]+)’|`([^`']+)[`'])" + // text in quotes
			"|([^\\s'\"`:,()]*/[^\\s'\"`:,()]*)" + // a word with a slash
			"|([^\\s'\"`:,()]+):\\B") // the last word before a colon
	// programPrefix matches the start of "prog: ..." or "script: line 3: ...", which says who reports the error.
	programPrefix = lazyRegexp(`^[^\s:]+: (?:(?:line )?\d+: )?`)
)

// namesIn returns what could be file names in a message. They are in reverse order, because a message about a copy or
// a symlink names the file that was to be created last.
func namesIn(message string) []string {
	// Rust's debug form of an I/O error has quoted fields, and never a path.
	message, _, _ = strings.Cut(message, "Os { code: ")
	// In "file: Permission denied", the prefix is itself the name.
	rest := programPrefix().ReplaceAllString(message, "")
	if strings.Contains(rest, ": ") || strings.ContainsAny(rest, "/'\"`‘") {
		message = rest
	}
	var names []string
	for _, match := range fileName().FindAllStringSubmatch(message, maxNames) {
		if name := strings.Join(match[1:], ""); !isProse(name) {
			names = append(names, name)
		}
	}
	slices.Reverse(names)
	return names
}

// isProse recognises the parts of a message that look like a name and are not, such as "OSError:" and "EROFS:".
func isProse(text string) bool {
	text = strings.ToLower(text)
	return !hasSlash(text) && strings.HasSuffix(text, "error") || text == "failed" ||
		slices.ContainsFunc(phrases[:], func(list []string) bool { return hasPhrase(text, list...) })
}

// pathsIn returns the absolute paths that an error line may be about, the likeliest first. A relative name yields one
// path for each directory that the command may have been in.
func (d *diagnosis) pathsIn(line errorLine) []string {
	names := namesIn(line.text)
	// Rust programs print the path first, and the errno as "(os error N)" a few lines later.
	if hasPhrase(line.text, "os error") && !slices.ContainsFunc(names, hasSlash) {
		names = append(namesIn(line.above), names...)
	}
	// Beside a name with a slash, a bare word is more likely to be part of the sentence.
	if slices.ContainsFunc(names, hasSlash) {
		names = slices.DeleteFunc(names, func(name string) bool { return !hasSlash(name) })
	}
	var paths []string
	for _, name := range names {
		if filepath.IsAbs(name) {
			paths = append(paths, d.Policy.FollowLinks(filepath.Clean(name)))
			continue
		}
		for _, dir := range slices.Backward(d.dirs) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// absolutePath matches a word that is an absolute path.
var absolutePath = lazyRegexp("\\B/[^\\s'\"`‘’:,()]+")

// withRealPaths rewrites each path that goes through one of the sandbox's symlinks, such as the path by which the user
// reached the workspace.
func (d *diagnosis) withRealPaths(line string) string {
	if !slices.ContainsFunc(d.Policy.Links, func(link policy.Link) bool { return strings.Contains(line, link.Path) }) {
		return line
	}
	return absolutePath().ReplaceAllStringFunc(line, d.Policy.FollowLinks)
}

func hasSlash(name string) bool { return strings.Contains(name, "/") }
