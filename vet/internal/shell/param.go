package shell

import (
	"path"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// parameter expands $name and ${name...}.
func (e *expansion) parameter(p *syntax.ParamExp, q quoting) {
	values, separate := e.w.elements(p)
	if p.Exp != nil {
		var replaced bool
		if values, replaced = e.operator(p, values, q); replaced {
			return
		}
	}
	values = e.w.edit(p, values, separate)
	if !separate && q != unquoted {
		e.add("")
	}
	for i, v := range values {
		switch {
		case i == 0:
		case e.split && (separate || q == unquoted):
			e.endField()
		default:
			e.add(" ")
		}
		e.addValue(v, q)
	}
}

// elements returns the values that a parameter names, and whether they stay apart in quotes.
func (w *walker) elements(p *syntax.ParamExp) (values list, separate bool) {
	if p.Param == nil || p.Names != 0 {
		return scalar(word.Unknown), false
	}
	name, index := p.Param.Value, "0"
	if p.Index != nil {
		w.arithmetic(p.Index)
		index = w.textOf(p.Index)
	}
	switch {
	case name == "@" || name == "*":
		name, index = keyArgs, name
	case name != "0" && word.IsDigits(name):
		position, _ := strconv.Atoi(name)
		name, index = keyArgs, strconv.Itoa(position-1)
	}
	values = w.variable(name)
	if !w.spend(0, values.cost()) {
		return nil, false
	}
	if index != "@" && index != "*" {
		values = w.element(values, index)
	}
	switch {
	case p.Length:
		return scalar(word.Number), false
	case p.Excl && len(values) == 1 && p.Index == nil && syntax.ValidName(values[0].Text):
		return w.variable(values[0].Text), false
	case p.Excl:
		return scalar(word.Unknown), false
	}
	return values, index == "@"
}

func (w *walker) element(values list, index string) list {
	if len(values) == 0 {
		return nil
	}
	i, err := strconv.Atoi(index)
	switch {
	case err != nil || i < 0:
		i = w.choose(min(len(values), maxOptions))
	case i >= len(values):
		// An unknown last element may stand for any number of them.
		if i = len(values) - 1; word.Known(values[i].Text) && !values[i].Glob {
			return nil
		}
	}
	return values[i : i+1]
}

// mayBeEmpty reports whether text may be the empty string, and whether it surely is.
func mayBeEmpty(text string) (may, surely bool) {
	return strings.Trim(text, word.Unknown+word.Optional+word.Credential) == "", text == ""
}

// whenSet is what unknown text is once it is known not to be empty.
func whenSet(text string) string {
	switch text {
	case word.Unknown:
		return word.NonEmpty
	case word.Optional:
		return word.Temp
	}
	return text
}

// operator applies ${x:-y}, ${x%y} and their like. replaced says that it has added the result itself.
func (e *expansion) operator(p *syntax.ParamExp, values list, q quoting) (_ list, replaced bool) {
	w, operand := e.w, p.Exp.Word
	w.checkOperand(operand)
	switch p.Exp.Op {
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
		return e.withDefault(p, values, q)
	case syntax.AlternateUnset, syntax.AlternateUnsetOrNull:
		may, surely := mayBeEmpty(word.Join(values))
		if surely && p.Exp.Op == syntax.AlternateUnsetOrNull || may && w.choose(2) == 1 {
			w.text(operand, q)
			return nil, false
		}
		e.operand(operand, q)
		return nil, true
	case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		w.text(operand, q)
		if len(values) == 1 && p.Param != nil && !w.choices.blurring && whenSet(values[0].Text) != values[0].Text {
			values = scalar(whenSet(values[0].Text))
			w.set(p.Param.Value, values)
		}
		return values, false
	}
	argument := w.text(operand, unquoted)
	if p.Exp.Op == syntax.OtherParamOps && argument == "P" {
		w.doubt("${x@P} runs the substitutions in a variable's value")
		w.hidden(word.Unescape(word.Join(values)), w.spanOf(p), "")
	}
	return mapValues(values, func(text string) string { return w.transform(p.Exp.Op, text, argument) }), false
}

func (e *expansion) withDefault(p *syntax.ParamExp, values list, q quoting) (_ list, replaced bool) {
	w, op := e.w, p.Exp.Op
	may, surely := mayBeEmpty(word.Join(values))
	orNull := op == syntax.DefaultUnsetOrNull || op == syntax.AssignUnsetOrNull
	// Without the colon, an empty value that is set stays empty.
	useDefault := surely && orNull || may && w.choose(2) == 0
	switch {
	case !useDefault:
		if !may {
			w.text(p.Exp.Word, q)
		}
		return mapValues(values, whenSet), false
	case w.choices.blurring && op != syntax.DefaultUnset && op != syntax.DefaultUnsetOrNull && p.Param != nil:
		w.text(p.Exp.Word, q)
		w.set(p.Param.Value, scalar(word.Unknown))
		return scalar(word.Unknown), false
	case (op == syntax.AssignUnset || op == syntax.AssignUnsetOrNull) && p.Param != nil:
		values = list{w.value(p.Exp.Word, q)}
		w.assign(p.Param.Value, values, w.spanOf(p))
		return values, false
	}
	e.operand(p.Exp.Word, q)
	return nil, true
}

// operand adds the word of ${x:-word}, whose unquoted text is split like a value.
func (e *expansion) operand(operand *syntax.Word, q quoting) {
	if operand == nil {
		e.addValue(word.Value{}, q)
		return
	}
	for i, part := range operand.Parts {
		if lit, ok := part.(*syntax.Lit); ok && q == unquoted && strings.ContainsAny(lit.Value, " \t\n") {
			e.addValue(word.Value{Text: word.Unbackslash(lit.Value, "")}, q)
		} else {
			e.word(operand.Parts[i:i+1], q)
		}
	}
}

func (w *walker) checkOperand(operand *syntax.Word) {
	if operand == nil {
		return
	}
	for _, part := range operand.Parts {
		if lit, ok := part.(*syntax.Lit); ok && (strings.Contains(lit.Value, "<(") || strings.Contains(lit.Value, ">(")) {
			w.checkOpaque(w.textOf(operand), w.spanOf(operand))
			return
		}
	}
}

func mapValues(values list, change func(string) string) list {
	changed := make(list, len(values))
	for i, v := range values {
		changed[i] = v.With(change(v.Text))
	}
	return changed
}

// edit applies ${x/a/b} and ${x:1:2}.
func (w *walker) edit(p *syntax.ParamExp, values list, separate bool) list {
	switch {
	case p.Repl != nil:
		w.checkOperand(p.Repl.Orig)
		w.checkOperand(p.Repl.With)
		old, with := w.text(p.Repl.Orig, unquoted), w.text(p.Repl.With, unquoted)
		return mapValues(values, func(text string) string { return w.replace(text, old, with, p.Repl.All) })
	case p.Slice != nil:
		w.arithmetic(p.Slice.Offset)
		w.arithmetic(p.Slice.Length)
		if separate {
			return w.sliceList(p, values)
		}
		return mapValues(values, func(text string) string {
			start, end, ok := w.bounds(p.Slice, len(text))
			if !ok || strings.ContainsFunc(text, func(r rune) bool { return r >= 0x80 }) {
				return derived(text)
			}
			return text[start:end]
		})
	}
	return values
}

func (w *walker) sliceList(p *syntax.ParamExp, values list) list {
	if p.Index == nil {
		values = append(scalar(w.inherited("0")), values...)
	}
	if start, end, ok := w.bounds(p.Slice, len(values)); ok && word.Known(word.Join(values[min(1, len(values)):])) {
		return values[start:end]
	}
	return scalar(word.Unknown)
}

// bounds returns the range that a slice with plain numbers takes from size elements.
func (w *walker) bounds(slice *syntax.Slice, size int) (start, end int, ok bool) {
	number := func(expr syntax.ArithmExpr, absent int) (int, bool) {
		if expr == nil {
			return absent, true
		}
		n, err := strconv.Atoi(w.textOf(expr))
		return min(n, size), err == nil && n >= 0
	}
	start, startOK := number(slice.Offset, 0)
	length, lengthOK := number(slice.Length, size)
	return start, min(start+length, size), startOK && lengthOK
}

// derived stands for unknown text that was made from text.
func derived(text string) string {
	if may, _ := mayBeEmpty(text); may {
		return word.Unknown + word.Taints(text)
	}
	return word.NonEmpty + word.Taints(text)
}

func (w *walker) replace(text, old, with string, all bool) string {
	if old == "" || word.IsPattern(old) || strings.ContainsAny(old[:1], "#%") || !word.Known(old+text) {
		return derived(text)
	}
	count := 1
	if all {
		count = strings.Count(text, old)
	}
	if !w.spend(0, count*len(with)) {
		return word.Unknown
	}
	return strings.Replace(text, old, with, count)
}

func (w *walker) transform(op syntax.ParExpOperator, text, argument string) string {
	switch {
	case argument == "/" && word.Known(strings.TrimPrefix(text, word.Home)):
		// Trimming a slash is common, and leaves a path what it was.
		if op == syntax.RemSmallSuffix || op == syntax.RemLargeSuffix {
			return strings.TrimSuffix(text, "/")
		}
	case argument == "/*" && op == syntax.RemSmallSuffix && !word.Known(text):
		return parentOf(text)
	case !word.Known(text + argument):
		return derived(text)
	}
	switch op {
	case syntax.RemSmallPrefix, syntax.RemLargePrefix, syntax.RemSmallSuffix, syntax.RemLargeSuffix:
		return w.trim(op, text, argument)
	case syntax.UpperAll:
		if argument == "" {
			return strings.ToUpper(text)
		}
	case syntax.LowerAll:
		if argument == "" {
			return strings.ToLower(text)
		}
	}
	return derived(text)
}

// maxTrimBytes bounds trim, which tries every cut of the text against the pattern.
const maxTrimBytes = 256

func (w *walker) trim(op syntax.ParExpOperator, text, pattern string) string {
	if len(text)+len(pattern) > maxTrimBytes || word.IsPattern(text) || !w.spend(0, len(text)*len(pattern)) {
		return derived(text)
	}
	// path.Match keeps * from matching a slash, and the shell does not.
	hideSlashes := strings.NewReplacer("/", "\x00", "[!", "[^").Replace
	subject, pattern := strings.ReplaceAll(text, "/", "\x00"), hideSlashes(pattern)
	prefix := op == syntax.RemSmallPrefix || op == syntax.RemLargePrefix
	for i := range len(text) + 1 {
		size := i
		if op == syntax.RemLargePrefix || op == syntax.RemLargeSuffix {
			size = len(text) - i
		}
		cut, kept := subject[len(text)-size:], text[:len(text)-size]
		if prefix {
			cut, kept = subject[:size], text[size:]
		}
		if matched, _ := path.Match(pattern, cut); matched {
			return kept
		}
	}
	return text
}
