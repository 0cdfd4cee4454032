package output

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// TrimPartialRune removes an incomplete UTF-8 sequence from the end of text.
func TrimPartialRune(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax, 0); i-- {
		if !utf8.RuneStart(text[i]) {
			continue
		}
		if utf8.FullRune(text[i:]) {
			return text
		}
		return text[:i]
	}
	return text
}

// trimContinuationBytes removes, from the start of text, the remainder of a UTF-8 sequence that began earlier.
func trimContinuationBytes(text []byte) []byte {
	for i := 1; i < utf8.UTFMax && len(text) > 0 && !utf8.RuneStart(text[0]); i++ {
		text = text[1:]
	}
	return text
}

// Truncate returns text unchanged if it has at most size bytes. Otherwise it keeps up to size bytes, without splitting
// a character, and appends a note that counts the rest.
func Truncate(text string, size int) string {
	if len(text) <= size {
		return text
	}
	for i := 1; i < utf8.UTFMax && size > 0 && !utf8.RuneStart(text[size]); i++ {
		size--
	}
	return fmt.Sprintf("%s[cordon: %d bytes left out]", text[:size], len(text)-size)
}

// EscapeInvalidUTF8 writes each byte that is not part of valid UTF-8 as \xNN. JSON encoding would replace every such
// byte with U+FFFD, and two different commands could then look the same in the audit log.
func EscapeInvalidUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&out, `\x%02x`, text[0])
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}
