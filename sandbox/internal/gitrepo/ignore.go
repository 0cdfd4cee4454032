package gitrepo

import "strings"

var patternEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `)

// IgnorePattern returns the gitignore pattern that matches only path, which starts with a slash. It returns
// false for a path with a line break, which a gitignore file cannot express.
func IgnorePattern(path string) (string, bool) {
	return patternEscaper.Replace(path), !strings.ContainsAny(path, "\r\n")
}

// AttributePattern converts a result of IgnorePattern for a gitattributes file, where white space ends a pattern.
func AttributePattern(pattern string) string {
	return strings.NewReplacer(`\\`, `\\`, `\ `, "[[:space:]]", "\t", "[[:space:]]").Replace(pattern)
}
