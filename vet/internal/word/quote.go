package word

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// reservedWords would be syntax, not a program, at the start of a command.
const reservedWords = "case coproc do done elif else esac fi for function if in select then time until while"

// Quote returns bash text that expands to exactly text. A command's first word needs
// more quoting than the others, since it could be read as a keyword or an assignment.
func Quote(text string, first bool) string {
	switch {
	case !utf8.ValidString(text) || strings.ContainsFunc(text, isInvisible):
		return quoteEscaped(text)
	case text == "" || strings.ContainsFunc(text, isSpecial),
		first && (strings.Contains(text, "=") || In(text, reservedWords)):
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	return text
}

func isInvisible(r rune) bool { return !unicode.IsPrint(r) && !IsHole(r) }

func isSpecial(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+=./:,@%", r)
}

func quoteEscaped(text string) string {
	var b strings.Builder
	b.WriteString("$'")
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch i := strings.IndexRune(escapedBytes, r); {
		case r == '\'':
			b.WriteString(`\'`)
		case i >= 0:
			b.WriteString(`\` + escapeLetters[i:i+1])
		case isInvisible(r) || r == utf8.RuneError:
			for _, c := range []byte(text[:size]) {
				fmt.Fprintf(&b, `\x%02x`, c)
			}
		default:
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String() + "'"
}

// A backslash and a letter of escapeLetters mean the byte at that index of escapedBytes.
const (
	escapeLetters = `abeEfnrtv\`
	escapedBytes  = "\a\b\x1b\x1b\f\n\r\t\v\\"
)

// DollarQuoted returns the value of $'text', which bash ends at a NUL.
func DollarQuoted(text string) string {
	value, _, _ := strings.Cut(decodeEscapes(text), "\x00")
	return value
}

// Unescape decodes the backslash escapes of printf and of string literals.
// A NUL becomes a newline, since both separate the items of a list.
func Unescape(text string) string {
	return strings.ReplaceAll(decodeEscapes(text), "\x00", "\n")
}

func decodeEscapes(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var b strings.Builder
	written := text
	for {
		before, after, found := strings.Cut(text, `\`)
		b.WriteString(before)
		if !found {
			break
		}
		decoded, size := decodeEscape(after)
		b.WriteString(decoded)
		text = after[size:]
	}
	if Known(written) {
		// Escapes must not spell a hole.
		return Sanitize(b.String())
	}
	return b.String()
}

// decodeEscape reads what follows a backslash, and returns its meaning and its length.
func decodeEscape(s string) (string, int) {
	if s == "" {
		return `\`, 0
	}
	if i := strings.IndexByte(escapeLetters, s[0]); i >= 0 {
		return escapedBytes[i : i+1], 1
	}
	switch s[0] {
	case '\'', '"', '?':
		return s[:1], 1
	case 'c':
		if len(s) > 1 {
			return string([]byte{s[1] & 0x1f}), 2
		}
	case 'x':
		if n, size := leadingNumber(s[1:], 16, 2); size > 0 {
			return string([]byte{byte(n)}), size + 1
		}
	case 'u', 'U':
		width := 4
		if s[0] == 'U' {
			width = 8
		}
		if n, size := leadingNumber(s[1:], 16, width); size > 0 {
			return string(rune(n)), size + 1
		}
	}
	if n, size := leadingNumber(s, 8, 3); size > 0 {
		return string([]byte{byte(n)}), size
	}
	return `\`, 0
}

func leadingNumber(s string, base, maxDigits int) (n uint64, size int) {
	for size = min(maxDigits, len(s)); size > 0; size-- {
		if n, err := strconv.ParseUint(s[:size], base, 32); err == nil {
			return n, size
		}
	}
	return 0, 0
}

// Unbackslash removes the backslashes that quote one of the special bytes,
// or any byte when special is empty.
func Unbackslash(text, special string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (special == "" || strings.IndexByte(special, text[i+1]) >= 0) {
			i++
		}
		b.WriteByte(text[i])
	}
	return b.String()
}
