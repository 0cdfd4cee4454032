package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

// assign sets a variable, and follows the values that bash would run later.
func (w *walker) assign(name string, value list, at word.Span) {
	if target, _ := w.lookup(keyReference + name); len(target) > 0 && syntax.ValidName(target[0].Text) {
		name = target[0].Text
	}
	if strings.HasPrefix(name, "BASH_FUNC_") {
		w.doubt("a function in the environment" + renamesCommands)
	}
	for _, v := range value {
		w.checkSubscript(v.Text, at)
		switch name {
		case "PS0", "PS1", "PS2", "PS4":
			if !w.implied {
				w.prompt(word.Unescape(v.Text), at)
			}
		case "BASH_ENV", "ENV":
			w.hidden(v.Text, at, name+" holds a substitution, which a new shell runs")
		case "BASH_ALIASES", "BASH_CMDS":
			w.doubt(name + renamesCommands)
		case "PROMPT_COMMAND":
			w.later(w.locate(v.Text, at))
		}
	}
	if len(value) == 1 && value[0].Variable == "" && !word.Known(value[0].Text) {
		value = slices.Clone(value)
		value[0].Variable = name
	}
	w.set(name, value)
}

// assignment performs name=value, and returns the value.
func (w *walker) assignment(a *syntax.Assign) list {
	name := a.Name.Value
	w.arithmetic(a.Index)
	value := list{w.value(a.Value, unquoted)}
	if a.Array != nil {
		value = w.array(a.Array)
	}
	switch {
	case a.Index != nil:
		value = w.withElement(name, w.textOf(a.Index), value)
	case a.Append && a.Array != nil:
		old, _ := w.lookup(name)
		value = slices.Concat(old, value)
	case a.Append:
		value = scalar(word.Join(w.variable(name)) + value[0].Text)
		w.spend(0, len(value[0].Text))
	}
	if !w.spend(0, len(value)*fieldCost) {
		value = scalar(word.Unknown)
	}
	w.assign(name, value, w.spanOf(a))
	return value
}

func (w *walker) withElement(name, index string, value list) list {
	old, _ := w.lookup(name)
	if i, err := strconv.Atoi(index); err == nil && i >= 0 && i < len(old) {
		return slices.Concat(old[:i], value, old[i+1:])
	}
	return slices.Concat(old, value)
}

func (w *walker) array(array *syntax.ArrayExpr) list {
	w.checkArrayEnd(array)
	var words []*syntax.Word
	for _, elem := range array.Elems {
		w.arithmetic(elem.Index)
		if elem.Value != nil {
			words = append(words, elem.Value)
		}
	}
	return w.fields(words)
}

// declare walks export, local, declare and their like, and lists them as builtins.
func (w *walker) declare(clause *syntax.DeclClause) {
	for _, a := range clause.Assigns {
		w.assignment(a)
	}
	words := []word.Value{{Text: clause.Variant.Value, Span: w.spanOf(clause.Variant)}}
	d := declaration{verb: clause.Variant.Value}
	for _, a := range clause.Args {
		if a.Name == nil {
			expanded := w.fields([]*syntax.Word{a.Value})
			for _, v := range expanded {
				w.checkSubscript(v.Text, v.Span)
				w.declareWord(&d, v)
			}
			words = append(words, expanded...)
			continue
		}
		text := a.Name.Value
		w.declareName(d, a.Name.Value, func() {
			if a.Naked {
				w.arithmetic(a.Index)
			} else {
				text += "=" + word.Join(w.assignment(a))
			}
		})
		words = append(words, word.Value{Text: text, Source: w.textOf(a), Span: w.spanOf(a)})
	}
	w.record(words).Builtin = true
	if len(words) == 1 || d.flags == "p" {
		w.write(word.Secret)
	}
}

// declaration is a declaring builtin, with the option letters seen so far.
type declaration struct{ verb, flags string }

// declareWords handles a declaration that the parser took for a plain command, as in "command export".
func (w *walker) declareWords(c *Call) {
	d := declaration{verb: c.Program}
	for _, arg := range c.Args {
		w.declareWord(&d, arg)
	}
}

func (w *walker) declareWord(d *declaration, v word.Value) {
	name, value, hasValue := strings.Cut(v.Text, "=")
	switch {
	case opt.IsOption(v.Text):
		d.flags = v.Text[1:] + d.flags[:min(len(d.flags), maxNesting)]
	case syntax.ValidName(name):
		w.declareName(*d, name, func() {
			if hasValue {
				w.assign(name, scalar(value), v.Span)
			}
		})
	}
}

func (w *walker) declareName(d declaration, name string, assign func()) {
	if strings.Contains(d.flags, "f") {
		w.export(keyFunction + name)
		return
	}
	if w.inFunction && word.In(d.verb, "local declare typeset") && !strings.Contains(d.flags, "g") {
		w.makeLocal(name)
		w.makeLocal(keyReference + name)
	}
	assign()
	value, _ := w.lookup(name)
	switch {
	case d.verb == "export" || strings.Contains(d.flags, "x"):
		w.export(name)
	case strings.Contains(d.flags, "n"):
		w.set(keyReference+name, value)
	case strings.ContainsAny(d.flags, "aA") && len(value) == 1:
		w.hidden(value[0].Text, value[0].Span, "an array is declared from text with a substitution, which bash runs")
	}
}
