package gitrepo

import (
	"maps"
	"slices"
	"strings"
)

// A Key names a setting, which may have several values.
type Key struct{ Section, Subsection, Key string }

// With returns the setting with one value.
func (k Key) With(value string) Entry { return Entry{k.Section, k.Subsection, k.Key, value} }

// String returns the name as git's command line takes it.
func (k Key) String() string {
	if k.Subsection == "" {
		return k.Section + "." + k.Key
	}
	return k.Section + "." + k.Subsection + "." + k.Key
}

func (e Entry) key() Key { return Key{e.Section, e.Subsection, e.Key} }

// section returns the Key that stands for the entry's whole section.
func (e Entry) section() Key { return Key{Section: e.Section, Subsection: e.Subsection} }

// Values maps each key to its values, in order.
type Values map[Key][]string

// Values returns the values of each key.
func (c Config) Values() Values {
	values := Values{}
	for _, e := range c {
		values[e.key()] = append(values[e.key()], e.Value)
	}
	return values
}

// Keys returns each key once, in the order in which they first appear.
func (c Config) Keys() (keys []Key) {
	seen := map[Key]bool{}
	for _, e := range c {
		if !seen[e.key()] {
			keys = append(keys, e.key())
		}
		seen[e.key()] = true
	}
	return keys
}

// EditConfig returns text, which must parse, with the given keys set to their values. A key with no values is
// removed. Comments and the other settings stay as they are written, except in a file so unusual that
// changing a line would change another setting. Such a file is written anew.
func EditConfig(text string, keys []Key, values Values) string {
	config, _ := ParseConfig(text)
	isEdited := map[Key]bool{}
	var added Config
	for _, key := range keys {
		isEdited[key] = true
		for _, value := range values[key] {
			added = append(added, key.With(value))
		}
	}
	wanted := append(slices.DeleteFunc(config, func(e Entry) bool { return isEdited[e.key()] }), added...)

	edited := editBlocks(splitBlocks(text), isEdited, added)
	got, ok := ParseConfig(edited)
	if ok && maps.EqualFunc(got.Values(), wanted.Values(), slices.Equal) {
		return edited
	}
	return wanted.String()
}

// A block is a section's header with the lines beneath it. The first block of a file has no header.
type block struct {
	section Key
	header  string
	lines   []line
}

// A line is a setting with its continuation lines, or else has the zero key.
type line struct {
	text string
	key  Key
}

// splitBlocks has the parser say what each line is, by parsing it between two settings that it makes up.
func splitBlocks(text string) []block {
	blocks, pending := []block{{}}, ""
	for next := range strings.Lines(text) {
		pending += strings.TrimSuffix(next, "\n") + "\n"
		last := &blocks[len(blocks)-1]
		before := Config{{last.section.Section, last.section.Subsection, "before", ""}}.String()
		trimmed := strings.TrimLeft(pending, "\ufeff"+blanks)
		parsed, ok := ParseConfig(before + trimmed + "after\n")
		if !ok || parsed[len(parsed)-1].Key != "after" {
			continue // The line goes on after a backslash.
		}
		switch {
		case trimmed[0] == '[':
			blocks = append(blocks, block{section: parsed[len(parsed)-1].section(), header: pending})
		case len(parsed) > 2:
			last.lines = append(last.lines, line{pending, parsed[1].key()})
		default:
			last.lines = append(last.lines, line{text: pending})
		}
		pending = ""
	}
	return blocks
}

// editBlocks puts a key's new values where its last old one was. A new key goes at the end of its section's last block.
func editBlocks(blocks []block, isEdited map[Key]bool, added Config) string {
	lastBlock, lastLine := map[Key]int{}, map[Key][2]int{}
	for i, b := range blocks {
		lastBlock[b.section] = i
		for j, l := range b.lines {
			lastLine[l.key] = [2]int{i, j}
		}
	}
	atLine, atEnd := map[[2]int]string{}, map[int]string{}
	for _, e := range added {
		header, setting := format(e)
		if at, found := lastLine[e.key()]; found {
			atLine[at] += setting
			continue
		}
		if _, found := lastBlock[e.section()]; !found {
			lastBlock[e.section()] = len(blocks)
			blocks = append(blocks, block{header: header})
		}
		atEnd[lastBlock[e.section()]] += setting
	}

	var out strings.Builder
	for i, b := range blocks {
		var body strings.Builder
		for j, l := range b.lines {
			if isEdited[l.key] {
				l.text = atLine[[2]int{i, j}]
			}
			body.WriteString(l.text)
		}
		body.WriteString(atEnd[i])
		// Git too removes a header when its last setting goes.
		if body.Len() > 0 || len(b.lines) == 0 {
			out.WriteString(b.header + body.String())
		}
	}
	return out.String()
}

// format returns the two lines of a file with only this setting. Like git, it leaves out quotes that are not needed.
func format(e Entry) (header, setting string) {
	text := Config{e}.String()
	start := strings.LastIndexByte(text[:len(text)-1], '\n') + 1
	if e.Value != "" && !strings.ContainsAny(e.Value, blanks+"\n\"\\#;") {
		return text[:start], "\t" + e.Key + " = " + e.Value + "\n"
	}
	return text[:start], text[start:]
}
