package pathpattern

import "strings"

// namedClasses holds the members of each POSIX class that can be part of a file's name, in the C locale.
var namedClasses = map[string]string{
	"alnum": "0-9A-Za-z", "alpha": "A-Za-z", "blank": " \t", "cntrl": "\x01-\x1f\x7f", "digit": "0-9",
	"graph": `\!-.0-~`, "lower": "a-z", "print": " -.0-~", "punct": "\\!-.:-@\\[-`{-~", "space": " \t-\r",
	"upper": "A-Z", "xdigit": "0-9A-Fa-f",
}

// TranslateClasses rewrites the character classes that git accepts and filepath.Match reads in another
// way, or refuses: [!a], [[:digit:]], []a], [-a] and [a-]. It changes nothing else, and returns the entry
// as it is if the result would be malformed.
func TranslateClasses(entry string) string {
	if translated := translateClasses(entry); !isMalformed(translated) {
		return translated
	}
	return entry
}

func translateClasses(entry string) string {
	var out strings.Builder
	for entry != "" {
		length := 1
		switch entry[0] {
		case '\\':
			length = min(2, len(entry))
		case '[':
			if class, rest, ok := translateClass(entry[1:]); ok {
				out.WriteString(class)
				entry = rest
				continue
			}
		}
		out.WriteString(entry[:length])
		entry = entry[length:]
	}
	return out.String()
}

// translateClass reads the class that follows a "[". It returns false if the class is not closed in its component.
func translateClass(text string) (class, rest string, ok bool) {
	class = "["
	if strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^") {
		class, text = "[^", text[1:]
	}
	for first := true; text != "" && text[0] != '/'; first = false {
		member, length := text[:1], 1
		switch {
		case member == "]" && !first:
			return class + "]", text[1:], true
		case member == "]", member == "-" && (first || strings.HasPrefix(text, "-]")):
			member = `\` + member
		case member == `\`:
			length = min(2, len(text))
			member = text[:length]
		case strings.HasPrefix(text, "[:"):
			if name, _, closed := strings.Cut(text[2:], ":]"); closed && namedClasses[name] != "" {
				member, length = namedClasses[name], len("[:"+name+":]")
			}
		}
		class, text = class+member, text[length:]
	}
	return "", "", false
}
