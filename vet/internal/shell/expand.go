package shell

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// quoting is the context in which a part of a word stands.
type quoting uint8

const (
	unquoted quoting = iota
	inQuotes
	inHeredoc
)

// fieldCost is what a field takes from the byte budget, besides its text.
const fieldCost = 16

// expansion builds the fields of one word.
type expansion struct {
	w      *walker
	split  bool // unquoted values are split into fields
	fields []word.Value

	first   string // the current field while it has one piece, which needs no copy
	pieces  []byte
	started bool
	glob    bool
	// variable is the Variable of the last unknown value in the field.
	variable string
}

func (e *expansion) add(text string) {
	if !e.w.spend(0, len(text)) {
		return
	}
	switch {
	case e.first == "":
		e.first = text
	case len(e.pieces) == 0:
		e.pieces = append(append(e.pieces, e.first...), text...)
	default:
		e.pieces = append(e.pieces, text...)
	}
	e.started = true
}

func (e *expansion) current() string {
	if len(e.pieces) > 0 {
		return string(e.pieces)
	}
	return e.first
}

func (e *expansion) endField() {
	if e.started && e.w.spend(0, fieldCost) {
		text := e.current()
		e.fields = append(e.fields, word.Value{Text: text, Glob: e.glob && word.IsPattern(text), Variable: e.variable})
	}
	e.first, e.pieces, e.started, e.glob, e.variable = "", e.pieces[:0], false, false, ""
}

// addValue adds the result of a substitution, which is split and matched unless quoted.
func (e *expansion) addValue(v word.Value, q quoting) {
	e.glob = e.glob || v.Glob
	if !word.Known(v.Text) {
		e.variable = v.Variable
	}
	if q != unquoted || !e.split {
		e.add(v.Text)
		return
	}
	separators := ""
	if ifs := e.w.variable("IFS"); len(ifs) > 0 {
		separators = ifs[0].Text
	}
	for text := v.Text; text != "" && e.w.spend(0, len(separators)); {
		end := strings.IndexAny(text, separators)
		if end < 0 || text[end] >= 0x80 {
			end = len(text)
		}
		if end > 0 {
			e.glob = e.glob || strings.ContainsAny(text[:end], "*?[")
			e.add(text[:end])
		}
		if end < len(text) {
			e.endField()
		}
		text = text[min(end+1, len(text)):]
	}
}

// fields expands words as the arguments of a command.
func (w *walker) fields(words []*syntax.Word) []word.Value {
	e := expansion{w: w, split: true, fields: make([]word.Value, 0, len(words))}
	for _, whole := range words {
		from := len(e.fields)
		if variants, ok := w.braces(whole); ok {
			for _, parts := range variants {
				e.word(parts, unquoted)
				e.endField()
			}
		} else {
			e.word(whole.Parts, unquoted)
			e.endField()
		}
		written, span := w.textOf(whole), w.spanOf(whole)
		for i := from; i < len(e.fields); i++ {
			e.fields[i].Source, e.fields[i].Span = written, span
		}
	}
	return e.fields
}

// value expands a word without splitting it, as in an assignment.
func (w *walker) value(whole *syntax.Word, q quoting) word.Value {
	if whole == nil || !w.spend(0, fieldCost) {
		return word.Value{}
	}
	e := expansion{w: w}
	e.word(whole.Parts, q)
	return word.Value{Text: e.current(), Glob: e.glob, Variable: e.variable}
}

func (w *walker) text(whole *syntax.Word, q quoting) string { return w.value(whole, q).Text }

func (e *expansion) word(parts []syntax.WordPart, q quoting) {
	if len(parts) == 0 || !e.w.descend() {
		return
	}
	defer e.w.ascend()
	if lit, ok := parts[0].(*syntax.Lit); ok && q == unquoted && strings.Contains(lit.Value, "~") {
		e.literal(e.tilde(lit.Value, len(parts) == 1))
		parts = parts[1:]
	}
	for _, part := range parts {
		e.part(part, q)
	}
}

// tilde expands the ~ at the start of a word, or of the value in name=~/x, and returns the rest.
func (e *expansion) tilde(text string, wholeWord bool) string {
	if name, value, ok := strings.Cut(text, "="); ok && syntax.ValidName(name) && strings.HasPrefix(value, "~") {
		e.add(name + "=")
		text = value
	}
	prefix, _, hasSlash := strings.Cut(text, "/")
	if !strings.HasPrefix(prefix, "~") || !hasSlash && !wholeWord {
		return text
	}
	switch user := prefix[1:]; {
	case user == "":
		// With HOME unset, bash takes the home from the user's account.
		if home := e.w.variable("HOME"); len(home) > 0 {
			e.add(word.Join(home))
		} else {
			e.add(e.w.roots.Home)
		}
	case user == "+":
		e.add(e.w.dir())
	case user == "-":
		e.add(word.Join(e.w.variable("OLDPWD")))
	case syntax.ValidName(strings.NewReplacer("-", "_", ".", "_").Replace(user)):
		// Another user's home is judged as a home, but its path is not known.
		e.add(word.Home)
	default:
		return text
	}
	return text[len(prefix):]
}

func (e *expansion) literal(text string) {
	for i := 0; i < len(text) && e.split; i++ {
		switch text[i] {
		case '\\':
			i++
		case '*', '?', '[':
			e.glob = true
		}
	}
	if text != "" {
		e.add(word.Unbackslash(text, ""))
	}
}

func (e *expansion) part(part syntax.WordPart, q quoting) {
	w := e.w
	switch part := part.(type) {
	case *syntax.Lit:
		switch q {
		case unquoted:
			e.literal(part.Value)
		case inQuotes:
			e.add(word.Unbackslash(part.Value, "$`\\\""))
		case inHeredoc:
			e.add(word.Unbackslash(part.Value, "$`\\"))
		}
	case *syntax.SglQuoted:
		e.singleQuoted(part, q)
	case *syntax.DblQuoted:
		if len(part.Parts) == 0 {
			e.add("")
		}
		e.word(part.Parts, inQuotes)
	case *syntax.ParamExp:
		e.parameter(part, q)
	case *syntax.CmdSubst:
		w.checkBackquotes(part)
		text := w.substitute(part.Stmts)
		e.addValue(word.Value{Text: text, Glob: word.Has(text, word.Below)}, q)
	case *syntax.ArithmExp:
		w.checkParentheses(part)
		w.arithmetic(part.X)
		e.add(word.Number)
	case *syntax.ProcSubst:
		// Bash expands a process substitution that has no commands to nothing.
		if len(part.Stmts) > 0 {
			e.add(w.processFile(part))
		}
	case *syntax.ExtGlob:
		w.checkOpaque(part.Pattern.Value, w.spanOf(part))
		e.glob = true
		if part.Op == syntax.GlobExcept {
			e.add("*")
		} else {
			e.add(word.Some + "*")
		}
	default:
		e.add(word.Unknown)
	}
}

func (e *expansion) singleQuoted(part *syntax.SglQuoted, q quoting) {
	text := part.Value
	if part.Dollar {
		text = word.DollarQuoted(text)
	}
	if q != unquoted {
		// This is the operand of "${x:-'...'}", where the quotes are ordinary characters.
		e.w.hidden(text, e.w.spanOf(part), "single quotes that do not quote hold a substitution, which bash runs")
	}
	e.add(text)
}

// substitute returns the output of a command substitution.
func (w *walker) substitute(stmts []*syntax.Stmt) string {
	out := w.capture(stmts)
	text := strings.TrimRight(out.String(), "\n")
	if !out.varied {
		return text
	}
	// Any of the lines may be missing, so none can be counted on to come first.
	lines := strings.SplitN(text, "\n", maxAlternatives)
	if len(lines) == 1 && !word.Known(text) {
		return text
	}
	return append(lines, word.NonEmpty)[w.choose(len(lines)+1)]
}

func (w *walker) capture(stmts []*syntax.Stmt) *output {
	out := w.newOutput()
	w.subshell(func() {
		w.out, w.pipeStart, w.feeder = out, -1, Direct
		w.proofsOf(func() { w.block(stmts) })
	})
	return out
}

// firstProcessFile is where the descriptors of process substitutions are numbered from.
const firstProcessFile = 63

// processFile runs a process substitution, and returns the name of a file that holds its output.
func (w *walker) processFile(part *syntax.ProcSubst) string {
	name := "/dev/fd/" + strconv.Itoa(firstProcessFile+len(w.files))
	w.remember(name, w.capture(part.Stmts).String(), false)
	return name
}
