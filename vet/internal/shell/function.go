package shell

import (
	"slices"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// function is a shell function that the script defines.
type function struct {
	decl   *syntax.FuncDecl
	src    *source
	called bool
	// entered holds the frames of the calls in progress.
	entered []frame
}

func (w *walker) define(decl *syntax.FuncDecl) {
	if decl.Name == nil {
		return
	}
	fn := &function{decl: decl, src: w.src}
	w.bind(keyFunction+decl.Name.Value, binding{fn: fn, level: w.level})
	w.pending = append(w.pending, func() { w.assumeCalled(fn) })
}

// assumeCalled walks a function that no listed command calls, since something unseen may.
func (w *walker) assumeCalled(fn *function) {
	if fn.called {
		return
	}
	w.in, w.out = "", nil
	w.bind(keyFunction+fn.decl.Name.Value, binding{fn: fn, level: w.level})
	w.callFunction(fn, scalar(word.Unknown))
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
	fn.called = true
	w.nested(func() {
		locals := len(w.locals)
		fn.entered = append(fn.entered, w.frame)
		w.src, w.tested, w.inFunction = fn.src, false, true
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
