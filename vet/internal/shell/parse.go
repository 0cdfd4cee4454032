package shell

import (
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// source is a piece of shell text and its place in the original script.
type source struct {
	text string
	// exact is set when text stands verbatim in the original, from origin.Start.
	// Otherwise all that it does is attributed to the whole of origin.
	exact  bool
	origin word.Span
	posix  bool // it may be read by dash
	// inserted lists the offsets of the characters that repairs have added to text.
	inserted []int
}

// locate finds text in the original script, looking in the given span.
func (w *walker) locate(text string, within word.Span) source {
	if w.spend(0, within.End-within.Start) {
		if i := strings.Index(w.original[within.Start:within.End], text); i >= 0 {
			start := within.Start + i
			return source{text: text, exact: true, origin: word.Span{Start: start, End: start + len(text)}}
		}
	}
	return source{text: text, origin: within}
}

// span maps a range of the source's text to the original script.
func (s *source) span(start, end int) word.Span {
	if !s.exact {
		return s.origin
	}
	end = min(end, len(s.text))
	return word.Span{Start: s.origin.Start + s.written(min(start, end)), End: s.origin.Start + s.written(end)}
}

func (w *walker) spanOf(node syntax.Node) word.Span {
	return w.src.span(int(node.Pos().Offset()), int(node.End().Offset()))
}

func (w *walker) textOf(node syntax.Node) string {
	end := min(int(node.End().Offset()), len(w.src.text))
	return w.src.text[min(int(node.Pos().Offset()), end):end]
}

// Parsers hold a buffer, and making one for each command would double the cost.
var parsers = sync.Pool{New: func() any { return syntax.NewParser(syntax.Variant(syntax.LangBash)) }}

func withParser(use func(*syntax.Parser)) {
	if parser, ok := parsers.Get().(*syntax.Parser); ok {
		use(parser)
		parsers.Put(parser)
	}
}

// parse returns the statements of text, or those that come before its first error.
func parse(text string) (stmts []*syntax.Stmt, err error) {
	withParser(func(parser *syntax.Parser) {
		var file *syntax.File
		if file, err = parser.Parse(strings.NewReader(text), ""); err == nil {
			stmts = file.Stmts
			return
		}
		for stmt, stmtErr := range parser.StmtsSeq(strings.NewReader(text)) {
			if stmtErr == nil {
				stmts = append(stmts, stmt)
			}
		}
	})
	return stmts, err
}

// source runs a whole script, and then its traps and the functions that it never called.
func (w *walker) source(src source) {
	if w.nesting == 0 {
		src.text = word.Sanitize(w.validUTF8(src.text))
	}
	mark := len(w.pending)
	w.evaluate(src)
	w.finish(mark)
}

// finish runs what was put off since mark, while the variables that it may name still exist.
func (w *walker) finish(mark int) {
	for i := mark; i < len(w.pending) && w.spend(1, 0); i++ {
		w.subshell(w.pending[i])
	}
	w.pending = w.pending[:mark]
}

// later runs text at the end of the current function or shell, with the variables that it has by then.
func (w *walker) later(src source) {
	at := w.frame
	at.in, at.out = "", nil
	run := func() {
		w.frame = at
		w.nested(func() { w.evaluate(src) })
	}
	w.pending = append(w.pending, run)
}

// evaluate runs text in the current shell.
func (w *walker) evaluate(src source) {
	w.noteCode(src.text)
	if !w.spend(1, len(src.text)) {
		return
	}
	outer := w.src
	w.src = &src
	src.text = w.validUTF8(src.text)
	w.checkRawText(src.text)
	stmts, err := w.parseRepaired()
	w.stmts(stmts)
	// Bash parses a script as it goes, so what follows its end may be anything, such as an archive or Python.
	if err != nil && (w.script.RunsUnseen || !slices.ContainsFunc(stmts, w.endsShell)) {
		w.parseFailed(err)
		rest := 0
		if len(stmts) > 0 {
			rest = int(stmts[len(stmts)-1].End().Offset())
		}
		w.salvage(min(rest, len(src.text)))
	}
	w.src = outer
}

func (w *walker) parseFailed(err error) {
	message := word.Display(err.Error())
	switch {
	case w.implied:
		// Text left for later may be in another shell's language.
	case w.nesting > 0 && !w.src.exact && !word.Known(w.src.text):
		// The unknown parts may complete the syntax. The text is as unknown as that of eval "$x".
		w.runUnknown(w.src.origin, w.src.text)
	case w.nesting > 0:
		w.doubt("syntax error in a nested script at " + message)
	default:
		w.doubt("syntax error at " + message)
	}
}

// maxSalvagedLines bounds salvage, which may parse each line four times.
const maxSalvagedLines = 1000

// salvage reads what follows a syntax error line by line, because bash accepts some
// text that the parser does not, and a finding says more than "unverified".
func (w *walker) salvage(offset int) {
	whole := w.src
	for line := range strings.Lines(whole.text[offset:]) {
		if w.salvaged++; w.salvaged > maxSalvagedLines || !w.spend(1, len(line)) {
			break
		}
		w.src = &source{text: line, exact: whole.exact, origin: whole.span(offset, offset+len(line))}
		stmts, err := parse(line)
		if err != nil {
			w.src.text = flatten(line)
			stmts, _ = parse(w.src.text)
		}
		w.stmts(stmts)
		offset += len(line)
	}
	w.src = whole
}

// flatten blanks the brackets, keywords and open quotes that keep a line from parsing alone.
// Offsets do not change.
func flatten(line string) string {
	text := []byte(line)
	for _, quote := range []string{`"`, `'`, "`"} {
		if strings.Count(line, quote)%2 == 1 {
			text[strings.LastIndex(line, quote)] = ' '
		}
	}
	start := 0
	for i := 0; i <= len(text); i++ {
		if i < len(text) && strings.IndexByte(" \t\n;&|()", text[i]) < 0 {
			continue
		}
		if word.In(string(text[start:i]), "if then elif else fi while until do done { } $ <") {
			copy(text[start:i], "      ")
		}
		if i < len(text) && (text[i] == '(' || text[i] == ')') {
			text[i] = '\n'
		}
		start = i + 1
	}
	return string(text)
}

// validUTF8 replaces bytes that the parser refuses and bash accepts, keeping offsets.
func (w *walker) validUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	w.doubt("the command is not valid UTF-8")
	valid := []byte(text)
	for i := 0; i < len(valid); {
		r, size := utf8.DecodeRune(valid[i:])
		if r == utf8.RuneError && size == 1 {
			valid[i] = '_'
		}
		i += size
	}
	return string(valid)
}
