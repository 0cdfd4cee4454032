package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/code"
	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

const (
	shells = "sh bash zsh dash ksh ash mksh rbash fish csh tcsh ksh93 pdksh oksh lksh yash posh hush osh rzsh " +
		"bsd-csh"
	posixShells = "sh dash ash"
	// otherShells have a language of their own, in which a plain command is written as in bash.
	otherShells = "nu xonsh elvish ysh ion murex"
)

// shell runs text in a new shell, which sees only exported variables.
func (w *walker) shell(src source, args list) {
	w.nested(func() {
		w.subshell(func() {
			w.level++
			w.tested, w.inFunction = false, false
			w.setArgs(args)
			w.source(src)
		})
	})
}

// interpret follows the code that a shell or another interpreter is given.
func (w *walker) interpret(c *Call) bool {
	if word.In(c.Program, shells) || word.In(c.Program, otherShells) {
		return w.runShell(c)
	}
	if in, ok := interpreterOf(c.Program); ok {
		w.runInterpreter(c, in)
	}
	return false
}

func (w *walker) runShell(c *Call) bool {
	args := c.Args
	if slices.ContainsFunc(args, isPlusOption) {
		args = slices.Clone(args)
		for i := 0; i < len(args) && (isPlusOption(args[i]) || opt.IsOption(args[i].Text)); i++ {
			if isPlusOption(args[i]) {
				// Turning an option off is of no interest, but +o takes a value as -o does.
				args[i].Text = "-h" + strings.Trim(args[i].Text, "+abefhikmnptuvx")
			}
		}
	}
	parsed := shellSpec(c.Program).Parse(args)
	operands := parsed.Operands
	if len(operands) > 0 && operands[0].Text == "-" {
		operands = operands[1:]
	}
	start := func(src source, args list) {
		src.posix = word.In(c.Program, posixShells)
		w.shell(src, args)
	}
	// These options carry their script as a value, where the -c of other shells only marks the first operand.
	scripts := slices.DeleteFunc(parsed.Values("-c -C -e --command --commands --init-command --execute"),
		func(v word.Value) bool { return v.Text == "" })
	switch {
	case parsed.Has("-n --help --version") && !parsed.Has("-i"):
		return false
	case len(scripts) > 0:
		return w.wrapping(c, func() {
			for i := range scripts {
				start(w.codeOf(c, scripts[i:i+1]), operands)
			}
		})
	case parsed.Has("-c --command"):
		return len(operands) > 0 && w.wrapping(c, func() {
			if len(operands) > 1 {
				w.set("0", operands[1:2])
				w.export("0")
			}
			start(w.codeOf(c, operands[:1]), operands[min(2, len(operands)):])
		})
	case len(operands) > 0 && !parsed.Has("-s"):
		text, known := w.program(operands[0])
		if known {
			w.withoutInput(func() { start(w.scriptOf(c, text), operands[1:]) })
		}
		return known
	}
	w.write(word.Session)
	text := w.in
	return text != "" && w.wrapping(c, func() {
		w.in = ""
		start(w.scriptOf(c, text), operands)
	})
}

func shellSpec(program string) opt.Spec {
	switch program {
	case "fish":
		return opt.Spec{Stop: true, Valued: "-c -C -d -o -p -f -D --command --init-command --debug --debug-output " +
			"--profile --profile-startup --features"}
	case "nu":
		return opt.Spec{Stop: true, Valued: "-c -e -I -m --commands --execute --config --env-config " +
			"--table-mode --log-level"}
	}
	return opt.Spec{Stop: true, Valued: "-o -O --rcfile --init-file --emulate --rc --profile --shell-type"}
}

func isPlusOption(v word.Value) bool { return len(v.Text) > 1 && v.Text[0] == '+' }

func (w *walker) withoutInput(body func()) {
	in := w.in
	w.in = ""
	body()
	w.in = in
}

// runFile follows a program that the script wrote or downloaded.
func (w *walker) runFile(c *Call) bool {
	if w.files == nil || c.Builtin {
		return false
	}
	name := c.Name
	if word.Known(name.Text) && !strings.Contains(name.Text, "/") {
		name.Text = onPath + name.Text
	}
	text, known := w.program(name)
	// Unknown names are all spelled alike, so such a script would seem to run itself without end.
	unnamed := word.Has(name.Text, word.Unknown+word.NonEmpty+word.Optional)
	if !known || unnamed && w.inUnnamed {
		return false
	}
	defer func(outer bool) { w.inUnnamed = outer }(w.inUnnamed)
	w.inUnnamed = w.inUnnamed || unnamed
	src := w.scriptOf(c, text)
	if line, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(line, "#!") {
		for name := range strings.FieldsSeq(line) {
			if in, ok := interpreterOf(path.Base(name)); ok {
				w.runCode(in.language, src, c.Args)
				return true
			}
		}
	}
	w.shell(src, c.Args)
	return true
}

// interpreter describes how a language's interpreter takes its program.
type interpreter struct {
	language code.Language
	inline   string // options whose value is code
	valued   string // its other options that take a value
	attached string
}

func interpreterOf(program string) (interpreter, bool) {
	switch strings.TrimRight(program, "0123456789.") {
	case "python", "pypy", "ipython":
		return interpreter{language: code.Python, inline: "-c", valued: "-m -W -X"}, true
	case "node", "nodejs", "bun", "deno", "tsx", "ts-node":
		return interpreter{language: code.JavaScript, inline: "-e -p --eval --print", valued: "-r --require --import --input-type"}, true
	case "perl":
		return interpreter{language: code.Perl, inline: "-e -E", valued: "-I", attached: "-M -m -i -F -x -C"}, true
	case "ruby":
		return interpreter{language: code.Ruby, inline: "-e", valued: "-r -I -C", attached: "-i -F -x"}, true
	case "php":
		return interpreter{language: code.PHP, inline: "-r", valued: "-d -c -S -t"}, true
	case "lua", "luajit":
		return interpreter{language: code.Lua, inline: "-e", valued: "-l"}, true
	case "awk", "gawk", "mawk", "nawk":
		return interpreter{language: code.Awk, inline: "-e --source", valued: "-F -v -f"}, true
	}
	return interpreter{}, false
}

func (w *walker) runInterpreter(c *Call, in interpreter) {
	args := c.Args
	if len(args) > 1 && in.language == code.JavaScript && word.In(args[0].Text, "eval -pe") {
		args = append(scalar("-e"), args[1:]...)
	} else if len(args) > 1 && c.Program == "deno" && args[0].Text == "run" {
		args = args[1:]
	}
	if i := slices.IndexFunc(args, func(v word.Value) bool { return v.Text == "-m" || !opt.IsOption(v.Text) }); i >= 0 &&
		in.language == code.Python && args[i].Text == "-m" && i+1 < len(args) {
		w.imply(args[i+1].Span, args[i+1].Text, args[i+2:]...)
		return
	}
	parsed := opt.Spec{Valued: in.inline + " " + in.valued, Attached: in.attached, Stop: true}.Parse(args)
	inline, operands := parsed.Values(in.inline), parsed.Operands
	if in.language == code.Awk && len(inline) == 0 {
		if parsed.Has("-f") || len(operands) == 0 {
			return
		}
		inline, operands = operands[:1], operands[1:]
	}
	switch {
	case len(inline) > 0:
		for _, text := range inline {
			w.runCode(in.language, w.codeOf(c, list{text}), operands)
		}
	case parsed.Has("-m -S -v -V -l --version --check"):
	case len(operands) == 0:
		w.runCode(in.language, w.scriptOf(c, w.in), nil)
	default:
		w.runScript(c, in.language, operands)
	}
}

func (w *walker) runScript(c *Call, language code.Language, operands []word.Value) {
	script := operands[0]
	text, known := w.program(script)
	switch {
	case known:
		w.runCode(language, w.scriptOf(c, text), operands[1:])
	case strings.Contains(script.Text, "://"):
		w.imply(c.Span, word.Fetched)
	case len(operands) > 1 && programName(script) != "":
		// Scripts such as manage.py and artisan are tools with subcommands of their own.
		w.imply(script.Span, script.Text, operands[1:]...)
	}
}

// console follows the code given to a web framework's console.
func (w *walker) console(c *Call) {
	args, ok := opt.After(c.Args, "shell|shell_plus|runner|r|console|tinker")
	if !ok {
		return
	}
	language := code.Python
	switch c.Program {
	case "rails":
		language = code.Ruby
	case "artisan":
		language = code.PHP
	}
	parsed := opt.Spec{Valued: "-c -e --command --execute --environment"}.Parse(args)
	if inline := append(parsed.Values("-c --command --execute"), parsed.Operands...); len(inline) > 0 {
		w.runCode(language, w.codeOf(c, inline[:1]), nil)
	} else {
		w.runCode(language, w.scriptOf(c, w.in), nil)
	}
}

// shellEscapes follows the commands with which editors and database clients start a shell.
func (w *walker) shellEscapes(c *Call) {
	escapes := []string{`\!`, ".shell ", ".system ", "system ", "shell ", "!", ":!", "+!"}
	switch c.Program {
	case "sed":
		escapes = []string{"e ", "1e ", "$e "}
	case "expect":
		escapes = []string{"spawn ", "exec "}
	case "osascript":
		escapes = []string{"do shell script "}
	case "psql", "mysql", "mariadb", "sqlite3":
		w.escapesInInput(c)
	}
	for _, arg := range c.Args {
		for _, escape := range escapes {
			if text, ok := strings.CutPrefix(arg.Text, escape); ok {
				if c.Program == "osascript" {
					text = word.Unescape(strings.Trim(text, `"`))
				}
				w.shell(w.codeOf(c, list{arg.With(text)}), nil)
			}
		}
	}
}

// escapesInInput follows the shell commands among the lines that a database client reads.
func (w *walker) escapesInInput(c *Call) {
	w.noteCode(w.in)
	for line := range strings.Lines(w.in) {
		if escape, text, _ := strings.Cut(strings.TrimSpace(line), " "); word.In(escape, `\! .shell .system`) {
			w.withoutInput(func() { w.shell(source{text: text, origin: c.pipeline()}, nil) })
		}
	}
}

// foreign lists the holes for code that comes from outside the script.
const foreign = word.Curl + word.Wget + word.Fetched + word.Socket + word.Decoded + word.Checked

// runsForeign implies a run of text if it comes from outside the script, and reports whether it does.
func (w *walker) runsForeign(text string, at word.Span) bool {
	lead := strings.TrimLeft(text, word.Unknown+" \n")
	if lead == strings.TrimLeft(lead, foreign) {
		return false
	}
	w.imply(at, word.Taints(lead))
	return true
}

// runCode follows what a program in another language does.
func (w *walker) runCode(language code.Language, src source, args []word.Value) {
	w.noteCode(src.text)
	if !w.spend(1, len(src.text)) || w.runsForeign(src.text, src.origin) {
		return
	}
	argv := make([]string, len(args))
	for i, arg := range args {
		argv[i] = arg.Text
	}
	effects, complete := code.Scan(language, src.text, code.Environment{Args: argv, Home: w.roots.Home, Stdin: w.in})
	if !complete {
		w.doubt("its embedded code expands past the limit on analysed text")
	}
	for i, effect := range effects {
		if effect.Kind == code.Write && strings.HasPrefix(src.text[min(effect.End, len(src.text)):], ".close()") {
			// The file is opened only to empty it.
			effects[i].Kind, effects[i].Args = code.Like, []string{"truncate", "-s0", "--", effect.Args[0]}
		}
		if effect.Kind == code.Print {
			w.out.vary()
			w.write(effect.Args[0] + "\n")
		}
	}
	w.nested(func() {
		w.subshell(func() {
			w.in, w.out = "", nil
			for _, effect := range effects {
				w.perform(effect, src.span(effect.Start, effect.End))
			}
		})
	})
}

func (w *walker) perform(effect code.Effect, span word.Span) {
	args := make([]word.Value, len(effect.Args))
	for i, text := range effect.Args {
		args[i] = word.Value{Text: text, Glob: effect.Kind != code.Exec && word.IsPattern(text), Span: span}
	}
	switch effect.Kind {
	case code.Shell:
		w.shell(source{text: effect.Args[0], origin: span}, nil)
	case code.Exec:
		w.run(args, byExec)
	case code.Like:
		w.imply(span, effect.Args[0], args[1:]...)
	case code.ChangeDir:
		w.changeDir(effect.Args[0], true)
	case code.Write, code.Append:
		site := w.site(span)
		site.Implied = true
		w.script.Redirects = append(w.script.Redirects, &Redirect{
			Site: site, Target: args[0], Writes: true, Appends: effect.Kind == code.Append, Content: word.Unknown,
		})
	case code.ForkBomb:
		w.script.ForkBombs = append(w.script.ForkBombs, span)
	case code.ReverseShell:
		w.script.ReverseShells = append(w.script.ReverseShells, span)
	}
}
