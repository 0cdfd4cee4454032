package gitrepo

import (
	"fmt"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// An Entry is one setting. Section and Key are in lower case.
type Entry struct{ Section, Subsection, Key, Value string }

// Name is the setting's name without its subsection, such as "remote.url".
func (e Entry) Name() string { return e.Section + "." + e.Key }

// A Config is the settings of one file, in order.
type Config []Entry

// ReadConfig returns as much of a file as can be read, through no link.
func ReadConfig(path string) Config {
	data, _ := safefile.Read(path, MaxConfig)
	config, _ := ParseConfig(string(data))
	return config
}

// Get returns the last value of a setting that has no subsection.
func (c Config) Get(name string) (value string) {
	for _, e := range c {
		if e.Subsection == "" && e.Name() == name {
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
	for i, e := range c {
		switch {
		case i > 0 && c[i-1].Section == e.Section && c[i-1].Subsection == e.Subsection:
		case e.Subsection == "":
			fmt.Fprintf(&out, "[%s]\n", e.Section)
		default:
			fmt.Fprintf(&out, "[%s \"%s\"]\n", e.Section, name.Replace(e.Subsection))
		}
		fmt.Fprintf(&out, "\t%s = \"%s\"\n", e.Key, value.Replace(e.Value))
	}
	return out.String()
}

// ParseConfig reads the syntax of git-config(1). It is false, with the settings so
// far, at the first thing that git might read otherwise.
func ParseConfig(text string) (config Config, ok bool) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	if strings.ContainsAny(text, "\x00\r\v\f") {
		return nil, false
	}
	var e Entry
	for {
		switch text = strings.TrimLeft(text, " \t\n"); {
		case text == "":
			return config, true
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			if e.Section, e.Subsection, text, ok = parseHeader(text[1:]); !ok {
				return config, false
			}
		default:
			e.Key, text = cutName(text)
			if e.Value, text, ok = parseValue(strings.TrimLeft(text, " \t")); !ok || e.Section == "" || e.Key == "" || e.Key[0] < 'a' {
				return config, false
			}
			config = append(config, e)
		}
	}
}

func cutName(text string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

func parseHeader(text string) (section, subsection, rest string, ok bool) {
	section, text = cutName(text)
	if dotted, found := strings.CutPrefix(text, "."); found {
		subsection, text = cutName(dotted)
	} else if quoted, found := strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`); found && text[0] != '"' {
		var name strings.Builder
		for text = quoted; text != "" && text[0] != '"'; text = text[1:] {
			if text = strings.TrimPrefix(text, `\`); text == "" || text[0] == '\n' {
				return "", "", "", false
			}
			name.WriteByte(text[0])
		}
		subsection, text = name.String(), strings.TrimPrefix(text, `"`)
	} else {
		rest, ok = strings.CutPrefix(text, "]")
		return section, "", rest, ok && section != ""
	}
	rest, ok = strings.CutPrefix(text, "]")
	return section, subsection, rest, ok && section != "" && subsection != ""
}

func parseValue(text string) (value, rest string, ok bool) {
	if text == "" || text[0] == '\n' {
		return "true", text, true
	}
	if text[0] != '=' {
		return "", "", false
	}
	var out []byte
	var quoted bool
	// solid is the length without the blanks at the end, which count only in quotes.
	solid := 0
	for text = text[1:]; text != "" && text[0] != '\n'; text = text[1:] {
		switch c := text[0]; {
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text, "\n")
			return string(out[:solid]), rest, true
		case !quoted && (c == ' ' || c == '\t'):
			if len(out) > 0 {
				out = append(out, ' ')
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		default:
			if text = text[1:]; text == "" || !strings.Contains("\nntb\\\"", text[:1]) {
				return "", "", false
			}
			if i := strings.IndexByte(`ntb\"`, text[0]); i >= 0 {
				out = append(out, "\n\t\b\\\""[i])
			}
		}
		solid = len(out)
	}
	return string(out[:solid]), text, !quoted
}
