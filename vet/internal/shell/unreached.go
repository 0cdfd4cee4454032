package shell

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// This file finds code that never runs. Such code is still walked and listed, and only marked as unreached: the mark
// does not count if the script also runs text that could not be read. See Script.Runs.

// Runs reports whether what stands at a site may run.
func (s *Script) Runs(site Site) bool { return !site.Unreached || s.RunsUnseen || s.Doubt != "" }

// noteUnseen records that the shell runs text which the analysis has not read. That text may call any function, and
// change any variable or builtin.
func (w *walker) noteUnseen() {
	w.script.RunsUnseen = w.script.RunsUnseen || !w.unreached
}

// unless walks body, as code that never runs if skipped is true.
func (w *walker) unless(skipped bool, body func()) {
	outer := w.unreached
	w.unreached = outer || skipped
	body()
	w.unreached = outer
}

// plainCall returns the words of a statement that is one builtin with nothing around it.
func (w *walker) plainCall(s *syntax.Stmt) []*syntax.Word {
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 || s.Background || len(s.Redirs) > 0 {
		return nil
	}
	if name := call.Args[0].Lit(); w.isRedefined(name) {
		return nil
	}
	return call.Args
}

func (w *walker) isRedefined(name string) bool {
	return w.vars != nil && (w.visible(keyFunction+name).isSet() || w.visible(keyAlias+name).isSet())
}

// endsShell reports whether the shell reads nothing after a statement.
func (w *walker) endsShell(s *syntax.Stmt) bool {
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 || len(call.Args[0].Parts) > 2 {
		return false
	}
	// A script that is both shell and Python spells it '''exec'.
	name := strings.Trim(w.textOf(call.Args[0]), `'"`)
	if name != "exit" && name != "exec" || w.plainCall(s) == nil || w.isRedefined(name) {
		return false
	}
	if name == "exit" {
		return len(call.Args) == 1 || len(call.Args) == 2 && word.IsDigits(call.Args[1].Lit())
	}
	// Without a program, as when an unquoted word expands to nothing, exec goes on.
	return len(call.Args) > 1 && !strings.ContainsAny(w.textOf(call.Args[1])[:1], "-$`{\\") &&
		!strings.ContainsAny(w.textOf(call.Args[1]), "@*?[") && !word.Like(w.textOf(call.Args[1]), `"-* '-*`)
}

// returns reports whether a statement ends the function that it is in.
func (w *walker) returns(s *syntax.Stmt) bool {
	words := w.plainCall(s)
	return w.inFunction && len(words) > 0 && words[0].Lit() == "return" &&
		(len(words) == 1 || len(words) == 2 && word.IsDigits(words[1].Lit()))
}

// A status is what is known of how a condition ends.
type status uint8

const (
	either status = iota
	succeeds
	fails
)

func statusOf(success bool) status {
	if success {
		return succeeds
	}
	return fails
}

// constant returns the status of a condition that has just been walked, if it is true or false, or tests a dry-run
// switch that the script has set. calls are those that the walk recorded.
//
// Other variables do not count. The analysis can be wrong about a value, and must not hide a command for that.
func (w *walker) constant(stmts []*syntax.Stmt, calls []*Call) status {
	if len(stmts) != 1 || len(calls) > 1 || stmts[0].Background || len(stmts[0].Redirs) > 0 {
		return either
	}
	s := stmts[0]
	text := w.textOf(s)
	const longestSwitchTest = 80
	isSwitch := len(text) < longestSwitchTest && strings.Contains(strings.ToLower(text), "dry") &&
		!hasSubstitution(text)
	result := either
	switch cmd := s.Cmd.(type) {
	case *syntax.CallExpr:
		if len(calls) == 1 && calls[0].Builtin && w.plainCall(s) != nil &&
			(isSwitch || !strings.ContainsAny(text, "$`")) {
			result = builtinStatus(calls[0])
		}
	case *syntax.TestClause:
		if isSwitch || !strings.ContainsAny(text, "$`~") {
			result = w.testStatus(cmd.X)
		}
	}
	if s.Negated && result != either {
		return statusOf(result == fails)
	}
	return result
}

func builtinStatus(c *Call) status {
	switch c.Program {
	case "true", ":", "false":
		return statusOf(c.Program != "false")
	case "[":
		return compare(c.Args[:max(0, len(c.Args)-1)])
	case "test":
		return compare(c.Args)
	}
	return either
}

func (w *walker) testStatus(expr syntax.TestExpr) status {
	var operands list
	add := func(x syntax.TestExpr) {
		value := word.Value{Text: word.Unknown}
		if whole, ok := x.(*syntax.Word); ok && w.blur(func() { value = w.value(whole, unquoted) }) {
			value.Text = word.Unknown
		}
		operands = append(operands, value)
	}
	switch expr := expr.(type) {
	case *syntax.BinaryTest:
		add(expr.X)
		operands = append(operands, word.Value{Text: expr.Op.String()})
		add(expr.Y)
	case *syntax.UnaryTest:
		operands = scalar(expr.Op.String())
		add(expr.X)
	}
	return compare(operands)
}

// compare evaluates the operands of test, if they are a comparison of plain words.
func compare(operands list) status {
	if text := word.Join(operands); !word.Known(text) || word.IsPattern(text) {
		return either
	}
	switch {
	case len(operands) == 2 && word.In(operands[0].Text, "-n -z"):
		return statusOf((operands[1].Text == "") == (operands[0].Text == "-z"))
	case len(operands) != 3:
	case word.In(operands[1].Text, "= == !="),
		word.In(operands[1].Text, "-eq -ne") && word.In(operands[0].Text, "0 1") && word.In(operands[2].Text, "0 1"):
		return statusOf((operands[0].Text == operands[2].Text) != word.In(operands[1].Text, "!= -ne"))
	}
	return either
}

// knownArgument returns the word of a case statement, if that is a function's first argument and is known.
// Only the function itself can change it.
func (w *walker) knownArgument(subject *syntax.Word) (string, bool) {
	alts := w.visible(keyArgs).alts
	if !w.inFunction || len(alts) != 1 || !word.In(w.textOf(subject), `$1 "$1" ${1} "${1}"`) {
		return "", false
	}
	if len(alts[0]) == 0 {
		return "", false
	}
	return alts[0][0].Literal()
}

// mayMatch reports whether a pattern of a case statement may match the text, whatever the shell's options.
func mayMatch(pattern *syntax.Word, text string) bool {
	written := pattern.Lit()
	if written == "" || strings.ContainsAny(written, `[\~`) || len(written)+len(text) > maxTrimBytes {
		return true
	}
	plain := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "/", "\x00")) }
	matched, err := path.Match(plain(written), plain(text))
	return matched || err != nil
}
