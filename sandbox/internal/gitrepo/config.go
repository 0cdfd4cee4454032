package gitrepo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// An Entry is one setting. Section and Key are in lower case.
type Entry struct{ Section, Subsection, Key, Value string }

// Name is the setting's name without its subsection, such as "remote.url".
func (e Entry) Name() string { return e.Section + "." + e.Key }

// A Config is the settings of one file, in order.
type Config []Entry

// ReadConfig returns the settings of a file, up to the first place where ParseConfig gives up.
// It follows no symlink.
func ReadConfig(host hostfs.FS, path string) (Config, error) {
	data, err := host.ReadFile(path, MaxConfig)
	config, _ := ParseConfig(string(data)) // The settings before a syntax error are still good.
	return config, err
}

// PathSettings returns the settings in text that name a hooks directory or a file to include:
// core.hookspath, include.path and includeif.path.
//
// Git accepts some text that ParseConfig refuses. For such text this also reads each line by
// itself, so that an odd line does not hide the settings after it. It may then return too many.
func PathSettings(text string) Config {
	config, ok := ParseConfig(text)
	if !ok {
		config = append(config, parseEachLine(text)...)
	}
	return slices.DeleteFunc(config, func(e Entry) bool {
		return e.Value == "" || !slices.Contains([]string{"core.hookspath", "include.path", "includeif.path"}, e.Name())
	})
}

// parseEachLine returns the settings on the lines that make sense alone. It ignores subsections.
func parseEachLine(text string) (config Config) {
	text = strings.NewReplacer("\ufeff", "", "\x00", " ", "\r", " ", "\v", " ", "\f", " ").Replace(text)
	var section string
	for line := range strings.Lines(text) {
		line = strings.TrimLeft(line, " \t")
		if header, found := strings.CutPrefix(line, "["); found {
			section, _ = cutName(header)
			_, line, _ = strings.Cut(header, "]")
		}
		entries, _ := ParseConfig("[" + section + "]" + line) // A line with a syntax error has no entry.
		config = append(config, entries...)
	}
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

// ParseConfig reads the syntax of git-config(1). At the first thing that git might read in
// another way, it returns false, with the settings up to there.
func ParseConfig(text string) (config Config, ok bool) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	if strings.ContainsAny(text, "\x00\r\v\f") {
		return nil, false
	}
	var e Entry
	for {
		text = strings.TrimLeft(text, " \t\n")
		switch {
		case text == "":
			return config, true
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			e.Section, e.Subsection, text, ok = parseHeader(text[1:])
			if !ok {
				return config, false
			}
		default:
			e.Key, text = cutName(text)
			e.Value, text, ok = parseValue(strings.TrimLeft(text, " \t"))
			if !ok || e.Section == "" || e.Key == "" || e.Key[0] < 'a' {
				return config, false
			}
			config = append(config, e)
		}
	}
}

// cutName splits text after a section's or a key's name, which it returns in lower case.
func cutName(text string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

// parseHeader reads what follows the "[" of [section], [section.subsection] or [section "subsection"].
func parseHeader(text string) (section, subsection, rest string, ok bool) {
	section, text = cutName(text)
	if dotted, found := strings.CutPrefix(text, "."); found {
		subsection, text = cutName(dotted)
	} else if quoted, found := strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`); found && text[0] != '"' {
		var name strings.Builder
		for text = quoted; text != "" && text[0] != '"'; text = text[1:] {
			text = strings.TrimPrefix(text, `\`)
			if text == "" || text[0] == '\n' {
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
			text = text[1:]
			if text == "" || !strings.Contains("\nntb\\\"", text[:1]) {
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
