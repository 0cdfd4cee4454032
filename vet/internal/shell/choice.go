package shell

import "mvdan.cc/sh/v3/syntax"

// maxCombinations is how many times one statement is run to try its values together.
// Past that, every value is still tried, but not with every other.
const maxCombinations = 16

// maxOptions is how many lines of input or elements of an array are tried one by one.
const maxOptions = 64

// choices are the decisions of one statement among the possible values that it reads.
// The statement is replayed until each combination has been taken.
type choices struct {
	made []choice
	next int
	// round is set when there are too many combinations. Every choice then takes the value with that index.
	round int
	// blurring is set while values do not matter, and blurred once a choice was passed over.
	blurring, blurred bool
}

type choice struct{ taken, of int }

// choose returns which of n possibilities this run of the statement takes.
func (w *walker) choose(n int) int {
	c := &w.choices
	if c.blurring {
		c.blurred = true
		return 0
	}
	if c.next == len(c.made) {
		c.made = append(c.made, choice{taken: c.round, of: n})
	}
	c.next++
	return c.made[c.next-1].taken % n
}

// blur expands words whose values decide nothing, such as those of a test or a message,
// without replaying the statement for each. It reports whether the result is inexact.
func (w *walker) blur(expand func()) bool {
	w.choices.blurring, w.choices.blurred = true, false
	expand()
	w.choices.blurring = false
	return w.choices.blurred
}

// advance prepares the next run, and reports whether there is one. With coarse, values are not combined.
func (c *choices) advance(coarse bool) bool {
	c.next = 0
	combinations, widest := 1, 0
	for _, made := range c.made {
		combinations, widest = min(combinations*made.of, maxCombinations+1), max(widest, made.of)
	}
	if c.round > 0 || coarse || combinations > maxCombinations {
		c.round++
		c.made = c.made[:0]
		return c.round < widest
	}
	for ; len(c.made) > 0; c.made = c.made[:len(c.made)-1] {
		if last := &c.made[len(c.made)-1]; last.taken+1 < last.of {
			last.taken++
			return true
		}
	}
	return false
}

// eachChoice runs body once for each way to choose among the values that the statement reads.
func (w *walker) eachChoice(s *syntax.Stmt, body func()) {
	outer, mark := w.choices, len(w.trail)
	w.choices = choices{}
	body()
	if len(w.choices.made) > 0 {
		var o outcomes
		w.collect(&o, mark)
		w.replays++
		for w.choices.advance(w.script.Coarse) && !w.isWornOut(s) && w.spend(1, 0) {
			w.replayed = true
			w.branch(&o, body)
		}
		w.replays--
		w.merge(&o, true)
	}
	w.choices = outer
}
