package supervisor

import (
	"fmt"
	"regexp"
	"strings"
)

// A gitSetting is one variable of a git configuration. Its section and name are in lower case.
type gitSetting struct{ section, subsection, name, value string }

func (s gitSetting) key() string {
	if s.subsection != "" {
		return s.section + "." + s.subsection + "." + s.name
	}
	return s.section + "." + s.name
}

// String returns the setting as a configuration of its own.
func (s gitSetting) String() string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	header := s.section
	if s.subsection != "" {
		header += ` "` + escape(s.subsection) + `"`
	}
	return fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", header, s.name, escape(s.value))
}

// parseGitConfig returns the settings up to the first thing that it cannot read,
// since after that it could not tell which section a value belongs to.
func parseGitConfig(text string) []gitSetting {
	token := regexp.MustCompile(`^(?:\s+|[#;].*|\[([\w.-]+)(?:[ \t]+"((?:[^"\\\n]|\\.)*)")?\]|([A-Za-z][\w-]*)[ \t]*(=?))`)
	text = strings.ReplaceAll(text, "\r\n", "\n")
	var settings []gitSetting
	var current gitSetting
	for {
		match := token.FindStringSubmatch(text)
		if match == nil {
			return settings
		}
		text = text[len(match[0]):]
		switch section, name := match[1], match[3]; {
		case section != "":
			current.section, current.subsection = strings.ToLower(section), strings.NewReplacer(`\\`, `\`, `\`, "").Replace(match[2])
		case name != "":
			current.name, current.value = strings.ToLower(name), "true"
			if match[4] != "" {
				current.value, text = cutGitValue(text)
			}
			settings = append(settings, current)
		}
	}
}

// cutGitValue reads up to a comment or the end of a line that is not continued.
func cutGitValue(text string) (value, rest string) {
	var out []byte
	// kept is the length without trailing blanks, which count only in quotes.
	kept, quoted, i := 0, false, 0
	for ; i < len(text) && text[i] != '\n' && (quoted || text[i] != '#' && text[i] != ';'); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(text):
			i++
			if known := strings.IndexByte(`ntb\"`, text[i]); known >= 0 {
				out = append(out, "\n\t\b\\\""[known])
			}
		case !quoted && (c == ' ' || c == '\t'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		default:
			out = append(out, c)
		}
		kept = len(out)
	}
	return string(out[:kept]), text[i:]
}
