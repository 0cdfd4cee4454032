// Package vet tells what a bash script would run and touch, and how dangerous that is.
// It runs nothing and does no I/O.
//
// Vetting has two steps. [Analyze] resolves a script into the invocations and
// redirections that it would perform, following variables, wrappers such as sudo and
// xargs, and text that becomes code. [Vetter.Judge] then applies the rules to that
// analysis and returns a [Report]. [Command] does both with the default rules.
//
// The exported API is stable, and so are the JSON field names, the verdicts and the rule ids.
// Structs may gain fields, so write their literals with field names. Which commands a rule
// matches, and the wording of descriptions and summaries, may change between releases.
//
// A verdict is advice and not a security boundary: a script can always hide what it does
// in a file or a program that the vetter cannot read.
package vet

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// MaxScriptBytes is the size above which a script is not read, and is unverified.
const MaxScriptBytes = shell.MaxScriptBytes

// Context says where a script would run, and on what input. Each path is absolute.
// A field is empty when it is not known.
type Context struct {
	// Dir is the working directory.
	Dir string
	// Home is the user's home directory.
	Home string
	// Workspace is the project directory that the script is meant to work in; by default, Dir.
	// Paths beneath it are project files even when it lies under the home, /tmp or /srv.
	Workspace string
	// Input is the standard input. It is vetted where the script would run it, as a shell, an
	// interpreter or a database client does; findings in it are placed at the command that reads it.
	// If such input has a NUL byte, invalid UTF-8 or more than MaxScriptBytes, the verdict is at
	// best [Unverified]. Input that is only data, as for "cat > file", may be anything.
	Input string
}

// Analysis is what a script would do, as far as its text tells. Both lists are in the
// order of execution, and hold what may happen on any branch. A command appears once
// for each set of values that it may be given.
type Analysis struct {
	Invocations  []Invocation
	Redirections []Redirection

	text   string
	script *shell.Script
}

// Invocation is one run of a program or builtin. Calls of functions that the script
// defines are not listed; the commands in their bodies are.
type Invocation struct {
	Program string  // base name; empty when it cannot be resolved
	Name    Value   // the program word, which may be a path
	Args    []Value // without the program word
	Dir     Value   // the working directory at that point
	Builtin bool    // a builtin or declaration (cd, export, echo) run by a shell
	Wrapper bool    // its job here is to start another listed invocation
	Remote  bool    // runs on another host or in a container
}

// Redirection is a file that the shell itself opens. Duplications such as 2>&1 and
// here-documents are not listed.
type Redirection struct {
	Target Value
	Dir    Value // the working directory at that point
	Writes bool
	Remote bool
}

// Value is a word after expansion: known, partly known or unknown.
type Value struct{ v word.Value }

// Literal returns the value and true when all of it is known. A pattern that the shell
// would match against file names is not known.
func (v Value) Literal() (string, bool) { return v.v.Literal() }

// String returns the value for a message: resolved when it is known, else as written.
func (v Value) String() string { return v.v.String() }

// Analyze resolves bash text. It never fails: what could not be read makes the verdict
// [Unverified], and leaves the lists incomplete.
func Analyze(script string, ctx Context) *Analysis {
	return newAnalysis(script, analyzeWithInput(ctx.Input, func(stdin string) *shell.Script {
		return shell.Analyze(script, stdin, ctx.roots())
	}))
}

// AnalyzeArgv resolves an argument vector that no shell reads. Wrappers and shells that
// it starts are followed. Positions in findings refer to Quote(argv).
func AnalyzeArgv(argv []string, ctx Context) *Analysis {
	text, spans := quoteArgv(argv)
	return newAnalysis(text, analyzeWithInput(ctx.Input, func(stdin string) *shell.Script {
		return shell.AnalyzeArgv(text, argv, spans, stdin, ctx.roots())
	}))
}

func (c Context) roots() place.Roots { return place.NewRoots(c.Dir, c.Home, c.Workspace) }

func newAnalysis(text string, script *shell.Script) *Analysis {
	a := &Analysis{text: text, script: script}
	a.Invocations = slices.Grow(a.Invocations, len(script.Calls))
	for _, call := range script.Calls {
		if call.Implied {
			continue
		}
		args := make([]Value, len(call.Args))
		for i, arg := range call.Args {
			args[i] = Value{arg}
		}
		a.Invocations = append(a.Invocations, Invocation{
			Program: call.Program, Name: Value{call.Name}, Args: args, Dir: Value{word.Value{Text: call.Dir}},
			Builtin: call.Builtin, Wrapper: call.Wrapper, Remote: call.Remote,
		})
	}
	for _, r := range script.Redirects {
		if !r.Implied {
			a.Redirections = append(a.Redirections, Redirection{
				Target: Value{r.Target}, Dir: Value{word.Value{Text: r.Dir}}, Writes: r.Writes, Remote: r.Remote,
			})
		}
	}
	return a
}

// Quote returns argv as bash text. Plain words stay unquoted, and control characters
// are written in the $'...' form, so the result is one printable line.
func Quote(argv []string) string {
	text, _ := quoteArgv(argv)
	return text
}

func quoteArgv(argv []string) (string, []word.Span) {
	var b strings.Builder
	spans := make([]word.Span, len(argv))
	for i, arg := range argv {
		if i > 0 {
			b.WriteByte(' ')
		}
		spans[i].Start = b.Len()
		b.WriteString(word.Quote(arg, i == 0))
		spans[i].End = b.Len()
	}
	return b.String(), spans
}

// Split divides text into words by the shell's quoting rules. It expands nothing:
// $X, * and ~ stay as they are. Operators, redirections, several commands and
// unfinished quotes are errors.
func Split(text string) ([]string, error) { return shell.Split(text) }
