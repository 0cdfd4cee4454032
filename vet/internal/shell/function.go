package shell

import (
	"slices"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// function is a shell function that the script defines.
type function struct {
	decl *syntax.FuncDecl
	src  *source
	name string
	// called is set once code that runs has called it, and walked once any code has.
	called, walked bool
	// entered holds the frames of the calls in progress.
	entered []frame
}

func (w *walker) define(decl *syntax.FuncDecl) {
	if decl.Name == nil {
		return
	}
	fn := &function{decl: decl, src: w.src, name: decl.Name.Value}
	w.bind(keyFunction+decl.Name.Value, binding{fn: fn, level: w.level})
	w.pending = append(w.pending, func() { w.assumeCalled(fn) })
}

// assumeCalled walks a function that no listed command calls, since something unseen may. That is sure enough for one
// that is exported, that a start-up file or a script's argument names, or that bash itself calls.
func (w *walker) assumeCalled(fn *function) {
	if fn.called {
		return
	}
	isOffered := w.implied || w.visible(keyFunction+fn.name).exported || w.option(keyAllexport) ||
		fn.name == "command_not_found_handle" || w.isNamed(fn.name)
	if fn.walked && !isOffered {
		return
	}
	w.unreached = w.unreached || !isOffered
	// On a branch, its writes do not replace what is known of files.
	w.branches++
	w.in, w.out = "", nil
	w.bind(keyFunction+fn.decl.Name.Value, binding{fn: fn, level: w.level})
	w.callFunction(fn, scalar(word.Unknown))
}

// isNamed reports whether a program has been given the name as an argument, as complete -F is.
func (w *walker) isNamed(name string) bool {
	return slices.ContainsFunc(w.script.Calls, func(c *Call) bool {
		return !w.spend(0, len(c.Args)+1) || !word.In(c.Program, "echo printf type declare unset") &&
			word.AnyIn(c.Args, name)
	})
}

func (w *walker) callFunction(fn *function, args list) {
	// Recursion is followed once with its own arguments, and once with unknown ones for the rest.
	switch len(fn.entered) {
	case 0:
	case 1:
		w.checkForkBomb(fn)
	case 2:
		args = scalar(word.NonEmpty)
	default:
		return
	}
	fn.called, fn.walked = fn.called || !w.unreached, true
	w.nested(func() {
		locals := len(w.locals)
		fn.entered = append(fn.entered, w.frame)
		w.src, w.inFunction = fn.src, true
		w.makeLocal(keyArgs)
		w.setArgs(args)
		pending := len(w.pending)
		w.stmt(fn.decl.Body)
		w.finish(pending)
		w.restoreLocals(locals)
		fn.entered = fn.entered[:len(fn.entered)-1]
	})
}

// checkForkBomb judges a function's call to itself. One that forks and has no
// condition to end it is a fork bomb.
func (w *walker) checkForkBomb(fn *function) {
	if first := fn.entered[0]; w.forks > first.forks && w.branches == first.branches {
		start, end := fn.decl.Pos().Offset(), fn.decl.End().Offset()
		w.script.ForkBombs = append(w.script.ForkBombs, fn.src.span(int(start), int(end)))
	}
}

func (w *walker) setArgs(args list) {
	for _, arg := range args {
		w.checkSubscript(arg.Text, arg.Span)
	}
	w.set(keyArgs, args)
}

func (w *walker) makeLocal(name string) {
	w.locals = append(w.locals, saved{name, w.vars[name]})
}

func (w *walker) restoreLocals(mark int) {
	for _, local := range slices.Backward(w.locals[mark:]) {
		w.bind(local.name, local.old)
	}
	w.locals = w.locals[:mark]
}

// callAlias follows an alias. Whether aliases expand depends on the shell and its
// options, so the caller lists the plain command too.
func (w *walker) callAlias(words []word.Value) {
	key := keyAlias + words[0].Text
	value, _ := w.lookup(key)
	if len(value) == 0 {
		return
	}
	w.subshell(func() {
		w.bind(key, binding{})
		w.setArgs(words[1:])
		w.nested(func() { w.evaluate(source{text: value[0].Text + ` "$@"`, origin: spanOfAll(words)}) })
	})
}
