package configfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
	"go.yaml.in/yaml/v4"
)

// outline writes a node's values, each with its line.
func outline(node *yaml.Node) string {
	if node.Kind == yaml.ScalarNode {
		return fmt.Sprintf("%d:%s", node.Line, node.Value)
	}
	var parts []string
	for _, child := range node.Content {
		parts = append(parts, outline(child))
	}
	return "(" + strings.Join(parts, " ") + ")"
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"// c\n{\"a\": /* é\n*/ [1, \"//\",], // d\n\t\"b\":\tnull} // end": "(2:a (3:1 3://) 4:b 4:null)",
		`{"a": "\ud83d\ude00\/"}`:                                     "(1:a 1:😀/)",
		"{\"a\": \"\ufffd\"} // c":                                    "(1:a 1:\ufffd)",
		"{\"a\": 1} // caf\xe9":                                       "(1:a 1:1)",
		"{a: [ // c\n\t'b', /* d */ true//\n]}":                       "(1:a (2:b 2:true))",
		"{a: http://b/*c*/, d: /e/*/f/*/g}":                           "(1:a 1:http://b/*c*/ 1:d 1:/e/*/f/*/g)",
		"{// c\na: 1}":                                                "(2:a 2:1)",
		`{a: "\ud83d\uDE00", b: "\\ud83d\\ude00", c: '\ud83d\ude00'}`: `(1:a 1:😀 1:b 1:\ud83d\ude00 1:c 1:\ud83d\ude00)`,
		`{"a": "\ufffd\ud83d\ude00"}`:                                 "(1:a 1:\ufffd😀)",
		"a: b // c\n":                                                 "(1:a 1:b // c)",
	} {
		root, err := Parse("f", []byte(text))
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := outline(root); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestParseRefusesWhatItWouldMisread(t *testing.T) {
	for _, text := range []string{
		"{\"a\": \"caf\xe9\"}", `{"a": "\ud83d"}`, "{\"a\": 1 // c\n\"b\": 2}", `{"a": ` + strings.Repeat("[", maxBytes),
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("%.30q: got %v", text, err)
		}
	}
}

func TestApply(t *testing.T) {
	add := Change{Key: "a.b", Values: []string{`"x"`}, IsList: true}
	for before, want := range map[string]string{
		"# only a comment":                     "# only a comment\na:\n  b: [\"x\"]\n",
		"a:\n    b:\n    - 1 # c\n\n\nz: 1\n":  "a:\n    b:\n    - 1 # c\n    - \"x\"\n\n\nz: 1\n",
		"a: ~ # c\n":                           "a: {\"b\": [\"x\"]} # c\n",
		`{"a": {"b": null}}`:                   "{\"a\": {\"b\": [\"x\"]}}\n",
		`{z: "\ud83d\ude00", a: {b: ['y']}}`:   `{z: "\ud83d\ude00", a: {b: ['y', "x"]}}` + "\n",
		`{"a": null}`:                          "{\"a\": {\"b\": [\"x\"]}}\n",
		`{/*é*/"a": {"b": ["\ud83d\ude00",]}}`: `{/*é*/"a": {"b": ["\ud83d\ude00", "x",]}}` + "\n",
		"{/*é*/\ta: {b: ['y']}} // c":          "{/*é*/\ta: {b: ['y', \"x\"]}} // c\n",
		"\ufeff{\r\n\t\"a\": {} // c\r\n}\r\n": "\ufeff{\r\n\t\"a\": {\"b\": [\"x\"]} // c\r\n}\r\n",
	} {
		if got, err := Apply("f", []byte(before), add); err != nil || string(got) != want {
			t.Errorf("%q\n got %q (%v)\nwant %q", before, got, err, want)
		}
	}
}

func TestRewriteGivesUpOnAHeldLock(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config.yaml")
	edit := func([]byte) ([]byte, error) { return []byte("new"), nil }
	holder := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := holder.Lock(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*lockRetry)
	defer cancel()
	if err := Rewrite(ctx, path, edit); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with the lock held: %v", err)
	}
	if err := errors.Join(holder.Close(), Rewrite(t.Context(), path, edit)); err != nil {
		t.Errorf("with the lock free: %v", err)
	}
}

func TestFailedStatDoesNotWidenTheMode(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "loop")
	if err := os.Symlink("loop", path); err != nil {
		t.Fatal(err)
	}
	err := replaceFile(path, []byte("secret"))
	if left, _ := os.ReadDir(dir); err == nil || len(left) != 1 {
		t.Errorf("got %v, and the files %v", err, left)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a": "\"//\ud83d\ude00", "b": [1, true]}`, "\ufeff// c\r\n{a: 'b', /* c */\tc: [1]//x\n}", "\xff\xfea\x00:\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		root, err := Parse("file", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		var object map[string]any
		if json.Unmarshal(data, &object) != nil {
			return
		}
		for key := range object {
			if indexOfKey(root, key) < 0 {
				t.Errorf("encoding/json finds the key %q, and Parse does not", key)
			}
		}
	})
}
