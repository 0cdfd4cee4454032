package agent

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// dropPreamble takes a script of the form "PREAMBLE && eval WORD", and returns the value of the word. It returns false
// for any other script.
//
// The agent's own steps, which isOwn matches, are dropped from both ends of the preamble. What lies between them is
// the user's, such as the exports of a hook, and is put before the value, to be checked and run with it. The model
// cannot pose as a step, since all of its text is within the word.
func dropPreamble(script string, isOwn *regexp.Regexp) (text string, ok bool) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil || len(file.Stmts) == 0 {
		return "", false
	}
	var steps []step
	for _, stmt := range file.Stmts {
		steps = appendSteps(steps, stmt)
	}
	text, ok = evaluated(script, steps[len(steps)-1])
	if !ok {
		return "", false
	}

	source := func(from, to int) string {
		text := strings.TrimSpace(script[steps[from].start():steps[to].start()])
		return strings.TrimSpace(strings.TrimSuffix(text, "&&"))
	}
	first, end := 0, len(steps)-1
	for first < end && isOwn.MatchString(source(first, first+1)) {
		first++
	}
	for first < end && isOwn.MatchString(source(end-1, end)) {
		end--
	}
	// The user's text may end in a comment, so the agent follows it with a line that does nothing.
	if first < end && source(end-1, end) == ":" {
		end--
	}
	if first == end {
		return text, true
	}
	return source(first, end) + "\n" + text, true
}

// A step is a command of a script's top level, followed by those that run if it fails.
type step []*syntax.Stmt

func (s step) start() uint { return s[0].Pos().Offset() }

// appendSteps splits a list at each "&&".
func appendSteps(steps []step, stmt *syntax.Stmt) []step {
	list, isList := stmt.Cmd.(*syntax.BinaryCmd)
	switch {
	case !isList || stmt.Background || stmt.Negated:
	case list.Op == syntax.AndStmt:
		return appendSteps(appendSteps(steps, list.X), list.Y)
	case list.Op == syntax.OrStmt:
		steps = appendSteps(steps, list.X)
		steps[len(steps)-1] = append(steps[len(steps)-1], list.Y)
		return steps
	}
	return append(steps, step{stmt})
}

// evaluated returns the value of the word, if the step is "eval WORD" with at most its input from /dev/null.
func evaluated(script string, last step) (value string, ok bool) {
	call, isCall := last[0].Cmd.(*syntax.CallExpr)
	if !isCall || len(call.Args) < 2 || !strings.HasPrefix(script[last.start():], "eval ") {
		return "", false
	}
	word := call.Args[1]
	rest := strings.TrimSpace(script[word.End().Offset():])
	isPlain := word.Pos().Offset() == last.start()+uint(len("eval "))
	// Older versions give the redirection to eval as two more words.
	if !isPlain || !slices.Contains([]string{"", "< /dev/null", "</dev/null", `\< /dev/null`}, rest) {
		return "", false
	}
	return literal(script, word)
}

// literal returns the value of a word in which bash expands nothing.
//
// It reads the script's own bytes, because the parser drops a carriage return before a newline, and bash does not.
func literal(script string, word *syntax.Word) (value string, ok bool) {
	var text strings.Builder
	for _, part := range word.Parts {
		source := script[part.Pos().Offset():part.End().Offset()]
		var unquoted string
		switch source[0] {
		case '\'':
			unquoted, ok = source[1:len(source)-1], true
		case '"':
			unquoted, ok = unescape(source[1:len(source)-1], "$`", "$`\"\\")
		default:
			unquoted, ok = unescape(source, "$`*?[{~(\r", "")
		}
		if !ok {
			return "", false
		}
		text.WriteString(unquoted)
	}
	return text.String(), true
}

// unescape removes the backslash before each byte of escapable, or before any byte if that is empty. It returns false
// if a byte of special has none.
func unescape(source, special, escapable string) (value string, ok bool) {
	var text []byte
	for i := 0; i < len(source); i++ {
		isEscape := source[i] == '\\' && i+1 < len(source)
		switch {
		case strings.IndexByte(special, source[i]) >= 0:
			return "", false
		case isEscape && source[i+1] == '\n':
			i++
		case isEscape && (escapable == "" || strings.IndexByte(escapable, source[i+1]) >= 0):
			i++
			text = append(text, source[i])
		default:
			text = append(text, source[i])
		}
	}
	return string(text), true
}
