package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// launch is how a command's name is looked up.
type launch uint8

const (
	byExec    launch = iota // as a program only
	byCommand               // as a builtin or a program
	byShell                 // as an alias or function too
)

func (w *walker) simpleCommand(cmd *syntax.CallExpr) {
	if len(cmd.Args) > 0 {
		w.checkNegatedGroup(cmd.Args[0])
	}
	words := w.commandWords(cmd.Args)
	if len(words) > 1 && words[0].Text == "--" {
		// The parser takes the dashes of "time -- cmd" for the program.
		words = words[1:]
	}
	if len(words) == 0 {
		for _, assign := range cmd.Assigns {
			w.assignment(assign)
		}
		return
	}
	env, locals := w.env, len(w.locals)
	for _, assign := range cmd.Assigns {
		w.makeLocal(assign.Name.Value)
		w.assignment(assign)
		w.exportOnce(assign.Name.Value)
	}
	w.run(words, byShell)
	w.lastArg = words[len(words)-1]
	if len(cmd.Assigns) > 0 {
		w.env = env
		w.restoreLocals(locals)
	}
}

func (w *walker) commandWords(args []*syntax.Word) (words []word.Value) {
	if len(args) == 0 || !w.onlyLooks(args[0].Lit()) {
		return w.fields(args)
	}
	if w.blur(func() { words = w.fields(args) }) {
		for i, v := range words {
			if strings.ContainsAny(v.Source, "$`") {
				words[i].Text = word.Unknown
			}
		}
	}
	return words
}

// onlyLooks reports whether a command does nothing with its arguments that could be followed.
func (w *walker) onlyLooks(name string) bool {
	looks := name == "[" || name == "test" || name == "echo" && w.out == nil
	return looks && !w.isRedefined(name)
}

// maxEnv is how many of a command's own variables are shown to the rules.
const maxEnv = 16

// exportOnce puts a variable in the environment of the command that is about to run.
func (w *walker) exportOnce(name string) {
	w.export(name)
	if len(w.env) < maxEnv {
		w.env = append(slices.Clip(w.env), name+"="+word.Join(w.variable(name)))
	}
}

func spanOfAll(words []word.Value) word.Span {
	span := words[0].Span
	for _, v := range words[1:] {
		span = spanOfBoth(span, v.Span)
	}
	return span
}

func spanOfBoth(a, b word.Span) word.Span {
	if b == (word.Span{}) {
		return a
	}
	return word.Span{Start: min(a.Start, b.Start), End: max(a.End, b.End)}
}

// run records a command, and follows what it starts.
func (w *walker) run(words []word.Value, how launch) {
	if len(words) == 0 || !w.spend(len(words), 0) {
		return
	}
	if how != byShell && w.vars != nil && w.visible(keyHashed).isSet() {
		w.callAlias(words)
	}
	if how == byShell && w.vars != nil {
		w.callAlias(words)
		if b := w.visible(keyFunction + words[0].Text); b.fn != nil {
			if !b.uncertain {
				w.callFunction(b.fn, words[1:])
				return
			}
			w.optional(func() { w.callFunction(b.fn, words[1:]) })
		}
	}
	c := w.record(words)
	c.Builtin = how != byExec && isBuiltin(c.Name.Text)
	w.noteCheck(c)
	if c.Builtin && w.builtin(c) {
		return
	}
	w.followOtherNames(c)
	if !w.follow(c) {
		w.emit(c)
	}
	if !c.Builtin && !c.Implied {
		w.noteMaking(c)
	}
}

func (w *walker) record(words []word.Value) *Call {
	c := &Call{
		Site: w.site(spanOfAll(words)), Program: programName(words[0]), Name: words[0], Args: words[1:],
		Env: w.env, Stdin: w.in, Feeder: w.feeder, Privileged: w.privileged,
		LoopVariable: w.loopVar, Concurrent: w.loops > 0 || w.forks > 0,
	}
	c.PipeStart = c.Span.Start
	if w.pipeStart >= 0 {
		c.PipeStart = min(w.pipeStart, c.PipeStart)
	}
	if w.files != nil || w.made != nil {
		w.noteOperands(c)
	}
	if !isBuiltin(c.Program) {
		c.Made = w.madeSoFar()
		if !w.spend(0, judgingCost(c)) {
			c.Args = nil
		}
	}
	if !c.Implied {
		w.listed++
	}
	w.script.Calls = append(w.script.Calls, c)
	return c
}

// scanDiscount is how much cheaper it is to look through a byte than to expand it.
const scanDiscount = 8

// judgingCost bounds the work of the rules, which may hold each argument against the
// call's longest text: its directory, its input or another argument.
func judgingCost(c *Call) int {
	longest := max(len(c.Dir), len(c.Stdin), len(c.Reads))
	for _, arg := range c.Args {
		longest = max(longest, len(arg.Text))
	}
	return (len(c.Args) + 1) * (longest / scanDiscount)
}

// imply records a call that stands for what the script does by other means.
func (w *walker) imply(span word.Span, name string, args ...word.Value) {
	w.nested(func() {
		w.implied = true
		w.run(append([]word.Value{{Text: name, Span: span}}, args...), byExec)
	})
}

// runUnknown lists a program of which only the taints of text are known. It stands for code that cannot be followed.
func (w *walker) runUnknown(span word.Span, text string) {
	w.nested(func() {
		w.out = nil
		w.run([]word.Value{{Text: word.NonEmpty + word.Taints(text), Span: span}}, byExec)
	})
}

func programName(name word.Value) string {
	base := name.Text[strings.LastIndexByte(name.Text, '/')+1:]
	if !word.Known(base) || name.Glob && word.IsPattern(base) {
		return ""
	}
	return base
}

// follow walks whatever a call starts, and reports whether that accounts for its output.
func (w *walker) follow(c *Call) bool {
	switch c.Program {
	case "":
		w.unresolved(c)
		return false
	case "find", "gfind":
		w.find(c)
		return true
	case "fd", "fdfind":
		w.fd(c)
		return true
	case "xargs", "gxargs":
		return w.wrapping(c, func() { w.xargs(c) })
	case "parallel", "env_parallel", "sem":
		return w.wrapping(c, func() { w.parallel(c) })
	case "crontab":
		w.crontab(c)
	case "git":
		w.git(c)
	case "make", "gmake":
		w.runMake(c)
	case "manage.py", "django-admin", "rails", "artisan":
		w.console(c)
	case "vi", "vim", "nvim", "ex", "gdb", "psql", "mysql", "mariadb", "sqlite3", "sed", "osascript", "expect":
		w.shellEscapes(c)
	case "cmd.exe", "cmd", "powershell", "powershell.exe", "pwsh", "pwsh.exe", "Remove-Item":
		w.windowsShell(c)
	}
	ran := w.runFile(c)
	return w.interpret(c) || w.unwrap(c) || ran
}

// wrapping runs body, and marks c as a wrapper if that listed another call.
func (w *walker) wrapping(c *Call, body func()) bool {
	listed, calls := w.listed, len(w.script.Calls)
	w.nested(func() { w.subshell(body) })
	c.Wrapper = w.listed > listed
	return len(w.script.Calls) > calls
}

// unresolved follows "$SUDO cmd": the unknown word may be empty, or a wrapper.
func (w *walker) unresolved(c *Call) {
	w.noteCode(c.Name.Text)
	if !strings.Contains(c.Name.Text, "/") {
		w.noteUnseen()
	}
	if may, _ := mayBeEmpty(c.Name.Text); (may || c.Name.Text == word.NonEmpty) && len(c.Args) > 0 {
		rest := slices.IndexFunc(c.Args, func(v word.Value) bool { return programName(v) != "" })
		if rest >= 0 {
			w.subshell(func() { w.imply(c.Args[rest].Span, c.Args[rest].Text, c.Args[rest+1:]...) })
		}
	}
	w.runFile(c)
}

// changeDir moves to target. Unless the script tests the move, it may have failed.
func (w *walker) changeDir(target string, tested bool) {
	// With an empty name cd stays where it is, so the result is never the root.
	dir := place.Resolve(w.dir(), target)
	if may, _ := mayBeEmpty(target); may || len(dir) > place.MaxPathBytes {
		dir = word.NonEmpty
	} else if rest, ok := strings.CutPrefix(dir, word.Unknown); ok {
		dir = word.NonEmpty + rest
	}
	w.spend(0, len(dir))
	value := scalar(dir)
	if !tested && !w.made[dir] && dir != word.Temp {
		value = append(value, word.Value{})
	}
	w.set("OLDPWD", scalar(w.dir()))
	w.set(keyDir, value)
}
