package pathpattern

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// Mistake says why an alternative of an entry is unlikely to match what its author meant, and what to
// write instead. It returns "" if it sees nothing wrong. exceptions names the key for exceptions to the
// entry's list, and is "" if the entry is an exception itself.
//
// Each of these spellings could be a real file's name, so the advice also says how to escape it.
func Mistake(entry, exceptions string) string {
	bare := hideQuoted(entry)
	switch {
	case strings.HasPrefix(bare, "!") && exceptions != "":
		return fmt.Sprintf(`a leading ! does not negate; list %q under %s, or write \! for the character`,
			entry[1:], exceptions)
	case strings.HasPrefix(bare, "!"):
		return `a leading ! does not negate; remove the entry, or write \! for the character`
	case strings.HasPrefix(bare, "#"):
		return `a # in quotes does not start a comment; remove the entry, or write \# for the character`
	case strings.Contains(" "+bare, " - "):
		return `it looks like several list items that YAML joined; indent every "- " alike, ` +
			`or write "\ " for a space in a name`
	case strings.Contains(bare, ","):
		return `a comma does not separate names; give each its own list item, or write \, for the character`
	case strings.TrimSpace(bare) != bare || strings.ContainsFunc(bare, isInvisible):
		return fmt.Sprintf(`it has stray white space; write %q, or "\ " for a space in a name`, tidy(entry))
	case hasSpaceBetweenPatterns(bare):
		return `a space is part of the name; remove it, give each name its own list item, or write "\ " if it is meant`
	case strings.Contains(bare, `\`):
		return fmt.Sprintf(`a backslash does not separate directories; write %q`, withSlashes(entry))
	case namesAnotherHome(bare):
		return `only ~/ is expanded; write the home directory's full path, or \~ for the character`
	case hasInnerVariable(bare):
		return `a variable is expanded only as the whole first component; write its value, or \$ for the character`
	case isMalformed(entry):
		return errMalformed.Error()
	}
	return ""
}

// hideQuoted replaces with "_" each character class, and each backslash that has a reason to be there along
// with the character after it. A backslash before a letter, a dot, a star or another backslash stays,
// since that is how a Windows path looks.
func hideQuoted(entry string) string {
	var bare []byte
	for entry != "" {
		if entry[0] == '\\' && len(entry) > 1 && strings.Contains(` !#$,-?[]^{}~`, entry[1:2]) {
			bare, entry = append(bare, '_'), entry[2:]
			continue
		}
		if entry[0] == '[' {
			if _, rest, ok := translateClass(entry[1:]); ok {
				bare, entry = append(bare, '_'), rest
				continue
			}
		}
		bare, entry = append(bare, entry[0]), entry[1:]
	}
	return string(bare)
}

// hasSpaceBetweenPatterns recognises "*.pem *.key", and what "*.{pem, key}" and "a/{b, c}" expand to.
func hasSpaceBetweenPatterns(bare string) bool {
	pairs := []string{" *", " .", " /", " ~", "*. ", "/ "}
	return slices.ContainsFunc(pairs, func(pair string) bool { return strings.Contains(bare, pair) })
}

// namesAnotherHome recognises ~ann/x. Names such as ~$report.docx are an editor's, and are left alone.
func namesAnotherHome(bare string) bool {
	first, _, hasSlash := strings.Cut(bare, "/")
	return hasSlash && len(first) > 1 && first[0] == '~'
}

// hasInnerVariable recognises a/$NAME and a${NAME}. Names such as Outer$Inner.class are left alone.
func hasInnerVariable(bare string) bool {
	return strings.Contains(bare, "/$") || strings.LastIndex(bare, "${") > 0
}

func isInvisible(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Cf, r) }

func tidy(entry string) string {
	words := strings.FieldsFunc(entry, func(r rune) bool { return unicode.IsSpace(r) || isInvisible(r) })
	return strings.Join(words, " ")
}

func withSlashes(entry string) string { return path.Clean(strings.ReplaceAll(entry, `\`, "/")) }

// isMalformed finds the syntax errors that filepath.Match reports only when a name has matched up to them.
func isMalformed(entry string) bool {
	for name := range strings.SplitSeq(entry, "/") {
		if _, err := path.Match(name, ""); err != nil {
			return true
		}
	}
	return false
}
