package policy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// A document is the text of a configuration file. It is changed by splicing at
// the positions that the parser gives, since printing the tree anew would lose
// a JSON file's comments and anybody's layout.
type document struct {
	name string
	text string
	// blanked is text as the parser saw it, of the same length: without JSON's comments.
	blanked       string
	isJSON        bool
	hadBOM, hadCR bool
}

func newDocument(name string, data []byte) *document {
	d := &document{name: name, text: string(toUTF8(data)), hadBOM: bytes.HasPrefix(data, []byte("\ufeff")), hadCR: bytes.Contains(data, []byte("\r"))}
	if strings.TrimSpace(d.text) == "" && strings.HasSuffix(name, ".json") {
		d.text = "{\n}\n"
	}
	return d
}

func (d *document) bytes() []byte {
	text := d.text
	if d.hadCR {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	if d.hadBOM {
		text = "\ufeff" + text
	}
	return []byte(text)
}

func (d *document) apply(c change) error {
	if d.text != "" && !strings.HasSuffix(d.text, "\n") {
		d.text += "\n"
	}
	blanked, isJSON := stripJSONComments([]byte(d.text))
	if d.blanked, d.isJSON = d.text, isJSON; isJSON {
		d.blanked = string(blanked)
	}
	node, err := parse(d.name, []byte(d.text))
	if err != nil {
		return err
	}
	value := c.values[0]
	if c.isList {
		value = "[" + strings.Join(c.values, ", ") + "]"
	}

	var key *yaml.Node
	for path := strings.Split(c.key, "."); len(path) > 0; path = path[1:] {
		i := -1
		if !isNull(node) && node.Kind == yaml.MappingNode {
			i = indexOfKey(node, path[0])
		}
		if i < 0 {
			return d.insert(key, node, path, value)
		}
		key, node = node.Content[i], node.Content[i+1]
	}
	switch {
	case node.Kind == yaml.SequenceNode && len(node.Content) > 0 && c.isList:
		return d.extend(node, c.values)
	case node.Kind == yaml.SequenceNode && c.isList:
		d.splice(d.start(node)+1, 0, strings.Join(c.values, ", "))
		return nil
	}
	return d.replace(node, value)
}

func indexOfKey(mapping *yaml.Node, name string) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return i
		}
	}
	return -1
}

// insert adds the keys of path to parent, a mapping or nothing, which is the value of key or else the root.
func (d *document) insert(key, parent *yaml.Node, path []string, value string) error {
	inFlow := func(path []string) string {
		nested := value
		for _, name := range slices.Backward(path[1:]) {
			nested = "{" + quote(name) + ": " + nested + "}"
		}
		return quote(path[0]) + ": " + nested
	}
	inBlock := func(indent int) (lines string) {
		for depth, name := range path {
			lines += "\n" + strings.Repeat(" ", indent+2*depth) + name + ":"
		}
		return lines[1:] + " " + value + "\n"
	}
	switch {
	case key == nil && isNull(parent):
		d.text += inBlock(0)
	case isNull(parent) && (parent.Value != "" || d.isJSON):
		return d.replace(parent, "{"+inFlow(path)+"}")
	case isNull(parent):
		d.splice(d.lineEnd(d.start(key)), 0, inBlock(key.Column+1))
	case parent.Kind != yaml.MappingNode:
		return d.tooIntricate(parent)
	case parent.Style&yaml.FlowStyle == 0 && key == nil:
		d.text += inBlock(parent.Content[0].Column - 1)
	case parent.Style&yaml.FlowStyle == 0:
		d.splice(d.lineEnd(d.start(key)), 0, inBlock(parent.Content[0].Column-1))
	case len(parent.Content) == 0:
		d.splice(d.start(parent)+1, 0, inFlow(path))
	default:
		d.splice(d.start(parent)+1, 0, d.separator(parent, parent.Content[0])+inFlow(path)+",")
	}
	return nil
}

// separator is what goes before a new member of a flow collection, to look like member.
func (d *document) separator(collection, member *yaml.Node) string {
	if member.Line == collection.Line {
		return " "
	}
	line := d.text[strings.LastIndexByte(d.text[:d.start(member)], '\n')+1:]
	return "\n" + line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (d *document) extend(list *yaml.Node, items []string) error {
	last := list.Content[len(list.Content)-1]
	end, err := d.end(last)
	if err != nil {
		return err
	}
	if list.Style&yaml.FlowStyle != 0 {
		comma := "," + d.separator(list, last)
		d.splice(end, 0, comma+strings.Join(items, comma))
		return nil
	}
	dash := d.separator(&yaml.Node{}, last)[1:] + "- "
	d.splice(d.lineEnd(end), 0, dash+strings.Join(items, "\n"+dash)+"\n")
	return nil
}

func (d *document) replace(scalar *yaml.Node, value string) error {
	start := d.start(scalar)
	end, err := d.end(scalar)
	if err != nil {
		return err
	}
	if start == end {
		value = " " + value
	}
	d.splice(start, end-start, value)
	return nil
}

func (d *document) splice(at, length int, text string) {
	d.text = d.text[:at] + text + d.text[at+length:]
}

// start turns a node's line and column, which counts characters, into an offset.
func (d *document) start(node *yaml.Node) (offset int) {
	for range node.Line - 1 {
		offset = d.lineEnd(offset)
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(d.blanked[offset:])
		offset += size
	}
	return offset
}

// lineEnd returns the offset of the next line.
func (d *document) lineEnd(offset int) int {
	return offset + strings.IndexByte(d.blanked[offset:], '\n') + 1
}

// end returns the offset just past a scalar.
func (d *document) end(scalar *yaml.Node) (int, error) {
	start := d.start(scalar)
	rest := d.blanked[start:]
	switch {
	case scalar.Kind != yaml.ScalarNode || rest == "":
	case scalar.Style == 0 && strings.HasPrefix(rest, scalar.Value):
		return start + len(scalar.Value), nil
	case rest[0] == '"' || rest[0] == '\'':
		for i := 1; i < len(rest); i++ {
			if rest[0] == '"' && rest[i] == '\\' || rest[0] == '\'' && strings.HasPrefix(rest[i:], "''") {
				i++
			} else if rest[i] == rest[0] {
				return start + i + 1, nil
			}
		}
	}
	return 0, d.tooIntricate(scalar)
}

func (d *document) tooIntricate(node *yaml.Node) error {
	return fmt.Errorf("%s:%d: nothing was changed: cordon does not rewrite an anchor, a tag or a folded value; edit it by hand", d.name, node.Line)
}
