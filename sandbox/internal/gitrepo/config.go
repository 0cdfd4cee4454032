package gitrepo

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// ErrSyntax says that a configuration file cannot be parsed, so that what git would take from it is not known.
var ErrSyntax = errors.New("not valid git configuration")

// An Entry is one setting. Section and Key are in lower case. A key with no "=" has the value "true".
//
// Git tells [a ""] from [a]. For the former, Section is "a.", which is how git's older syntax spells it.
// A key that precedes every header has neither a section nor a subsection.
type Entry struct{ Section, Subsection, Key, Value string }

// Name is the setting's name without its subsection, such as "remote.url".
func (e Entry) Name() string { return strings.TrimSuffix(e.Section, ".") + "." + e.Key }

// A Setting is an entry together with the path of the file that holds it.
type Setting struct {
	Entry
	File string
}

// A Config is the settings of one file, in order.
type Config []Entry

// ReadConfig returns the settings of a file. It follows no symlink. If the file cannot be parsed, the error wraps
// ErrSyntax and names the file and the line, and the settings are those that precede the line.
func ReadConfig(host hostfs.FS, path string) (Config, error) {
	data, err := host.ReadFile(path, MaxConfig)
	if err != nil {
		return nil, err
	}
	config, badLine := parseConfig(string(data))
	if badLine != 0 {
		return config, fmt.Errorf("%s, line %d: %w", path, badLine, ErrSyntax)
	}
	return config, nil
}

// Get returns the last value of a setting that has no subsection.
func (c Config) Get(name string) (value string) {
	for _, e := range c {
		if e.Subsection == "" && e.Section+"."+e.Key == name {
			value = e.Value
		}
	}
	return value
}

// String writes the settings so that git reads the same ones.
func (c Config) String() string {
	var out strings.Builder
	name := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	// An entry with no section must come first, or git would read it as part of the section before it.
	hasSection := func(e Entry) bool { return e.Section != "" || e.Subsection != "" }
	var last Entry
	for _, inSection := range []bool{false, true} {
		for _, e := range c {
			switch {
			case hasSection(e) != inSection:
				continue
			case last.Section == e.Section && last.Subsection == e.Subsection:
			case e.Subsection == "":
				fmt.Fprintf(&out, "[%s]\n", e.Section)
			default:
				fmt.Fprintf(&out, "[%s \"%s\"]\n", e.Section, name.Replace(e.Subsection))
			}
			fmt.Fprintf(&out, "\t%s = \"%s\"\n", e.Key, value.Replace(e.Value))
			last = e
		}
	}
	return out.String()
}

// blanks are the characters that git skips within a line. A form feed and a vertical tab are not among them.
const blanks = " \t\r"

// ParseConfig reads the syntax of git-config(1). At an error it returns false, with the settings up to there.
//
// It refuses one thing that git accepts: a NUL in a subsection, where git cuts the setting's name short and so takes
// it for another. An unquoted tab or CR within a value is kept, as by git 2.45 and later. Older ones read a space.
func ParseConfig(text string) (config Config, ok bool) {
	config, badLine := parseConfig(text)
	return config, badLine == 0
}

// parseConfig returns the number of the line on which a faulty header or setting starts, or 0.
func parseConfig(whole string) (config Config, badLine int) {
	whole = strings.ReplaceAll(strings.TrimPrefix(whole, "\ufeff"), "\r\n", "\n")
	var e Entry
	for text := whole; ; {
		text = strings.TrimLeft(text, blanks+"\n")
		start, ok := len(whole)-len(text), true
		switch {
		case text == "":
			return config, 0
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			e.Section, e.Subsection, text, ok = parseHeader(text[1:])
		default:
			e.Key, text = cutName(text, "-")
			e.Value, text, ok = parseValue(strings.TrimLeft(text, " \t"))
			e.Value, _, _ = strings.Cut(e.Value, "\x00") // Git holds a value in a C string.
			ok = ok && e.Key != "" && e.Key[0] >= 'a'
			if ok {
				config = append(config, e)
			}
		}
		if !ok {
			return config, 1 + strings.Count(whole[:start], "\n")
		}
	}
}

// cutName splits text after a name of letters, digits and the given punctuation. It returns the name in lower case.
func cutName(text, punctuation string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return strings.ContainsRune(punctuation, r) ||
			'0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

// parseHeader reads what follows the "[" of [section], [section.subsection] or [section "subsection"].
// Git joins the parts with dots, and takes all that follows the first dot for the subsection.
func parseHeader(text string) (section, subsection, rest string, ok bool) {
	name, text := cutName(text, "-.")
	if quoted, found := strings.CutPrefix(strings.TrimLeft(text, blanks), `"`); found && text[0] != '"' {
		joined := []byte(name + ".")
		for text = quoted; text != "" && text[0] != '"'; text = text[1:] {
			text = strings.TrimPrefix(text, `\`)
			if text == "" || text[0] == '\n' || text[0] == 0 {
				return "", "", "", false
			}
			joined = append(joined, text[0])
		}
		name, text = string(joined), strings.TrimPrefix(text, `"`)
	}
	section, subsection, _ = strings.Cut(name, ".")
	if subsection == "" {
		section = name
	}
	rest, ok = strings.CutPrefix(text, "]")
	return section, subsection, rest, ok && name != ""
}

// parseValue reads what follows a key. A key with no "=" has the value "true".
func parseValue(text string) (value, rest string, ok bool) {
	if text == "" || text[0] == '\n' {
		return "true", text, true
	}
	if text[0] != '=' {
		return "", "", false
	}
	var out []byte
	var quoted bool
	// kept is the length of out without its trailing blanks, which git drops unless they are quoted.
	kept := 0
	for text = text[1:]; text != "" && text[0] != '\n'; text = text[1:] {
		switch c := text[0]; {
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text, "\n")
			return string(out[:kept]), rest, true
		case !quoted && strings.IndexByte(blanks, c) >= 0:
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case len(text) == 1:
			// A backslash at the end of the file continues the line with nothing.
		default:
			text = text[1:]
			if !strings.Contains("\nntb\\\"", text[:1]) {
				return "", "", false
			}
			if i := strings.IndexByte(`ntb\"`, text[0]); i >= 0 {
				out = append(out, "\n\t\b\\\""[i])
			}
		}
		kept = len(out)
	}
	return string(out[:kept]), text, !quoted
}
