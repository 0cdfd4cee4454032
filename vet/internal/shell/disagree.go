package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// This file holds the places where bash runs a command that the syntax tree does not show.
// Each check records a doubt, which makes the verdict unverified. Where it can, it also follows the hidden command.

const renamesCommands = " changes what a command's name means"

func (w *walker) checkRawText(text string) {
	if strings.Contains(text, "\r\n") {
		w.doubt(`it has CRLF line endings, and bash reads each carriage return as part of a word; ` +
			`convert the file with dos2unix, or with sed -i 's/\r$//' FILE`)
	}
	if strings.Contains(text, "\r") {
		w.doubt("it contains a carriage return, which bash does not read as white space")
	}
	if strings.Contains(text, "$\\\n") {
		w.doubt("a line continuation follows a $, and may hide a substitution")
	}
}

// checkHeredoc doubts a here-document that bash may end at another line.
func (w *walker) checkHeredoc(r *syntax.Redirect, delimiter string, quoted bool) {
	const reason = "bash may end one of its here-documents at a different line"
	written := w.textOf(r.Word)
	if strings.ContainsAny(written, "$`\n") || strings.Contains(written, `"`) && strings.Contains(written, `\`) {
		w.doubt(reason)
	}
	if quoted || r.Hdoc == nil {
		return
	}
	body := w.textOf(r.Hdoc)
	for line := range strings.Lines(strings.ReplaceAll(body, "\\\n", "")) {
		// The parser's body runs up to the closing word, which has no newline yet.
		if strings.TrimLeft(line, "\t") == delimiter+"\n" {
			w.doubt(reason)
		}
	}
}

func hasSubstitution(text string) bool {
	return strings.Contains(text, "$(") || strings.Contains(text, "`")
}

// hidden follows the substitutions in text, which bash runs although the syntax tree shows them as plain data.
func (w *walker) hidden(text string, at word.Span, reason string) {
	if !hasSubstitution(text) {
		return
	}
	w.doubt(reason)
	w.expandAgain(text, at)
}

// prompt follows the substitutions in a prompt, which bash runs each time that it shows it.
func (w *walker) prompt(text string, at word.Span) {
	if !hasSubstitution(text) {
		return
	}
	if !w.expandAgain(text, at) {
		w.doubt("a prompt variable holds a substitution that does not parse")
	}
	// By then, its variables may have other values.
	w.runUnknown(at, "")
}

// expandAgain walks text as if it stood in double quotes, and reports whether it parses.
func (w *walker) expandAgain(text string, at word.Span) (parses bool) {
	w.nested(func() {
		src := w.locate(text, at)
		w.src = &src
		var document *syntax.Word
		withParser(func(parser *syntax.Parser) {
			parsed, err := parser.Document(strings.NewReader(text))
			if err == nil {
				document, parses = parsed, true
			}
		})
		w.text(document, inQuotes)
	})
	return parses
}

// checkSubscript looks for data such as a[$(cmd)], which bash runs when it is later
// used as a number or as the name of a variable.
func (w *walker) checkSubscript(text string, at word.Span) {
	if !w.spend(0, len(text)/scanDiscount) || !hasSubstitution(text) {
		return
	}
	for i := 1; i < len(text); i++ {
		if text[i] != '[' || !isNameByte(text[i-1]) {
			continue
		}
		subscript, _, _ := strings.Cut(text[i:], "]")
		if hasSubstitution(subscript) && !isPlainArithmetic(subscript[1:]) {
			w.hidden(text[i:], at, "a value holds an array subscript with a substitution, which bash may run")
			return
		}
		i += len(subscript)
	}
}

// isPlainArithmetic reports whether text is one $((...)) with no substitution or parenthesis in it.
func isPlainArithmetic(text string) bool {
	inner, opens := strings.CutPrefix(text, "$((")
	inner, closes := strings.CutSuffix(inner, "))")
	return opens && closes && !strings.ContainsAny(inner, "()`[")
}

func isNameByte(c byte) bool {
	return c == '_' || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}

// checkOpaque follows text that the parser keeps as one literal although bash expands it:
// an extended pattern, or the operand of a parameter expansion.
func (w *walker) checkOpaque(text string, at word.Span) {
	text = strings.NewReplacer("<(", "$(", ">(", "$(").Replace(text)
	w.hidden(text, at, "a pattern or a default value holds a substitution that the parser does not read")
}

// checkBackquotes doubts a backquote that the parser reads as quoted, since bash
// looks for the closing one before it looks at quotes or comments.
func (w *walker) checkBackquotes(subst *syntax.CmdSubst) {
	text := w.textOf(subst)
	if subst.Backquotes && strings.Count(text, "`")-strings.Count(text, "\\`") > 2 {
		w.doubt("bash may end one of its backquoted commands at a different place")
	}
}

// checkParentheses doubts ((...)) whose inner parenthesis closes early, as one inside
// ${...} may. Bash then reads two subshells.
func (w *walker) checkParentheses(arithmetic syntax.Node) {
	text := w.textOf(arithmetic)
	if !strings.HasSuffix(text, "))") || !w.spend(0, len(text)/scanDiscount) {
		return
	}
	depth := 0
	for i := range len(text) - len("))") {
		switch text[i] {
		case '(':
			depth++
		case ')':
			if depth--; depth < len("((") {
				w.doubt("bash may read its double parentheses as subshells, not as arithmetic")
			}
		}
	}
}

// checkArrayEnd doubts a=(b)#c, where the parser sees a comment and bash does not.
func (w *walker) checkArrayEnd(array *syntax.ArrayExpr) {
	if end := int(array.End().Offset()); end < len(w.src.text) && w.src.text[end] == '#' {
		w.doubt("a # follows an array, where bash does not start a comment")
	}
}

// checkDescriptorName follows the subscript in {a[...]}>file, which bash evaluates.
func (w *walker) checkDescriptorName(s *syntax.Stmt, r *syntax.Redirect) {
	start, end := int(s.Pos().Offset()), int(r.OpPos.Offset())
	if start < end && end <= len(w.src.text) && strings.HasSuffix(w.src.text[:end], "]}") {
		w.checkSubscript(w.src.text[start:end], w.spanOf(s))
	}
}

// checkNegatedGroup follows !(cmd), which is a pattern to the parser and a subshell to bash.
func (w *walker) checkNegatedGroup(first *syntax.Word) {
	if glob, ok := first.Parts[0].(*syntax.ExtGlob); ok {
		w.doubt("a command starts with an extended pattern, which bash may read as a subshell")
		w.nested(func() { w.evaluate(w.locate(glob.Pattern.Value, w.spanOf(glob))) })
	}
}

// checkPosix doubts bash syntax in a script for sh, where dash would run its words as commands.
func (w *walker) checkPosix(s *syntax.Stmt) {
	const reason = "a script for sh uses bash syntax that dash would run as other commands"
	switch cmd := s.Cmd.(type) {
	case *syntax.ArithmCmd:
		w.doubt(reason)
		w.nested(func() { w.evaluate(w.locate(strings.Trim(w.textOf(cmd), "()"), w.spanOf(cmd))) })
	case *syntax.TestClause:
		if strings.ContainsAny(w.textOf(cmd), "|&<>;\n") {
			w.doubt(reason)
		}
	case *syntax.CallExpr:
		if text := w.textOf(cmd); strings.Contains(text, "$'") && strings.Contains(text, `\'`) {
			w.doubt(reason)
		}
		for _, r := range s.Redirs {
			if (r.Op == syntax.RdrAll || r.Op == syntax.AppAll) && cmd.End().After(r.End()) {
				w.doubt(reason)
			}
		}
	}
}
