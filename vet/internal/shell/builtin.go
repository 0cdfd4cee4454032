package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

func isBuiltin(name string) bool {
	switch name {
	case ".", ":", "[", "alias", "bg", "bind", "break", "builtin", "caller", "cd", "command", "compgen", "complete",
		"compopt", "continue", "declare", "dirs", "disown", "echo", "enable", "eval", "exec", "exit", "export", "false",
		"fc", "fg", "getopts", "hash", "help", "history", "jobs", "kill", "let", "local", "logout", "mapfile", "popd",
		"printf", "pushd", "pwd", "read", "readarray", "readonly", "return", "set", "shift", "shopt", "source",
		"suspend", "test", "times", "trap", "true", "type", "typeset", "ulimit", "umask", "unalias", "unset", "wait":
		return true
	}
	return false
}

// builtin applies a builtin's effect on the shell, and reports whether that is all it does.
func (w *walker) builtin(c *Call) bool {
	if word.In(c.Program, "let read test [ unset declare typeset local export readonly mapfile readarray wait getopts") {
		for _, arg := range c.Args {
			w.checkSubscript(arg.Text, arg.Span)
		}
	}
	switch c.Program {
	case "cd", "pushd", "popd":
		w.cd(c)
	case "eval":
		w.eval(c)
	case "source", ".":
		w.sourceFile(c)
	case "command", "builtin":
		return w.commandBuiltin(c)
	case "trap":
		w.trap(c)
	case "alias":
		w.alias(c)
	case "set":
		w.setBuiltin(c)
		return len(c.Args) > 0
	case "shift":
		w.shift(c)
	case "unset":
		w.unset(c)
	case "read":
		w.read(c)
	case "mapfile", "readarray":
		w.mapfile(c)
	case "getopts":
		w.forget(c.Args[min(1, len(c.Args)):])
	case "printf":
		return w.printfToVariable(c)
	case "export", "declare", "typeset", "local", "readonly":
		w.declareWords(c)
	case "test", "[":
		for i := 1; i < len(c.Args); i++ {
			w.noteGuard(c.Args[i-1].Text, c.Args[i].Source)
		}
	case "compgen":
		w.hidden(word.Join(c.Args), c.Span, "compgen runs the substitutions in its word list")
		for _, command := range (opt.Spec{Valued: "-C -W"}).Parse(c.Args).Values("-C") {
			w.later(w.codeOf(c, list{command}))
		}
	case "fc":
		if !(opt.Spec{}).Parse(c.Args).Has("-l") {
			w.doubt("fc runs a command from the history")
		}
	case "jobs":
		if parsed := (opt.Spec{Stop: true}).Parse(c.Args); parsed.Has("-x") {
			w.nested(func() { w.run(parsed.Operands, byShell) })
		}
		return false
	case "hash":
		w.hash(c)
	case "enable":
		w.enable(c)
	case "shopt":
		if word.AnyIn(c.Args, "execfail") {
			w.noteUnseen()
		}
	default:
		return false
	}
	return true
}

// hash follows hash -p, which gives a program other names.
func (w *walker) hash(c *Call) {
	parsed := opt.Spec{Valued: "-p"}.Parse(c.Args)
	if program, ok := parsed.Value("-p"); ok {
		w.set(keyHashed, scalar("on"))
		w.runUnknown(c.Span, "")
		for _, name := range parsed.Operands {
			if !word.Known(name.Text) {
				w.doubt(c.Program + renamesCommands)
			}
			w.set(keyAlias+name.Text, scalar(word.Quote(program.Text, true)))
		}
	}
}

// enable notes builtins that are turned off, or loaded from a library, which is code like any unknown program's.
func (w *walker) enable(c *Call) {
	parsed := opt.Spec{Valued: "-f"}.Parse(c.Args)
	if parsed.Has("-n -f") {
		w.noteUnseen()
	}
	if library, ok := parsed.Value("-f"); ok {
		text, _ := w.content(library)
		w.runUnknown(c.Span, text)
	}
}

func (w *walker) cd(c *Call) {
	stack, _ := w.lookup(keyDirStack)
	target := word.Join(w.variable("HOME"))
	if operands := (opt.Spec{}).Parse(c.Args).Operands; len(operands) > 0 {
		target = operands[0].Text
		if operands[0].Glob {
			target = strings.NewReplacer("*", word.Some, "?", word.Some, "[", word.Some).Replace(target)
		}
	}
	switch {
	case c.Program == "popd" && len(stack) == 0:
		target = word.NonEmpty
	case c.Program == "popd":
		target = stack[0].Text
		w.set(keyDirStack, stack[1:])
	case c.Program == "pushd":
		w.set(keyDirStack, append(scalar(w.dir()), stack[:min(len(stack), maxNesting)]...))
	case target == "-":
		target = word.Join(w.variable("OLDPWD"))
	}
	w.changeDir(target, w.tested || w.option(keyErrexit))
}

func (w *walker) eval(c *Call) {
	args := c.Args
	if len(args) > 0 && args[0].Text == "--" {
		args = args[1:]
	}
	if len(args) == 0 {
		return
	}
	listed := w.listed
	w.nested(func() { w.evaluate(w.codeOf(c, args)) })
	c.Wrapper = w.listed > listed
}

// codeOf returns the shell text that some of a call's arguments make up together.
func (w *walker) codeOf(c *Call, args []word.Value) source {
	text := word.Join(args)
	if word.Taints(text) != "" {
		return w.inherit(source{text: text, origin: c.Span})
	}
	return w.inherit(w.locate(text, spanOfAll(args)))
}

func (w *walker) inherit(src source) source {
	src.posix = w.src != nil && w.src.posix
	return src
}

func (w *walker) sourceFile(c *Call) {
	if len(c.Args) == 0 {
		return
	}
	if text, known := w.program(c.Args[0]); known {
		w.nested(func() {
			w.in = ""
			w.evaluate(w.inherit(w.scriptOf(c, text)))
		})
	} else {
		w.noteUnseen()
	}
}

func (w *walker) commandBuiltin(c *Call) bool {
	parsed := opt.Spec{Stop: true}.Parse(c.Args)
	if parsed.Has("-v -V") {
		return false
	}
	listed := w.listed
	w.nested(func() { w.run(parsed.Operands, byCommand) })
	c.Wrapper = w.listed > listed
	return true
}

func (w *walker) trap(c *Call) {
	operands := opt.Spec{Stop: true}.Parse(c.Args).Operands
	if len(operands) < 2 || operands[0].Text == "-" {
		return
	}
	w.later(w.codeOf(c, operands[:1]))
}

func (w *walker) alias(c *Call) {
	for _, arg := range c.Args {
		if name, text, ok := strings.Cut(arg.Text, "="); ok {
			w.set(keyAlias+name, scalar(text))
			if w.implied {
				// An alias in a start-up file will be run later, so its text is followed now.
				w.later(w.locate(text, arg.Span))
			}
		}
	}
}

func (w *walker) setBuiltin(c *Call) {
	for i, arg := range c.Args {
		isOption := len(arg.Text) > 1 && (arg.Text[0] == '-' || arg.Text[0] == '+')
		switch {
		case arg.Text == "--":
			w.setArgs(c.Args[i+1:])
			return
		case isOption:
			w.setOptions(arg.Text, c.Args[i+1:])
		case i == 0 || !strings.HasSuffix(c.Args[i-1].Text, "o"):
			w.setArgs(c.Args[i:])
			return
		}
	}
}

// setOptions applies a word such as -eu, or -o with the name that follows it.
func (w *walker) setOptions(letters string, rest []word.Value) {
	var state list
	if letters[0] == '-' {
		state = scalar("on")
	}
	long := ""
	if strings.HasSuffix(letters, "o") && len(rest) > 0 {
		long = rest[0].Text
	}
	if strings.Contains(letters, "e") || long == "errexit" {
		w.set(keyErrexit, state)
	}
	if strings.Contains(letters, "a") || long == "allexport" {
		w.set(keyAllexport, state)
	}
	if strings.Contains(letters, "u") || long == "nounset" {
		w.set(keyNounset, state)
	}
}

func (w *walker) shift(c *Call) {
	args, count := w.variable(keyArgs), 1
	if len(c.Args) > 0 {
		count, _ = strconv.Atoi(c.Args[0].Text)
	}
	switch {
	case count > 0 && count < len(args):
		w.set(keyArgs, args[count:])
	case count > 0 && word.Known(word.Join(args)):
		w.set(keyArgs, list{})
	default:
		w.set(keyArgs, scalar(word.Unknown))
	}
}

func (w *walker) unset(c *Call) {
	parsed := opt.Spec{}.Parse(c.Args)
	for _, name := range parsed.Operands {
		if !parsed.Has("-v") && w.visible(keyFunction+name.Text).isSet() {
			w.bind(keyFunction+name.Text, binding{})
		}
		switch {
		case name.Text == "IFS":
			w.bind("IFS", binding{})
		case !parsed.Has("-f") && syntax.ValidName(name.Text):
			w.set(name.Text, list{})
		}
	}
}

// forget makes the named variables unknown.
func (w *walker) forget(names []word.Value) {
	for _, name := range names {
		if syntax.ValidName(name.Text) {
			w.set(name.Text, scalar(word.NonEmpty))
		}
	}
}

func (w *walker) read(c *Call) {
	parsed := opt.Spec{Valued: "-a -d -i -n -N -p -t -u"}.Parse(c.Args)
	names := slices.Concat(parsed.Values("-a"), parsed.Operands)
	if len(names) == 0 {
		names = scalar("REPLY")
	}
	w.spend(0, len(w.in)/scanDiscount)
	lines := items(w.in, false, maxOptions)
	line := lines[0]
	if len(lines) > 1 {
		line = lines[w.choose(len(lines))]
	}
	for _, name := range names {
		value := line
		if len(names) > 1 && word.Known(line.Text) {
			value.Text, line.Text, _ = strings.Cut(strings.TrimSpace(line.Text), " ")
			if name == names[len(names)-1] {
				value.Text = strings.TrimSpace(value.Text + " " + line.Text)
			}
		}
		if syntax.ValidName(name.Text) {
			w.assign(name.Text, list{value}, c.Span)
			if w.loops > 0 {
				w.loopVar = name.Text
			}
		}
	}
}

func (w *walker) mapfile(c *Call) {
	parsed := opt.Spec{Valued: "-d -n -O -s -u -C -c"}.Parse(c.Args)
	if callback, ok := parsed.Value("-C"); ok {
		w.later(w.codeOf(c, list{callback}))
	}
	if name := parsed.Operand(0); syntax.ValidName(name) && w.spend(0, len(w.in)) {
		w.assign(name, items(w.in, false, maxBraceWords), c.Span)
	}
}

func (w *walker) printfToVariable(c *Call) bool {
	parsed := opt.Spec{Valued: "-v", Stop: true}.Parse(c.Args)
	name, ok := parsed.Value("-v")
	if !ok {
		return false
	}
	w.checkSubscript(name.Text, name.Span)
	if syntax.ValidName(name.Text) {
		w.assign(name.Text, scalar(w.printf(parsed.Operands)), c.Span)
	}
	return true
}

// noteGuard records that a variable is not empty if the script tests it, as with [ -n "$DIR" ].
func (w *walker) noteGuard(operator, operand string) {
	if !word.In(operator, "-n -z -d -e -f") || !strings.Contains(operand, "$") {
		return
	}
	name := strings.TrimSuffix(strings.Trim(operand, `"${}`), ":-")
	if !syntax.ValidName(name) {
		return
	}
	b := w.visible(name)
	if b.alts == nil {
		b = binding{alts: []list{scalar(w.inherited(name))}, level: w.level, exported: true}
	}
	guarded := make([]list, len(b.alts))
	for i, alt := range b.alts {
		guarded[i] = mapValues(alt, whenSet)
	}
	b.alts = guarded
	w.bind(name, b)
}
