package shell

import (
	"cmp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

func (w *walker) stmts(stmts []*syntax.Stmt) {
	tested, unreached := w.tested, w.unreached
	for i, s := range stmts {
		// Only the last command of a list gives it its status.
		isLast := i == len(stmts)-1
		w.tested = tested && isLast
		if w.treeDepth == 0 {
			w.resume()
		}
		proofs := w.proofsOf(func() { w.stmt(s) })
		if len(proofs) > 0 && (!tested || !isLast) {
			w.goOn(proofs)
		}
		if isLast {
			w.proofs = append(w.proofs, proofs...)
		} else if w.endsShell(s) || w.returns(s) {
			w.unreached = true
		}
	}
	w.unreached = unreached
}

func (w *walker) stmt(s *syntax.Stmt) {
	if s == nil || w.isWornOut(s) || !w.spend(1, 0) || !w.descend() {
		return
	}
	defer w.ascend()
	if w.src.posix {
		w.checkPosix(s)
	}
	run := func() { w.eachChoice(s, func() { w.redirected(s) }) }
	proofs := w.proofsOf(func() {
		if !s.Background {
			run()
			return
		}
		w.subshell(func() {
			w.forks++
			run()
		})
	})
	switch s.Cmd.(type) {
	case *syntax.IfClause, *syntax.CaseClause, *syntax.WhileClause, *syntax.ForClause, *syntax.CoprocClause:
		// These may succeed without running the commands in them.
		return
	}
	if s.Negated {
		proofs = negated(proofs)
	}
	if !s.Background {
		w.proofs = append(w.proofs, proofs[:min(len(proofs), maxProofs)]...)
	}
}

// maxCoarseReplays is how often a coarse walk comes back to one statement for other values.
const maxCoarseReplays = 24

// isWornOut counts a replay of a statement in a coarse walk, and reports whether it has had its share.
func (w *walker) isWornOut(s *syntax.Stmt) bool {
	if !w.script.Coarse || w.replays == 0 {
		return false
	}
	if w.replaysOf == nil {
		w.replaysOf = map[*syntax.Stmt]int{}
	}
	w.replaysOf[s]++
	return w.replaysOf[s] > maxCoarseReplays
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
			_, result := w.condition(cmd.Cond...)
			w.unless(result == statusOf(cmd.Until), func() { w.block(cmd.Do) })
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
	calls := len(w.script.Calls)
	var first *output
	stage := func(s *syntax.Stmt, out *output) {
		w.subshell(func() {
			w.in, w.out, w.pipeStart, w.pipeCalls, w.upstream = in, out, start, calls, first
			w.forks++
			w.stmt(s)
		})
	}
	producer := pairs[0].X
	varied := false
	for _, pair := range pairs {
		out := w.newOutput()
		// Only the last stage gives the pipeline its status.
		w.proofsOf(func() { stage(producer, out) })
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
	// held is what follows from the status of the list so far.
	held, result := w.condition(pairs[0].X)
	for len(pairs) > 0 {
		n, isAnd := 1, pairs[0].Op == syntax.AndStmt
		for isAnd && n < len(pairs) && pairs[n].Op == syntax.AndStmt {
			n++
		}
		before, skipped := held, result == statusOf(!isAnd)
		held = ifSucceeded(slices.Clone(held))
		w.optional(func() {
			w.establish(before, !isAnd)
			for _, pair := range pairs[:n] {
				w.unless(skipped, func() {
					proofs, _ := w.condition(pair.Y)
					w.establish(proofs, false)
					held = append(held, ifSucceeded(proofs)...)
				})
			}
		})
		if w.leaves([]*syntax.Stmt{pairs[0].Y}, 0) {
			w.establish(before, isAnd)
		}
		if !isAnd {
			held = nil
		}
		if !skipped {
			result = either
		}
		pairs = pairs[n:]
	}
	w.proofs = append(w.proofs, held...)
}

// condition walks a list whose status is tested. It returns what that status proves, and the status if it is known.
func (w *walker) condition(stmts ...*syntax.Stmt) ([]proof, status) {
	outer, calls := w.tested, len(w.script.Calls)
	w.tested = true
	proofs := w.proofsOf(func() { w.stmts(stmts) })
	w.tested = outer
	return proofs, w.constant(stmts, w.script.Calls[calls:])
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
	var first []proof
	hasElse, isTaken := false, false
	thenLeaves := w.leaves(clause.Then, 0)
	elseLeaves := clause.Else != nil && len(clause.Else.Cond) == 0 && w.leaves(clause.Else.Then, 0)
	for ; clause != nil; clause = clause.Else {
		var proofs []proof
		var result status
		isFirst := o.branches == 0
		if isFirst {
			proofs, result = w.condition(clause.Cond...)
			first = proofs
		} else {
			w.optional(func() { w.unless(isTaken, func() { proofs, result = w.condition(clause.Cond...) }) })
		}
		w.branch(&o, func() {
			w.establish(first, !isFirst)
			w.establish(proofs, false)
			w.unless(isTaken || result == fails, func() { w.block(clause.Then) })
		})
		hasElse, isTaken = len(clause.Cond) == 0, isTaken || result == succeeds
	}
	w.merge(&o, hasElse)
	if thenLeaves || elseLeaves {
		w.establish(first, thenLeaves)
	}
}

func (w *walker) caseClause(clause *syntax.CaseClause) {
	w.blur(func() { w.text(clause.Word, unquoted) })
	subject, isKnown := w.knownArgument(clause.Word)
	var o outcomes
	hasDefault := false
	for _, item := range clause.Items {
		for _, pattern := range item.Patterns {
			w.blur(func() { w.text(pattern, unquoted) })
			hasDefault = hasDefault || pattern.Lit() == "*"
		}
		if isKnown && !slices.ContainsFunc(item.Patterns, func(p *syntax.Word) bool { return mayMatch(p, subject) }) {
			w.subshell(func() { w.unless(true, func() { w.optional(func() { w.block(item.Stmts) }) }) })
			continue
		}
		// After ;& the next item runs whatever its patterns are, and after ;;& the arguments may have changed.
		isKnown = isKnown && item.Op == syntax.Break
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
	defer func(outer string) { w.loopVar, w.loops = outer, w.loops-1 }(w.loopVar)
	w.loops++
	grown := w.optional(body)
	grown = slices.DeleteFunc(grown, func(name string) bool { return !w.readsOwnChange(name) })
	if len(grown) == 0 {
		return
	}
	for _, name := range grown {
		w.bind(name, w.union(name, w.vars[name], binding{alts: []list{scalar(word.NonEmpty)}}))
	}
	w.replays++
	w.optional(body)
	w.replays--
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
	defer func(outer string) { w.loopVar = outer }(w.loopVar)
	w.loopVar = name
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

// test walks the expression of [[ ]], and returns its text if it is one word.
func (w *walker) test(expr syntax.TestExpr) (text string) {
	if !w.descend() {
		return ""
	}
	defer w.ascend()
	switch expr := expr.(type) {
	case *syntax.BinaryTest:
		var left, right string
		// A comparison that is only a part of the test proves nothing.
		w.proofsOf(func() { left, right = w.test(expr.X), w.test(expr.Y) })
		w.noteComparison(left, expr.Op.String(), right)
	case *syntax.ParenTest:
		w.test(expr.X)
	case *syntax.UnaryTest:
		w.proofsOf(func() { w.test(expr.X) })
		w.noteGuard(expr.Op.String(), w.textOf(expr.X))
	case *syntax.Word:
		w.checkOperand(expr)
		text = w.text(expr, unquoted)
		w.checkSubscript(text, w.spanOf(expr))
	}
	return text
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
