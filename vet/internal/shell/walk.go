package shell

import (
	"cmp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

func (w *walker) stmts(stmts []*syntax.Stmt) {
	tested := w.tested
	for i, s := range stmts {
		// Only the last command of a list gives it its status.
		w.tested = tested && i == len(stmts)-1
		if w.treeDepth == 0 {
			w.resume()
		}
		w.stmt(s)
	}
}

func (w *walker) stmt(s *syntax.Stmt) {
	if s == nil || !w.spend(1, 0) || !w.descend() {
		return
	}
	defer w.ascend()
	if w.src.posix {
		w.checkPosix(s)
	}
	run := func() { w.eachChoice(func() { w.redirected(s) }) }
	if !s.Background {
		run()
		return
	}
	w.subshell(func() {
		w.forks++
		run()
	})
}

func (w *walker) command(cmd syntax.Command) {
	switch cmd := cmd.(type) {
	case *syntax.CallExpr:
		w.simpleCommand(cmd)
	case *syntax.DeclClause:
		w.declare(cmd)
	case *syntax.BinaryCmd:
		if isPipe(cmd) {
			w.pipeline(cmd)
		} else {
			w.andOr(cmd)
		}
	case *syntax.Block:
		w.stmts(cmd.Stmts)
	case *syntax.Subshell:
		w.subshell(func() { w.stmts(cmd.Stmts) })
	case *syntax.IfClause:
		w.ifClause(cmd)
	case *syntax.CaseClause:
		w.caseClause(cmd)
	case *syntax.WhileClause:
		w.loop(func() {
			w.condition(cmd.Cond...)
			w.block(cmd.Do)
		})
	case *syntax.ForClause:
		w.forClause(cmd)
	case *syntax.FuncDecl:
		w.define(cmd)
	case *syntax.TimeClause:
		w.stmt(cmd.Stmt)
	case *syntax.CoprocClause:
		w.subshell(func() {
			w.text(cmd.Name, unquoted)
			w.stmt(cmd.Stmt)
		})
	case *syntax.TestClause:
		w.blur(func() { w.test(cmd.X) })
	case *syntax.ArithmCmd:
		w.checkParentheses(cmd)
		w.blur(func() { w.arithmetic(cmd.X) })
	case *syntax.LetClause:
		for _, expr := range cmd.Exprs {
			w.arithmetic(expr)
		}
	}
}

func isPipe(cmd *syntax.BinaryCmd) bool { return cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll }

// chain unrolls the left-leaning tree of a pipeline or an and-or list, so that a long
// one costs no stack. The first operand is the X of the first element.
func chain(cmd *syntax.BinaryCmd) []*syntax.BinaryCmd {
	pairs := []*syntax.BinaryCmd{cmd}
	for {
		left, ok := cmd.X.Cmd.(*syntax.BinaryCmd)
		if !ok || isPipe(left) != isPipe(cmd) || len(cmd.X.Redirs) > 0 {
			slices.Reverse(pairs)
			return pairs
		}
		pairs, cmd = append(pairs, left), left
	}
}

func (w *walker) pipeline(cmd *syntax.BinaryCmd) {
	pairs := chain(cmd)
	in, start := w.in, w.spanOf(pairs[0].X).Start
	var first *output
	stage := func(s *syntax.Stmt, out *output) {
		w.subshell(func() {
			w.in, w.out, w.pipeStart, w.upstream = in, out, start, first
			w.forks++
			w.stmt(s)
		})
	}
	producer := pairs[0].X
	varied := false
	for _, pair := range pairs {
		out := w.newOutput()
		stage(producer, out)
		first = cmp.Or(first, out)
		in, producer, varied = out.String(), pair.Y, varied || out.varied
	}
	stage(producer, w.out)
	if varied {
		w.out.vary()
	}
}

// andOr walks a && b || c. Each run of && is one branch, in which a command
// can rely on those before it.
func (w *walker) andOr(cmd *syntax.BinaryCmd) {
	pairs := chain(cmd)
	w.condition(pairs[0].X)
	for len(pairs) > 0 {
		n := 1
		for pairs[0].Op == syntax.AndStmt && n < len(pairs) && pairs[n].Op == syntax.AndStmt {
			n++
		}
		w.optional(func() {
			for _, pair := range pairs[:n] {
				w.condition(pair.Y)
			}
		})
		pairs = pairs[n:]
	}
}

func (w *walker) condition(stmts ...*syntax.Stmt) {
	outer := w.tested
	w.tested = true
	w.stmts(stmts)
	w.tested = outer
}

// block walks a list whose commands run whether or not the one before succeeded.
func (w *walker) block(stmts []*syntax.Stmt) {
	outer := w.tested
	w.tested = false
	w.stmts(stmts)
	w.tested = outer
}

func (w *walker) ifClause(clause *syntax.IfClause) {
	var o outcomes
	hasElse := false
	for ; clause != nil; clause = clause.Else {
		if o.branches == 0 {
			w.condition(clause.Cond...)
		} else {
			w.optional(func() { w.condition(clause.Cond...) })
		}
		w.branch(&o, func() { w.block(clause.Then) })
		hasElse = len(clause.Cond) == 0
	}
	w.merge(&o, hasElse)
}

func (w *walker) caseClause(clause *syntax.CaseClause) {
	w.blur(func() { w.text(clause.Word, unquoted) })
	var o outcomes
	hasDefault := false
	for _, item := range clause.Items {
		for _, pattern := range item.Patterns {
			w.blur(func() { w.text(pattern, unquoted) })
			hasDefault = hasDefault || pattern.Lit() == "*"
		}
		if item.Op == syntax.Break {
			w.branch(&o, func() { w.block(item.Stmts) })
		} else {
			// The next item may run after this one, and see what it set.
			w.optional(func() { w.block(item.Stmts) })
			hasDefault = false
		}
	}
	w.merge(&o, hasDefault)
}

// loop walks a body that runs any number of times. If one pass changes a variable,
// a second pass sees that value too, and an unknown one for all later passes.
func (w *walker) loop(body func()) {
	grown := w.optional(body)
	grown = slices.DeleteFunc(grown, func(name string) bool { return !w.readsOwnChange(name) })
	if len(grown) == 0 {
		return
	}
	for _, name := range grown {
		w.bind(name, w.union(name, w.vars[name], binding{alts: []list{scalar(word.NonEmpty)}}))
	}
	w.optional(body)
}

// readsOwnChange reports whether a later pass could learn anything from the variable:
// it cannot when all that the first pass put there is as unknown as what was before.
func (w *walker) readsOwnChange(name string) bool {
	if strings.Contains(name, " ") && name != keyDir {
		return false
	}
	return slices.ContainsFunc(w.vars[name].alts, func(alt list) bool {
		return len(alt) != 1 || len(alt[0].Text) != len(word.Unknown) || word.Known(alt[0].Text)
	})
}

// maxCountedItems is the longest run of numbers that a for loop is unrolled for.
const maxCountedItems = 4

func (w *walker) forClause(clause *syntax.ForClause) {
	switch loop := clause.Loop.(type) {
	case *syntax.CStyleLoop:
		w.arithmetic(loop.Init)
		w.loop(func() {
			w.arithmetic(loop.Cond)
			w.block(clause.Do)
			w.arithmetic(loop.Post)
		})
	case *syntax.WordIter:
		items := w.variable(keyArgs)
		if loop.InPos.IsValid() {
			items = w.fields(loop.Items)
		}
		isText := func(v word.Value) bool { return !word.IsDigits(v.Text) }
		switch {
		case len(items) == 0:
			items = scalar(word.NonEmpty)
		case len(items) > maxCountedItems && !slices.ContainsFunc(items, isText):
			items = scalar(word.Number)
		}
		w.iterate(loop.Name.Value, items, clause.Do)
	}
}

func (w *walker) iterate(name string, items list, body []*syntax.Stmt) {
	for _, item := range items {
		if !w.spend(1, 0) {
			return
		}
		pass := func() {
			w.assign(name, list{item}, item.Span)
			w.block(body)
		}
		// A pass may end early with break or continue, so none is certain.
		if _, known := item.Literal(); known {
			w.optional(pass)
		} else {
			w.loop(pass)
		}
	}
}

func (w *walker) test(expr syntax.TestExpr) {
	if !w.descend() {
		return
	}
	defer w.ascend()
	switch expr := expr.(type) {
	case *syntax.BinaryTest:
		w.test(expr.X)
		w.test(expr.Y)
	case *syntax.ParenTest:
		w.test(expr.X)
	case *syntax.UnaryTest:
		w.test(expr.X)
		w.noteGuard(expr.Op.String(), w.textOf(expr.X))
	case *syntax.Word:
		w.checkOperand(expr)
		w.checkSubscript(w.text(expr, unquoted), w.spanOf(expr))
	}
}

func (w *walker) arithmetic(expr syntax.ArithmExpr) {
	if expr == nil || !w.descend() {
		return
	}
	defer w.ascend()
	switch expr := expr.(type) {
	case *syntax.BinaryArithm:
		w.arithmetic(expr.X)
		w.arithmetic(expr.Y)
		if op := expr.Op.String(); strings.HasSuffix(op, "=") && !word.In(op, "== != <= >=") {
			w.setNumber(expr.X)
		}
	case *syntax.UnaryArithm:
		w.arithmetic(expr.X)
		if expr.Op == syntax.Inc || expr.Op == syntax.Dec {
			w.setNumber(expr.X)
		}
	case *syntax.ParenArithm:
		w.arithmetic(expr.X)
	case *syntax.Word:
		if expr.Lit() == "_" {
			w.checkSubscript(w.lastArg.Text, w.lastArg.Span)
		}
		w.hidden(w.text(expr, unquoted), w.spanOf(expr), "quoted text in arithmetic holds a substitution, which bash runs")
	}
}

func (w *walker) setNumber(target syntax.ArithmExpr) {
	if name, ok := target.(*syntax.Word); ok && syntax.ValidName(name.Lit()) {
		w.set(name.Lit(), scalar(word.Number))
	}
}
