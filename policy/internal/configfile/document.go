package configfile

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// A Change sets a key to Values[0], or appends Values to a list.
type Change struct {
	// Key is a path such as "limits.pids".
	Key string
	// Values are JSON text, which YAML reads too.
	Values []string
	IsList bool
}

// Apply returns data with the changes made. The rest of the text stays as it is, with its comments, layout, byte
// order mark and CRLF line endings; only UTF-16 becomes UTF-8. Errors start with name.
func Apply(name string, data []byte, changes ...Change) ([]byte, error) {
	d := &document{name: name, text: string(normalize(data))}
	if strings.TrimSpace(d.text) == "" && strings.HasSuffix(name, ".json") {
		d.text = "{\n}\n"
	}
	for _, c := range changes {
		if err := d.apply(c); err != nil {
			return nil, err
		}
	}
	if bytes.Contains(data, []byte("\r")) {
		d.text = strings.ReplaceAll(d.text, "\n", "\r\n")
	}
	if bytes.HasPrefix(data, []byte(byteOrderMark)) {
		d.text = byteOrderMark + d.text
	}
	return []byte(d.text), nil
}

// A document is normalized text that is changed by splicing at the positions of its nodes. Encoding the nodes again
// would be simpler, but the YAML encoder drops blank lines and changes the layout. JSON is edited as YAML's flow
// style, so one editor serves both.
type document struct{ name, text string }

func (d *document) apply(c Change) error {
	if d.text != "" && !strings.HasSuffix(d.text, "\n") {
		d.text += "\n"
	}
	node, err := Parse(d.name, []byte(d.text))
	if err != nil {
		return err
	}
	value := c.Values[0]
	if c.IsList {
		value = "[" + strings.Join(c.Values, ", ") + "]"
	}

	var key *yaml.Node
	inFlow := false
	for path := strings.Split(c.Key, "."); len(path) > 0; path = path[1:] {
		i := indexOfKey(node, path[0])
		switch {
		case i >= 0:
		case key != nil && IsNull(node) && (node.Value != "" || inFlow):
			return d.replace(node, "{"+flowEntry(path, value)+"}")
		default:
			return d.insert(key, node, path, value)
		}
		key, node, inFlow = node.Content[i], node.Content[i+1], isFlow(node)
	}
	if node.Kind == yaml.SequenceNode && c.IsList {
		return d.extend(node, c.Values)
	}
	return d.replace(node, value)
}

func isFlow(node *yaml.Node) bool { return node.Style&yaml.FlowStyle != 0 }

// indexOfKey returns the index of a key in node.Content, or -1 if node is not a mapping that has the key.
func indexOfKey(node *yaml.Node, name string) int {
	for i := 0; node != nil && node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == name {
			return i
		}
	}
	return -1
}

// flowEntry returns `"a": {"b": value}` for the path a, b.
func flowEntry(path []string, value string) string {
	for _, name := range slices.Backward(path[1:]) {
		value = "{" + strconv.Quote(name) + ": " + value + "}"
	}
	return strconv.Quote(path[0]) + ": " + value
}

// blockEntry returns one line for each name in path, the first indented by indent spaces and the last with value.
func blockEntry(path []string, value string, indent int) string {
	lines := make([]string, len(path))
	for depth, name := range path {
		lines[depth] = strings.Repeat(" ", indent+2*depth) + name + ":"
	}
	return strings.Join(lines, "\n") + " " + value + "\n"
}

// insert adds path with its value to parent, which must be a mapping or empty. Parent is the value of key, or the
// root if key is nil.
func (d *document) insert(key, parent *yaml.Node, path []string, value string) error {
	at, indent := len(d.text), 0
	if key != nil {
		at, indent = d.nextLine(d.start(key)), key.Column+1
	}
	switch {
	case IsNull(parent):
		d.splice(at, 0, blockEntry(path, value, indent))
	case parent.Kind != yaml.MappingNode:
		return d.cannotEdit(parent)
	case !isFlow(parent):
		d.splice(at, 0, blockEntry(path, value, parent.Content[0].Column-1))
	case len(parent.Content) == 0:
		d.splice(d.start(parent)+1, 0, flowEntry(path, value))
	default:
		d.splice(d.start(parent)+1, 0, d.separator(parent, parent.Content[0])+flowEntry(path, value)+",")
	}
	return nil
}

// extend appends items to list.
func (d *document) extend(list *yaml.Node, items []string) error {
	if len(list.Content) == 0 {
		d.splice(d.start(list)+1, 0, strings.Join(items, ", "))
		return nil
	}
	last := list.Content[len(list.Content)-1]
	end, err := d.end(last)
	if err != nil {
		return err
	}
	if isFlow(list) {
		comma := "," + d.separator(list, last)
		d.splice(end, 0, comma+strings.Join(items, comma))
		return nil
	}
	dash := d.indentation(last) + "- "
	d.splice(d.nextLine(end), 0, dash+strings.Join(items, "\n"+dash)+"\n")
	return nil
}

// replace puts value in the place of scalar.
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

// separator returns the white space that lays out a new member of a flow collection like the existing member.
func (d *document) separator(collection, member *yaml.Node) string {
	if member.Line == collection.Line {
		return " "
	}
	return "\n" + d.indentation(member)
}

// indentation returns the white space at the start of node's line.
func (d *document) indentation(node *yaml.Node) string {
	line := d.text[strings.LastIndexByte(d.text[:d.start(node)], '\n')+1:]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// start returns the byte offset of node. A node's column counts characters.
func (d *document) start(node *yaml.Node) int {
	offset := 0
	for range node.Line - 1 {
		offset = d.nextLine(offset)
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(d.text[offset:])
		offset += size
	}
	return offset
}

// nextLine returns the offset of the line after the one that offset is in.
func (d *document) nextLine(offset int) int {
	return offset + strings.IndexByte(d.text[offset:], '\n') + 1
}

// end returns the offset just past a plain or quoted scalar. The parser gives only the start.
func (d *document) end(scalar *yaml.Node) (int, error) {
	start := d.start(scalar)
	rest := d.text[start:]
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
	return 0, d.cannotEdit(scalar)
}

func (d *document) cannotEdit(node *yaml.Node) error {
	return fmt.Errorf("%s:%d: nothing was changed: cordon does not rewrite an anchor, a tag or a folded value; "+
		"edit it by hand", d.name, node.Line)
}
