package shell

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// unwrap follows the command that a wrapper starts, and reports whether there was one.
func (w *walker) unwrap(c *Call) bool {
	for _, wr := range wrappersByProgram()[c.Program] {
		if args, ok := opt.After(c.Args, wr.subcommand); ok {
			var started bool
			proofs := w.proofsOf(func() { started = w.wrapping(c, func() { w.start(c, wr, args) }) })
			// What a command proves on another machine says nothing of this one.
			if !wr.is(remote) {
				w.proofs = append(w.proofs, proofs...)
			}
			c.Wrapper = c.Wrapper && !wr.is(busy)
			return started
		}
	}
	return false
}

func (wr *wrapper) is(t trait) bool { return wr.traits&t != 0 }

// parse returns the wrapper's options, and the words of its command as the operands.
func (wr *wrapper) parse(args []word.Value) opt.Parsed {
	spec := opt.Spec{Valued: wr.valued + " " + wr.script + " " + wr.chdir, Stop: !wr.is(scriptOnly)}
	dashes := slices.IndexFunc(args, func(v word.Value) bool { return word.In(v.Text, cmp.Or(wr.separator, "--")) })
	if wr.is(afterDashes) && dashes >= 0 {
		parsed := spec.Parse(args[:dashes])
		parsed.Operands = args[dashes+1:]
		return parsed
	}
	parsed := spec.Parse(args)
	if wr.skip == 0 && spec.Stop && !wr.is(eachScript|guess) {
		parsed = parseBeforeCommand(spec, args)
	}
	// Options may come again after a host or a container.
	for range wr.skip {
		rest := spec.Parse(parsed.Operands[min(1, len(parsed.Operands)):])
		parsed.Options, parsed.Operands = append(parsed.Options, rest.Options...), rest.Operands
	}
	switch {
	case wr.is(scriptOnly | onlyDashes):
		parsed.Operands = nil
	case wr.is(afterDashes) && wr.script != "":
		// Without dashes, the operand of runuser is a user and the script may follow it.
		spec.Stop = false
		if all := spec.Parse(args); all.Has(wr.script) {
			all.Operands = nil
			return all
		}
	}
	return parsed
}

// parseBeforeCommand parses a wrapper's options. No table has them all, so a word that follows an option and cannot be
// a program is taken for that option's value.
func parseBeforeCommand(spec opt.Spec, args []word.Value) opt.Parsed {
	parsed := spec.Parse(args)
	for parsed.Dashes < 0 && len(parsed.Operands) > 1 && len(parsed.Operands) < len(args) {
		previous := args[len(args)-len(parsed.Operands)-1].Text
		if !opt.IsOption(previous) || strings.Contains(previous, "=") || !isOptionValue(parsed.Operands[0].Text) {
			break
		}
		args = parsed.Operands[1:]
		rest := spec.Parse(args)
		parsed.Options, parsed.Operands, parsed.Dashes = append(parsed.Options, rest.Options...), rest.Operands,
			rest.Dashes
	}
	return parsed
}

// isOptionValue recognises numbers, sizes, durations, lists, directories and the names of logs and settings.
func isOptionValue(text string) bool {
	if text == "" || strings.ContainsAny(text, " \t\n=") {
		return false
	}
	unit := strings.TrimLeft(text, "0123456789.+")
	return unit != text && word.In(cmp.Or(strings.ToLower(unit), "s"), "s ms m h d k g kb mb gb %") ||
		strings.Contains(text, ",") || word.Like(text,
		"*/ *.log *.txt *.json *.yml *.yaml *.toml *.conf *.out *.pid *.lock")
}

func (w *walker) start(c *Call, wr *wrapper, args []word.Value) {
	parsed := wr.parse(args)
	if parsed.Has(wr.inert) || parsed.Has("--help --version") {
		return
	}
	w.enter(wr, parsed)
	command := parsed.Operands
	w.relocated = w.relocated || mayRelocate(c.Program, c.Args[:max(0, len(c.Args)-len(command))])
	if wr.is(assigns) {
		command = w.exportLeading(command)
	}
	if entry, ok := parsed.Value("--entrypoint"); ok {
		command = append(list{entry}, command...)
	}
	script, hasScript := parsed.Value(wr.script)
	switch {
	case hasScript:
		w.shell(w.codeOf(c, append(list{script}, command...)), nil)
	case len(command) == 0:
		if text := w.in; wr.is(stdinShell) && text != "" {
			w.in = ""
			w.shell(w.scriptOf(c, text), nil)
		}
	case wr.is(guess) && !wr.is(joined) && len(command) == 1:
		// A lone word, as in "npm run shutdown", is the name of one of the project's own scripts.
	case wr.is(eachScript):
		for i := range command {
			w.shell(w.codeOf(c, command[i:i+1]), nil)
		}
	case wr.is(joined) && !parsed.Has(wr.direct):
		w.shell(w.codeOf(c, command), nil)
	case wr.is(packaged) && strings.LastIndexByte(command[0].Text, '@') > 0:
		name := command[0].Text
		w.run(append(list{command[0].With(name[:strings.LastIndexByte(name, '@')])}, command[1:]...), byExec)
	default:
		w.run(command, byExec)
	}
}

const (
	// inPlaceWrappers run their command where they are, or have an option for that which the table knows.
	inPlaceWrappers = "env genv cross-env command exec timeout gtimeout nohup setsid nice ionice stdbuf time flock " +
		"watch busybox xvfb-run strace"
	// inPlaceByDefault do so unless an option selects a project, a package or a login.
	inPlaceByDefault = "sudo doas npx bunx pnpx npm pnpm uv uvx poetry pipenv bundle"
)

// mayRelocate reports whether a wrapper may run its command in a directory, or with a home, that the analysis does not
// know. own is the wrapper's arguments without the command.
func mayRelocate(program string, own []word.Value) bool {
	hasOptions := slices.ContainsFunc(own, func(v word.Value) bool {
		return opt.IsOption(v.Text) && !word.In(v.Text, "-- -y --yes") || !word.Known(v.Text)
	})
	return !word.In(program, inPlaceWrappers) && (hasOptions || !word.In(program, inPlaceByDefault))
}

// enter sets up the frame in which a wrapper's command runs.
func (w *walker) enter(wr *wrapper, parsed opt.Parsed) {
	w.privileged = w.privileged || wr.is(privileged)
	w.implied = w.implied || wr.is(guess)
	if wr.is(remote) {
		w.level++
		w.remote, w.floor, w.roots = true, w.level, place.NewRoots("", "", "")
	}
	if dir, ok := parsed.Value(wr.chdir); ok {
		w.changeDir(dir.Text, true)
	}
}

// exportLeading applies the NAME=value words at the start of a command, and returns the rest.
func (w *walker) exportLeading(command []word.Value) []word.Value {
	for len(command) > 0 {
		name, value, ok := strings.Cut(command[0].Text, "=")
		switch {
		case ok && name != "" && !strings.ContainsAny(name, " /@"):
			w.assign(name, scalar(value), command[0].Span)
			w.exportOnce(name)
		case name != "-":
			return command
		}
		command = command[1:]
	}
	return nil
}
