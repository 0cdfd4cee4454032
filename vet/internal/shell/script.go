// Package shell resolves bash text into the calls and redirections that it would perform.
//
// It is an abstract interpreter: it walks the syntax tree in the order of execution,
// takes every branch, and tracks variables, the working directory, pipes and the files
// that the script writes, with holes (see package word) for what cannot be known.
package shell

import (
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// MaxScriptBytes bounds the input, and with it every other cost.
const MaxScriptBytes = 1 << 20

const (
	// maxNesting bounds shells, wrappers and functions that start one another.
	maxNesting = 32
	// maxTreeDepth bounds the walker's own stack.
	maxTreeDepth = 400
	// Loops, functions and variables multiply work, so the work has a budget that is
	// linear in the input: steps are statements and arguments, bytes are expanded text.
	baseSteps         = 100_000
	baseBytes         = 8 << 20
	bytesPerInputByte = 24
	maxResumes        = 16
)

// Script is the result of an analysis.
type Script struct {
	Roots     place.Roots
	Calls     []*Call
	Redirects []*Redirect
	// ForkBombs and ReverseShells are recognised by their structure, not by one call.
	ForkBombs     []word.Span
	ReverseShells []word.Span
	// Doubt is the first reason why bash might do something that is not listed.
	Doubt string
	// RunsUnreadable is set when word.Unreadable reaches a shell or an interpreter as code, or names a program.
	RunsUnreadable bool
	// RunsUnseen is set when a shell runs text that was not read, such as a sourced file.
	RunsUnseen bool
	// Coarse is set when the script exceeded the budget, and was read again with fewer combinations of values.
	Coarse bool
}

// Site is the working directory, host and place in the text of a call or a redirection.
type Site struct {
	Dir string
	// DirUnsure is set if it runs even when the cd that led to Dir has failed.
	DirUnsure bool
	Remote    bool
	// Relocated is set if a wrapper may have given it another working directory or home, as "pnpm -r exec" does.
	Relocated bool
	// Implied marks what the script does by other means, as find -delete stands for rm,
	// or leaves to be run later. Rules judge it, but it is not an invocation.
	Implied bool
	// Stored marks text that is written to a file, which something may run anywhere.
	Stored bool
	// Unreached marks code that nothing in the script leads to. See Script.Runs.
	Unreached bool
	// After is how many calls were recorded before this.
	After int
	// Made lists what the script has made by then.
	Made []Thing
	Span word.Span
}

// Feeder is the program that chooses a call's operands in bulk.
type Feeder uint8

// The feeders.
const (
	Direct Feeder = iota
	FindExec
	FindDelete
	Xargs
)

// Call is one run of a program or builtin.
type Call struct {
	Site
	Program string // empty when it cannot be resolved
	Name    word.Value
	Args    []word.Value
	Env     []string // NAME=value, as set for this command only
	Stdin   string
	Reads   string // the known contents of files that its arguments name
	Feeder  Feeder
	// PipeStart is where the pipeline that feeds it begins.
	PipeStart int

	Builtin    bool
	Wrapper    bool
	Privileged bool // under sudo or its like
	Concurrent bool // in a loop, a pipeline or the background
	// Scratch lists the directories in Args that the script made itself.
	Scratch []string
	// LoopVariable is the variable of the innermost loop round the call, if there is one.
	LoopVariable string
}

// pipeline is the place of the call and of the commands that feed it.
func (c *Call) pipeline() word.Span { return word.Span{Start: c.PipeStart, End: c.Span.End} }

// Redirect is a file that is opened without being an argument.
type Redirect struct {
	Site
	Target  word.Value
	Writes  bool
	Appends bool
	Content string // what is written
	// ErasesInput is set when the shell empties the file before the command can read it.
	ErasesInput bool
	// From lists the calls of the command or pipeline whose output is written.
	From []*Call
}

// Analyze resolves bash text that has stdin as its standard input.
func Analyze(text, stdin string, roots place.Roots) *Script {
	return analyze(text, stdin, roots, func(w *walker) {
		w.source(source{text: text, exact: true})
	})
}

// AnalyzeArgv resolves an argument vector, which text spells with each word at its span.
func AnalyzeArgv(text string, argv []string, spans []word.Span, stdin string, roots place.Roots) *Script {
	return analyze(text, stdin, roots, func(w *walker) {
		words := make([]word.Value, len(argv))
		for i, arg := range argv {
			if strings.Contains(arg, "\x00") {
				w.doubt(nulDoubt)
			}
			words[i] = word.Value{Text: word.Sanitize(arg), Span: spans[i]}
		}
		w.run(words, byExec)
	})
}

const nulDoubt = "the command contains a NUL byte"

func analyze(text, stdin string, roots place.Roots, start func(*walker)) *Script {
	switch {
	case len(text) > MaxScriptBytes:
		return &Script{Roots: roots, Doubt: fmt.Sprintf("the command is %d bytes long, over the limit of 1 MiB",
			len(text))}
	case strings.Contains(text, "\x00"):
		return &Script{Roots: roots, Doubt: nulDoubt}
	}
	exact := &Script{Roots: roots}
	if !walk(exact, text, stdin, start) {
		return exact
	}
	coarse := &Script{Roots: roots, Coarse: true}
	if walk(coarse, text, stdin, start) {
		return exact
	}
	// A value that was not tried may name any program.
	coarse.Calls = append(coarse.Calls, &Call{Site: Site{Dir: roots.Dir}, Name: word.Value{Text: word.NonEmpty}})
	// What the first walk found before its budget ended is still true.
	coarse.Calls = append(coarse.Calls, exact.Calls...)
	coarse.Redirects = append(coarse.Redirects, exact.Redirects...)
	return coarse
}

// walk fills in script. It reports whether trying the values of variables in turn used up the budget.
func walk(script *Script, text, stdin string, start func(*walker)) (exhausted bool) {
	// Hostile input must not end a server that vets it, whatever bug it finds here or in the parser.
	defer func() {
		if cause := recover(); cause != nil {
			script.Doubt = fmt.Sprint("internal error: ", cause)
		}
	}()
	w := &walker{
		script:   script,
		original: text,
		frame:    frame{roots: script.Roots, in: stdin, pipeStart: -1},
		steps:    baseSteps + len(text) + len(stdin),
		bytes:    baseBytes + bytesPerInputByte*(len(text)+len(stdin)),
	}
	// Text that is typed to a shell comes in pieces, and a later piece may call what this one defines.
	script.RunsUnseen = stdin != ""
	start(w)
	return w.exhausted && (w.replayed || script.Coarse)
}

// walker holds the state of one analysis.
type walker struct {
	frame
	scope
	script     *Script
	original   string
	files      map[string]*file
	made       map[string]bool // directories that the script made
	otherNames []otherName
	heredocs   []word.Span
	pending    []func() // functions and traps, to be walked at the end of their script
	locals     []saved
	choices    choices
	lastArg    word.Value // $_
	listed     int        // calls that are not implied
	proofs     []proof    // what the status of the command just walked proves
	things     []Thing    // what the script may have made
	downloads  []string   // the files that came from the network
	hashed     []string   // those of them whose checksum was last computed
	exhausted  bool       // the budget has run out
	replayed   bool       // a statement has been walked again for another value
	replaysOf  map[*syntax.Stmt]int

	steps, bytes int // what is left of the budget
	treeDepth    int
	resumed      int
	salvaged     int
}

// frame is the state that a construct changes for its body only.
// It is saved and restored by value.
type frame struct {
	src   *source
	roots place.Roots
	in    string  // standard input
	out   *output // nil when nothing reads standard output
	env   []string
	// upstream is the output of the pipeline's first stage, whose files the later ones must not replace.
	upstream *output

	nesting   int
	level     int // how many shells deep; a variable set further out must be exported
	floor     int // the level at which another host begins
	branches  int // enclosing conditions
	forks     int // enclosing pipelines and background jobs
	pipeStart int // -1 outside a pipeline
	pipeCalls int // how many calls were recorded before that pipeline
	feeder    Feeder
	loops     int // enclosing loops
	loopVar   string
	replays   int // enclosing statements that are being walked again for another value

	stored     bool
	unreached  bool
	remote     bool
	relocated  bool
	privileged bool
	implied    bool
	inFunction bool
	inUnnamed  bool // in a script whose file name is not known
	tested     bool // something depends on this command's success
}

// doubt records why the analysis may be incomplete.
func (w *walker) doubt(reason string) {
	if w.script.Doubt == "" {
		w.script.Doubt = reason
	}
}

// noteCode must be told of each text that is about to be run, so that it can set Script.RunsUnreadable.
func (w *walker) noteCode(text string) {
	if word.Has(text, word.Unreadable) {
		w.script.RunsUnreadable = true
	}
}

// spend takes from the budget, and reports whether the analysis may go on.
func (w *walker) spend(steps, bytes int) bool {
	w.steps -= steps
	w.bytes -= bytes
	switch {
	case w.steps < 0:
		w.doubt("its loops, functions or braces expand past the limit on analysis steps")
	case w.bytes < 0:
		w.doubt("its variables or words expand past the limit on analysed text")
	default:
		return true
	}
	w.exhausted = true
	return false
}

// resume gives the next top-level statement a little more budget once the script's is spent,
// so that a blow-up does not hide the plain commands that follow it.
func (w *walker) resume() {
	if (w.steps < 0 || w.bytes < 0) && w.resumed < maxResumes {
		w.resumed++
		w.steps, w.bytes = baseSteps/maxResumes, baseBytes/maxResumes/scanDiscount
	}
}

// descend enters a level of the syntax tree. If it returns true, the caller must call ascend.
func (w *walker) descend() bool {
	if w.treeDepth >= maxTreeDepth {
		w.doubt(fmt.Sprintf("its syntax is nested past the limit of %d levels", maxTreeDepth))
		return false
	}
	w.treeDepth++
	return true
}

func (w *walker) ascend() { w.treeDepth-- }

// nested runs body one level of shells and wrappers further in, in a frame of its own.
func (w *walker) nested(body func()) {
	if w.nesting >= maxNesting {
		w.doubt(fmt.Sprintf("shells, wrappers and functions are nested past the limit of %d levels", maxNesting))
		return
	}
	outer := w.frame
	w.nesting++
	body()
	w.frame = outer
}

func (w *walker) site(span word.Span) Site {
	dir := w.dir()
	w.spend(0, len(dir)/scanDiscount)
	return Site{
		Dir: dir, DirUnsure: w.dirUnsure(), Remote: w.remote, Implied: w.implied, Unreached: w.unreached,
		Relocated: w.relocated, Stored: w.stored, After: len(w.script.Calls), Span: span,
	}
}
