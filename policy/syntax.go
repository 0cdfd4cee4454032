package policy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
)

// parse reads YAML, or JSON with comments. The node is nil for a file with no content.
func parse(name string, data []byte) (*yaml.Node, error) {
	data = toUTF8(data)
	if stripped, isJSON := stripJSONComments(data); isJSON {
		data = joinSurrogates(stripped)
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var document, second yaml.Node
	if err := loader.Load(&document); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, syntaxError(name, data, err)
	}
	if err := loader.Load(&second); err == nil && !isNull(content(&second)) {
		return nil, fmt.Errorf("%s:%d: a second document starts here, and would be ignored", name, second.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, syntaxError(name, data, err)
	}
	return content(&document), nil
}

// content looks through a document or an alias.
func content(node *yaml.Node) *yaml.Node {
	switch {
	case node.Kind == yaml.DocumentNode && len(node.Content) == 1:
		return node.Content[0]
	case node.Kind == yaml.AliasNode && node.Alias != nil:
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node == nil || node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

func syntaxError(name string, data []byte, err error) error {
	located, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: %w", name, err)
	}
	line := located.Mark.Line
	if line == 0 {
		line = 1 + bytes.Count(data[:min(located.Mark.Index, len(data))], []byte("\n"))
	}
	message := located.Message
	if lines := bytes.Split(data, []byte("\n")); line <= len(lines) && bytes.HasPrefix(bytes.TrimLeft(lines[line-1], " "), []byte("\t")) {
		message += " (YAML is indented with spaces, not tabs)"
	} else if bytes.Contains(data, []byte("\u00a0")) {
		message += " (the file has a no-break space, as text copied from a web page does)"
	} else if bytes.HasPrefix(data, []byte("```")) {
		message += " (remove the lines with ```)"
	}
	return fmt.Errorf("%s:%d: %s", name, line, message)
}

// toUTF8 undoes what editors on Windows do: a byte order mark, UTF-16, CRLF.
func toUTF8(data []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && order.Uint16(data) == 0xfeff {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			data = []byte(string(utf16.Decode(units)))
		}
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	return bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// stripJSONComments blanks // and /* */ comments, and tabs between tokens, and
// keeps every line where it is. isJSON says whether an object comes first.
func stripJSONComments(data []byte) (stripped []byte, isJSON bool) {
	out := bytes.Clone(data)
	for i := 0; i < len(out); i++ {
		rest := out[i:]
		// In YAML's own flow style, a bare path or URL may contain either opener.
		opens := i == 0 || bytes.IndexByte([]byte(" \n{}[],\""), out[i-1]) >= 0 || out[i-1] >= '0' && out[i-1] <= '9'
		switch {
		case rest[0] == '\t':
			rest[0] = ' '
		case bytes.HasPrefix(rest, []byte("//")) && (opens || endsInLiteral(out[:i])):
			blank(rest, "\n")
		case bytes.HasPrefix(rest, []byte("/*")) && opens && bytes.Contains(rest, []byte("*/")):
			blank(rest, "*/")
		case rest[0] == ' ' || rest[0] == '\n':
		case !isJSON && rest[0] != '{':
			return nil, false
		case rest[0] == '"':
			for i++; i < len(out) && out[i] != '"'; i++ {
				if out[i] == '\\' {
					i++
				}
			}
		default:
			isJSON = true
		}
	}
	return out, isJSON
}

// joinSurrogates rewrites the one escape of JSON's that YAML lacks: a character
// written as two \u halves. Spaces after the string keep later columns in place.
func joinSurrogates(data []byte) []byte {
	const pairSize = len(`\ud83d\ude00`)
	var out []byte
	owed := 0
	for i := 0; i < len(data); i++ {
		var high, low rune
		if data[i] == '\\' && i+1 < len(data) {
			pair := string(data[i:min(i+pairSize, len(data))])
			if _, err := fmt.Sscanf(pair, `\u%4x\u%4x`, &high, &low); err == nil && utf16.DecodeRune(high, low) != unicode.ReplacementChar {
				out, i, owed = fmt.Appendf(out, `\U%08x`, utf16.DecodeRune(high, low)), i+pairSize-1, owed+2
			} else {
				out, i = append(out, data[i], data[i+1]), i+1
			}
			continue
		}
		if out = append(out, data[i]); data[i] == '"' {
			out, owed = append(out, bytes.Repeat([]byte(" "), owed)...), 0
		}
	}
	return out
}

func endsInLiteral(text []byte) bool {
	return bytes.HasSuffix(text, []byte("true")) || bytes.HasSuffix(text, []byte("false")) || bytes.HasSuffix(text, []byte("null"))
}

// blank overwrites text with spaces up to and including end, sparing newlines.
func blank(text []byte, end string) {
	if i := bytes.Index(text, []byte(end)); i >= 0 {
		text = text[:i+len(end)]
	}
	for i, b := range text {
		if b != '\n' {
			text[i] = ' '
		}
	}
}
