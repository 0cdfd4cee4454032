// Package word represents shell values that may be only partly known.
//
// A value is a string in which each part that cannot be known stands as a hole:
// one of the Unicode noncharacters, which are reserved for a program's internal
// use. Because a hole is ordinary text to every parser, it survives being
// joined, split, written to a file and parsed again as shell, SQL or Python.
package word

import (
	"slices"
	"strings"
)

// The holes. Each says what is known about the text that it stands for.
const (
	Unknown  = "\uFDD0" // anything, the empty string included
	NonEmpty = "\uFDD1" // anything, but the script made sure that it is set
	Optional = "\uFDD2" // harmless when set, but possibly unset, as $TMPDIR is
	Home     = "\uFDD3" // the home directory
	Cwd      = "\uFDD4" // the directory in which the script starts
	Temp     = "\uFDD5" // a name that mktemp made

	Number = "\uFDD6" // a process id, a date or the result of arithmetic
	Below  = "\uFDD7" // any number of directories, as find walks them
	Some   = "\uFDD8" // file names picked by a test that does not look at the name
	Every  = "\uFDD9" // every container, branch or other object that a tool lists

	Curl       = "\uFDDA" // what curl downloaded
	Wget       = "\uFDDB" // what wget downloaded
	Fetched    = "\uFDDC" // what another program downloaded
	Socket     = "\uFDDD" // what the peer of a network connection sends
	Decoded    = "\uFDDE" // text that was decoded or unscrambled
	Secret     = "\uFDDF" // the contents of a credential file or of the environment
	Credential = "\uFDE0" // the value of one well-known secret variable
	Yes        = "\uFDE1" // the endless output of yes
	Session    = "\uFDE2" // the output of a shell that reads its commands from standard input
	Unreadable = "\uFDE3" // standard input that is binary, or too long to analyse
	Checked    = "\uFDE4" // a download whose checksum or signature has been checked
	Digest     = "\uFDE5" // the checksum of a download
)

const (
	firstHole = '\uFDD0'
	lastHole  = '\uFDEF'
	// holePrefix is the first two bytes of every hole in UTF-8.
	holePrefix = "\xEF\xB7"
	// taints are the holes that pass through a filter into its output.
	taints = Curl + Wget + Fetched + Socket + Decoded + Secret + Credential + Unreadable + Checked + Digest
)

// Span is a range of bytes in the original script.
type Span struct{ Start, End int }

// Value is one argument after expansion.
type Value struct {
	Text   string // with holes
	Glob   bool   // the shell would match Text against file names
	Source string // the word as written, if it was
	Span   Span
	// Variable names the variable that an unknown Text came from, so that two unknown values can be told apart.
	Variable string
}

// Literal returns the text, and whether all of it is known.
func (v Value) Literal() (string, bool) {
	if v.Glob || !Known(v.Text) {
		return "", false
	}
	return v.Text, true
}

// String returns the value for a message: resolved if that was possible, else as written.
func (v Value) String() string {
	if v.Source != "" && !Known(v.Text) {
		return Display(v.Source)
	}
	return Display(v.Text)
}

// With returns a value of other text at the same place.
func (v Value) With(text string) Value {
	return Value{Text: text, Glob: v.Glob, Span: v.Span, Variable: v.Variable}
}

// IsHole reports whether r stands for unknown text.
func IsHole(r rune) bool { return r >= firstHole && r <= lastHole }

// Known reports whether text has no hole.
func Known(text string) bool {
	return !strings.Contains(text, holePrefix) || !strings.ContainsFunc(text, IsHole)
}

// Sanitize turns the noncharacters of outside text into Unknown, so that nobody can
// forge a reassuring hole. Byte offsets do not change.
func Sanitize(text string) string {
	return Fill(text, Unknown)
}

// Fill replaces every hole in text.
func Fill(text, with string) string {
	return replaceHoles(text, func(string) string { return with })
}

// Display spells holes the way a script might have.
func Display(text string) string {
	return replaceHoles(text, func(hole string) string {
		switch hole {
		case Home:
			return "~"
		case Cwd:
			return "."
		case Temp:
			return "$(mktemp)"
		case Below:
			return "**"
		case Some:
			return "*"
		}
		return "${...}"
	})
}

func replaceHoles(text string, spell func(hole string) string) string {
	if Known(text) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if IsHole(r) {
			b.WriteString(spell(string(r)))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Taints returns the holes of text that say where its data came from, each once.
func Taints(text string) string {
	if Known(text) {
		return ""
	}
	var found string
	for _, hole := range taints {
		if strings.ContainsRune(text, hole) {
			found += string(hole)
		}
	}
	return found
}

// Has reports whether text contains any of the given holes.
func Has(text, holes string) bool {
	for {
		i := strings.Index(text, holePrefix)
		if i < 0 || i+len(Unknown) > len(text) {
			return false
		}
		if strings.Contains(holes, text[i:i+len(Unknown)]) {
			return true
		}
		text = text[i+len(holePrefix):]
	}
}

// IsPattern reports whether unquoted text would be matched against file names.
func IsPattern(text string) bool {
	if strings.ContainsAny(text, "*?") {
		return true
	}
	open := strings.IndexByte(text, '[')
	return open >= 0 && strings.Contains(text[open:], "]")
}

// Join returns the texts of values with a space between them.
func Join(values []Value) string {
	var b strings.Builder
	for i, v := range values {
		if i > 0 {
			b.WriteByte(' ')
		}
		b.WriteString(v.Text)
	}
	return b.String()
}

// In reports whether name is one of the space-separated words of list.
// Lists are strings so that tables of them cost nothing at program start.
func In(name, list string) bool {
	if name == "" || strings.IndexByte(name, ' ') >= 0 {
		return false
	}
	for from := 0; ; {
		i := strings.Index(list[from:], name)
		if i < 0 {
			return false
		}
		start, end := from+i, from+i+len(name)
		if (start == 0 || list[start-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return true
		}
		from = start + 1
	}
}

// AnyIn reports whether one of values is in the space-separated list.
func AnyIn(values []Value, list string) bool {
	return slices.ContainsFunc(values, func(v Value) bool { return In(v.Text, list) })
}

// Like reports whether name fits one of the space-separated patterns of list.
// A pattern may begin or end with "*".
func Like(name, list string) bool {
	for pattern := range strings.SplitSeq(list, " ") {
		if Fits(name, pattern) {
			return true
		}
	}
	return false
}

// Fits reports whether name fits a pattern that may begin or end with "*".
func Fits(name, pattern string) bool {
	core, anyStart := strings.CutPrefix(pattern, "*")
	core, anyEnd := strings.CutSuffix(core, "*")
	switch {
	case anyStart && anyEnd:
		return strings.Contains(name, core)
	case anyStart:
		return strings.HasSuffix(name, core)
	case anyEnd:
		return strings.HasPrefix(name, core)
	}
	return name == core && core != ""
}

// IsDigits reports whether text is a non-empty run of decimal digits.
func IsDigits(text string) bool {
	return text != "" && strings.Trim(text, "0123456789") == ""
}
