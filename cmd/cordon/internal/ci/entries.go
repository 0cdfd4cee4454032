package ci

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
)

// maxEntries keeps a file of tiny variables from filling the space that exec has for an environment.
const maxEntries = 1000

// An entry is a name and its value in one of the runner's files.
type entry struct{ name, value string }

// decode reads data as the runner reads UTF-8. The runner would also honour a UTF-16 or UTF-32 byte order mark, and
// so see other entries than cordon did. Such a mark is invalid UTF-8, and decode replaces it.
func decode(data []byte) string {
	return strings.ToValidUTF8(strings.TrimPrefix(string(data), "\uFEFF"), "\uFFFD")
}

// parseEntries follows the runner on Linux: only LF ends a line, nothing is trimmed, and
// the first of "=" and "<<" decides a line's form. Like the runner, it keeps the entries
// before a mistake. An error gives only the line's number, since the text may be a secret.
func parseEntries(text string) ([]entry, error) {
	var entries []entry
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		if lines[i] == "" {
			continue
		}
		if len(entries) == maxEntries {
			return entries, fmt.Errorf("line %d is past the limit of %d entries", i+1, maxEntries)
		}
		if name, value, ok := strings.Cut(lines[i], "="); ok && !strings.Contains(name, "<<") {
			entries = append(entries, entry{name, value})
			continue
		}
		name, delimiter, _ := strings.Cut(lines[i], "<<")
		if name == "" || delimiter == "" {
			return entries, fmt.Errorf("line %d is neither NAME=VALUE nor NAME<<DELIMITER", i+1)
		}
		body := lines[i+1:]
		length := slices.Index(body, delimiter)
		if length < 0 {
			return entries, fmt.Errorf("the delimiter of line %d does not come again on a line of its own", i+1)
		}
		entries = append(entries, entry{name, strings.Join(body[:length], "\n")})
		i += length + 1
	}
	return entries, nil
}

// String returns the entry in the runner's format. A value with any kind of line break gets a random delimiter,
// which the step cannot know, so no part of the value can pass for another entry.
func (e entry) String() string {
	if !strings.ContainsAny(e.value, "\n\r\v\f\u0085\u2028\u2029") {
		return e.name + "=" + e.value + "\n"
	}
	delimiter := "EOF_" + rand.Text()
	return e.name + "<<" + delimiter + "\n" + e.value + "\n" + delimiter + "\n"
}
