package fileop

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestReplace(t *testing.T) {
	for _, test := range []struct {
		content, old, new string
		all               bool
		want, wantErr     string
	}{
		{content: "a\nb\n", old: "a\nb", new: "c", want: "c\n"},
		{content: "a\r\nb\r\nc\r\n", old: "a\nb", new: "x\ny\nz", want: "x\r\ny\r\nz\r\nc\r\n"},
		{content: "a\r\nb\r\n", old: "\nb\n", new: "", want: "a"},
		{content: "a\r\nb", old: "b", new: "b\nc", want: "a\r\nb\r\nc"},
		{content: "a\r\na\na\r\n", old: "a", new: "b\nc", all: true, want: "b\r\nc\r\nb\nc\nb\r\nc\r\n"},
		{content: "a\r\nb\r\n", old: "\r\n", new: "\n", all: true, want: "a\nb\n"},
		{content: "a\r\r\nb\xe9", old: "b", new: "c", want: "a\r\r\nc\xe9"},
		{content: "aaa", old: "aa", new: "b", all: true, want: "ba"},
		{content: "aaa", old: "aa", new: "b", wantErr: "occurs 2 times"},
		{content: "x\na a a", old: "a", new: "b", wantErr: "occurs 3 times, first in line 2"},
		{content: "a", old: "b", new: "c", all: true, wantErr: "does not occur"},
		{content: "a", old: "", new: "c", wantErr: "is empty"},
		{content: "a", old: "a", new: "a", wantErr: "are the same"},
		{content: strings.Repeat("a", 1<<20), old: "a", new: strings.Repeat("b", 1<<20), all: true, wantErr: "larger"},
	} {
		got, _, err := replace([]byte(test.content), []byte(test.old), []byte(test.new), test.all)
		isWantedErr := err != nil && test.wantErr != "" && strings.Contains(err.Error(), test.wantErr)
		if !isWantedErr && (err != nil || test.wantErr != "" || string(got) != test.want) {
			t.Errorf("%q to %.20q in %.20q: got %.40q, %v", test.old, test.new, test.content, got, err)
		}
	}
}

// Editing a file whose lines end with CRLF is the same as editing it with LF, and converting it afterwards.
func FuzzReplaceKeepsLineEndings(f *testing.F) {
	f.Add("a\nb\nab\n", "b\n", "\nc\n")
	f.Fuzz(func(t *testing.T, content, oldText, newText string) {
		if strings.Contains(content+oldText+newText, "\r") || !strings.Contains(content, "\n") {
			return
		}
		toCRLF := strings.NewReplacer("\n", "\r\n").Replace
		got, count, err := replace([]byte(toCRLF(content)), []byte(oldText), []byte(newText), true)
		want := toCRLF(strings.ReplaceAll(content, oldText, newText))
		if err == nil && (string(got) != want || count != strings.Count(content, oldText)) {
			t.Errorf("got %q with %d, want %q", got, count, want)
		}
	})
}

func TestEditsAtOnceAllHold(t *testing.T) {
	const edits = 16
	path := filepath.Join(t.TempDir(), "file")
	var content strings.Builder
	for i := range edits {
		content.WriteString("<" + strconv.Itoa(i) + ">")
	}
	if err := os.WriteFile(path, []byte(content.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	var editors sync.WaitGroup
	for i := range edits {
		editors.Go(func() {
			old := []byte("<" + strconv.Itoa(i) + ">")
			err := new(Response).edit(Request{Path: path, Old: old, Content: []byte("x")})
			if err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	if got, err := os.ReadFile(path); string(got) != strings.Repeat("x", edits) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBinaryKind(t *testing.T) {
	for content, want := range map[string]string{
		"": "", "BM is text": "", "GIF89a is text": "", "caf\xe9\n": "", "\x1b[1mbold\x03": "",
		"BM " + strings.Repeat("é", sniffSize): "",
		"RIFF\x10\x00\x00\x00WEBPVP8 ":         "image/webp",
		"%PDF-1.7\n%\xe2\xe3\n":                "application/pdf",
		"\xff\xfea\x00":                        "text/plain; charset=utf-16le",
		"<html>\x00":                           "application/octet-stream",
	} {
		if got := binaryKind([]byte(content)); got != want {
			t.Errorf("%.20q: got %q, want %q", content, got, want)
		}
	}
}
