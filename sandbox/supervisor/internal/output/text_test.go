package output

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTrimPartialRune(t *testing.T) {
	for text, want := range map[string]string{
		"":                  "",
		"abc":               "abc",
		"a🙂":                "a🙂",
		"a\xf0":             "a",
		"a\xf0\x9f\x99":     "a",
		"a\xff":             "a\xff", // No further byte could make this valid.
		"\x80\x80\x80\x80a": "\x80\x80\x80\x80a",
		"a\x80\x80\x80\x80": "a\x80\x80\x80\x80",
	} {
		if got := string(TrimPartialRune([]byte(text))); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzTruncate(f *testing.F) {
	f.Add("short", uint8(5))
	f.Add("ab🙂cd", uint8(5))
	f.Add("\x80\x80\x80", uint8(1))
	f.Add("a", uint8(0))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		size := int(limit)
		got := Truncate(text, size)
		if len(text) <= size {
			if got != text {
				t.Fatalf("%q fits in %d bytes, and became %q", text, size, got)
			}
			return
		}
		kept := strings.LastIndex(got, "[cordon: ")
		if kept < 0 || kept > size || kept <= size-utf8.UTFMax ||
			got != fmt.Sprintf("%s[cordon: %d bytes left out]", text[:kept], len(text)-kept) {
			t.Fatalf("%q in %d bytes became %q", text, size, got)
		}
		if utf8.ValidString(text) && !utf8.ValidString(got) {
			t.Fatalf("a character was split: %q", got)
		}
	})
}

func TestEscapeInvalidUTF8(t *testing.T) {
	for text, want := range map[string]string{
		"é漢\n":          "é漢\n",
		"a\xffb\xfe":    `a\xffb\xfe`,
		"é\xf0\x9f\x99": `é\xf0\x9f\x99`,
		"\ufffd\xff":    "\ufffd" + `\xff`, // U+FFFD itself is valid.
	} {
		if got := EscapeInvalidUTF8(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
