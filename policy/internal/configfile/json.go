package configfile

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v4"
)

// maxBrackets bounds the nesting that hujson is given, because its recursion has no limit and a stack overflow is
// fatal. A file with more opening brackets goes to the YAML parser, which has a limit.
const maxBrackets = 10_000

// parseJSON returns the nodes that the YAML parser would make of an object in JSON with comments and trailing
// commas. It returns false for any other text, which the YAML parser then reads or explains.
func parseJSON(data []byte) (*yaml.Node, bool) {
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return nil, false
	}
	// To hujson a // comment must end in a newline, even on the last line.
	root, err := hujson.Parse(append(slices.Clip(data), '\n'))
	if err != nil || root.Value.Kind() != '{' {
		return nil, false
	}
	c := jsonConverter{data: data, line: 1, column: 1}
	node := c.convert(root)
	return node, !c.mangled
}

// A jsonConverter turns JSON values into YAML nodes. It must be given the values in the order of the text.
type jsonConverter struct {
	data []byte
	// offset is where the last value started, and line and column are the same position as YAML counts it.
	offset, line, column int
	// mangled is set if a string may hold invalid UTF-8 or half a surrogate pair, which hujson silently replaces.
	mangled bool
}

func (c *jsonConverter) convert(v hujson.Value) *yaml.Node {
	for _, r := range string(c.data[c.offset:v.StartOffset]) {
		c.column++
		if r == '\n' {
			c.line, c.column = c.line+1, 1
		}
	}
	c.offset = v.StartOffset
	node := &yaml.Node{Line: c.line, Column: c.column}
	switch value := v.Value.(type) {
	case *hujson.Object:
		node.Kind, node.Style = yaml.MappingNode, yaml.FlowStyle
		for _, member := range value.Members {
			node.Content = append(node.Content, c.convert(member.Name), c.convert(member.Value))
		}
	case *hujson.Array:
		node.Kind, node.Style = yaml.SequenceNode, yaml.FlowStyle
		for _, element := range value.Elements {
			node.Content = append(node.Content, c.convert(element))
		}
	case hujson.Literal:
		node.Kind, node.Value = yaml.ScalarNode, value.String()
		switch value.Kind() {
		case '"':
			node.Style = yaml.DoubleQuotedStyle
		case 'n':
			node.Tag = "!!null"
		}
		c.mangled = c.mangled || strings.ContainsRune(node.Value, utf8.RuneError)
	}
	return node
}

// blankJSONComments turns // and /* */ comments, and tabs outside strings, into spaces if the text starts with "{".
// It serves files that are not quite JSON, for instance because of single quotes or a bare key. YAML's flow style
// reads those, but would take a comment for part of a value. Every other character keeps its line and column.
func blankJSONComments(data []byte) []byte {
	if start := bytes.TrimLeft(data, " \t\n"); len(start) == 0 || start[0] != '{' && start[0] != '/' {
		return data
	}
	// A comment must follow the end of a token, because a bare path or URL may contain either opener.
	const (
		tokenEnd = `"(?:\\.|[^"\\])*"|[\n {}\[\],0-9]|true|false|null`
		comments = `(?:[ \t]|//[^\n]*|/\*.*?\*/)*`
	)
	pattern := regexp.MustCompile(`(?s)(?:` + tokenEnd + `|(\t))(` + comments + `)`)
	// The added newline ends a token, so that a comment may come first.
	text := slices.Concat([]byte("\n"), data)
	var out []byte
	done := 1
	for _, match := range pattern.FindAllSubmatchIndex(text, -1) {
		from, to := match[4], match[5]
		if tab := match[2]; tab >= 0 {
			from = tab
		}
		out = append(append(out, text[done:from]...), bytes.Map(blankRune, text[from:to])...)
		done = to
	}
	out = append(out, text[done:]...)
	if !bytes.HasPrefix(bytes.TrimLeft(out, " \n"), []byte("{")) {
		return data
	}
	return out
}

// joinSurrogatePairs rewrites "\ud83d\ude00" as "\U0001f600" if the text starts with "{". YAML has every other escape
// of JSON's. Spaces after the string make up for the shorter escape, so that later nodes keep their columns.
func joinSurrogatePairs(data []byte) []byte {
	if !bytes.HasPrefix(bytes.TrimLeft(data, " \n"), []byte("{")) {
		return data
	}
	quoted := regexp.MustCompile(`(?s)"(?:\\.|[^"\\])*"`)
	// The last alternative consumes every other escape, so that an escaped backslash starts no pair.
	escape := regexp.MustCompile(`(?s)\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\.`)
	return quoted.ReplaceAllFunc(data, func(text []byte) []byte {
		joined := escape.ReplaceAllFunc(text, func(pair []byte) []byte {
			var high, low rune
			if _, err := fmt.Sscanf(string(pair), `\u%x\u%x`, &high, &low); err != nil {
				return pair // It is one of the other escapes.
			}
			return fmt.Appendf(nil, `\U%08x`, utf16.DecodeRune(high, low))
		})
		return append(joined, bytes.Repeat([]byte(" "), len(text)-len(joined))...)
	})
}

func blankRune(r rune) rune {
	if r == '\n' {
		return r
	}
	return ' '
}
