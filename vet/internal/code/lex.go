package code

import (
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

type tokenKind uint8

const (
	end tokenKind = iota
	identifier
	quoted  // a string literal; text is what stands between the quotes
	command // a literal that runs a shell, as backquotes do in Perl
	pattern // a regular expression
	punctuation
)

type token struct {
	kind       tokenKind
	text       string
	fills      bool // variables are interpolated
	raw        bool // backslashes are not escapes
	start, end int
}

type lexer struct {
	language Language
	text     string
	pos      int
	tokens   []token
}

func lex(language Language, text string) []token {
	l := lexer{language: language, text: text, tokens: make([]token, 0, len(text)/4)}
	for l.pos < len(text) {
		l.next()
	}
	return l.tokens
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c >= 0x80 || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}

func (l *lexer) next() {
	rest := l.text[l.pos:]
	switch c := rest[0]; {
	case c == ' ' || c == '\t' || c == '\r':
		l.pos++
	case l.skipComment(rest):
	case c == '"' || c == '\'' && l.language != Awk || c == '`':
		l.literal("")
	case c == '/' && l.startsPattern():
		l.delimited(token{kind: pattern, start: l.pos})
	case c == '%' && l.language == Ruby && len(rest) > 2 && strings.IndexByte("xqQ", rest[1]) >= 0 && !isWordByte(rest[2]):
		l.pos += 2
		l.quoteOperator("q"+strings.ToLower(rest[1:2]), l.pos-2)
	case isWordByte(c):
		l.name()
	default:
		size := 1
		if len(rest) > 1 && word.In(rest[:2], "== != <= >= => -> :: .. || && >>") {
			size = 2
		}
		l.tokens = append(l.tokens, token{kind: punctuation, text: rest[:size], start: l.pos, end: l.pos + size})
		l.pos += size
	}
}

func (l *lexer) skipComment(rest string) bool {
	cLike := l.language == JavaScript || l.language == PHP
	closer := "\n"
	switch {
	case cLike && strings.HasPrefix(rest, "/*"):
		closer = "*/"
	case cLike && strings.HasPrefix(rest, "//"), l.language == Lua && strings.HasPrefix(rest, "--"):
	case rest[0] == '#' && l.language != Lua && (l.pos == 0 || l.text[l.pos-1] != '$'):
	default:
		return false
	}
	size := strings.Index(rest, closer)
	if size < 0 {
		size = len(rest)
	}
	l.pos += size
	if closer != "\n" {
		l.pos += len(closer)
	}
	return true
}

// startsPattern tells a regular expression from a division by what comes before it.
func (l *lexer) startsPattern() bool {
	if l.language == Python || l.language == PHP || l.language == Lua {
		return false
	}
	if len(l.tokens) == 0 {
		return true
	}
	last := l.tokens[len(l.tokens)-1]
	if last.kind == punctuation {
		return last.text != ")" && last.text != "]"
	}
	return last.kind == identifier && word.In(last.text, "if unless while and or not return split grep when")
}

func (l *lexer) name() {
	start := l.pos
	for l.pos < len(l.text) && isWordByte(l.text[l.pos]) {
		l.pos++
	}
	name := l.text[start:l.pos]
	if l.pos < len(l.text) {
		next := l.text[l.pos]
		switch {
		case l.language == Python && (next == '"' || next == '\'') && word.In(strings.ToLower(name), "r b u f rb br rf fr"):
			l.literal(strings.ToLower(name))
			return
		case l.language == Perl && word.In(name, "q qq qx qw qr m s tr y") && strings.IndexByte("/({[|!#~'\"", next) >= 0:
			l.quoteOperator(name, start)
			return
		}
	}
	l.tokens = append(l.tokens, token{kind: identifier, text: name, start: start, end: l.pos})
}

// literal reads a string, which in Python may have a prefix.
func (l *lexer) literal(prefix string) {
	quote := l.text[l.pos]
	t := token{kind: quoted, start: l.pos - len(prefix), raw: strings.Contains(prefix, "r")}
	switch l.language {
	case Python:
		t.fills = strings.Contains(prefix, "f")
	case JavaScript:
		t.fills = quote == '`'
	case Perl, Ruby, PHP:
		t.fills, t.raw = quote != '\'', quote == '\''
		if quote == '`' {
			t.kind = command
		}
	case Lua, Awk:
	}
	l.delimited(t)
}

// quoteOperator reads Perl's q(...), s/.../.../ and their like.
func (l *lexer) quoteOperator(name string, start int) {
	t := token{kind: pattern, start: start, fills: name != "q"}
	switch name {
	case "q", "qq":
		t.kind = quoted
	case "qx":
		t.kind = command
	}
	bracketed := strings.IndexByte(openers, l.text[l.pos]) >= 0
	l.delimited(t)
	if name == "qw" {
		l.splitLast()
	}
	if word.In(name, "s tr y") && l.pos < len(l.text) {
		if !bracketed {
			l.pos--
		}
		l.delimited(t)
	}
}

// splitLast turns the token of qw(a b) into those of the list "a", "b".
func (l *lexer) splitLast() {
	last := l.tokens[len(l.tokens)-1]
	l.tokens = l.tokens[:len(l.tokens)-1]
	for i, text := range strings.Fields(last.text) {
		if i > 0 {
			l.tokens = append(l.tokens, token{kind: punctuation, text: ",", start: last.start, end: last.end})
		}
		l.tokens = append(l.tokens, token{kind: quoted, text: text, raw: true, start: last.start, end: last.end})
	}
}

const openers, closers = "([{", ")]}"

// delimited reads from the delimiter at the current position to its partner.
func (l *lexer) delimited(t token) {
	rest := l.text[l.pos:]
	closer := rest[:1]
	if i := strings.IndexByte(openers, rest[0]); i >= 0 {
		closer = closers[i : i+1]
	} else if l.language == Python && strings.HasPrefix(rest, strings.Repeat(closer, 3)) {
		closer = rest[:3]
	}
	oneLine := t.kind == pattern || l.language == Python && len(closer) == 1
	i := len(closer)
	for i < len(rest) && !strings.HasPrefix(rest[i:], closer) && (!oneLine || rest[i] != '\n') {
		if rest[i] == '\\' {
			i++
		}
		i++
	}
	t.text = rest[len(closer):min(i, len(rest))]
	l.pos = min(l.pos+i+len(closer), len(l.text))
	t.end = l.pos
	l.tokens = append(l.tokens, t)
}
