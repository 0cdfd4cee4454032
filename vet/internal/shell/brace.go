package shell

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxBraceWords bounds what one word such as {1..999999} may expand to.
	maxBraceWords = 16_384
	// maxBraces bounds the cost of finding the groups in one word.
	maxBraces = 128
)

type wordParts = []syntax.WordPart

// braces returns the words that brace expansion makes of one, if it has any braces.
func (w *walker) braces(whole *syntax.Word) ([]wordParts, bool) {
	count := 0
	for _, part := range whole.Parts {
		if lit, ok := part.(*syntax.Lit); ok && lit.Value != "{}" {
			count += strings.Count(lit.Value, "{")
		}
	}
	if count == 0 {
		return nil, false
	}
	// SplitBraces rewrites its word, and a loop may walk this one again.
	split := &syntax.Word{Parts: slices.Clone(whole.Parts)}
	if count <= maxBraces {
		if !syntax.SplitBraces(split) {
			return nil, false
		}
		if variants, ok := w.expandBraces(split.Parts); ok {
			return variants, true
		}
	}
	w.doubt(fmt.Sprintf("a brace expansion is over the limit of %d words or %d groups", maxBraceWords, maxBraces))
	w.spend(maxBraceWords, 0)
	return nil, false
}

func (w *walker) expandBraces(parts wordParts) ([]wordParts, bool) {
	variants := []wordParts{nil}
	for _, part := range parts {
		endings, ok := w.alternatives(part)
		count := len(variants) * len(endings)
		if !ok || count > maxBraceWords || !w.spend(0, count*len(parts)*fieldCost) {
			return nil, false
		}
		longer := make([]wordParts, 0, count)
		for _, start := range variants {
			for _, ending := range endings {
				longer = append(longer, joinParts(start, ending))
			}
		}
		variants = longer
	}
	return variants, true
}

// joinParts concatenates two words, merging the literals that meet so that {~,x}/y keeps its tilde.
func joinParts(start, ending wordParts) wordParts {
	if len(start) > 0 && len(ending) > 0 {
		left, leftOK := start[len(start)-1].(*syntax.Lit)
		right, rightOK := ending[0].(*syntax.Lit)
		if leftOK && rightOK && len(left.Value) <= 1 {
			return slices.Concat(start[:len(start)-1], literalWord(left.Value+right.Value), ending[1:])
		}
	}
	return slices.Concat(start, ending)
}

func literalWord(text string) wordParts { return wordParts{&syntax.Lit{Value: text}} }

func (w *walker) alternatives(part syntax.WordPart) ([]wordParts, bool) {
	group, ok := part.(*syntax.BraceExp)
	if !ok {
		return []wordParts{{part}}, true
	}
	if group.Sequence {
		return sequence(group.Elems)
	}
	var all []wordParts
	for _, elem := range group.Elems {
		variants, ok := w.expandBraces(elem.Parts)
		if all = append(all, variants...); !ok || len(all) > maxBraceWords {
			return nil, false
		}
	}
	return all, true
}

// sequence expands {1..9}, {01..10..3} and {a..z}.
func sequence(elems []*syntax.Word) ([]wordParts, bool) {
	first, last := elems[0].Lit(), elems[1].Lit()
	from, fromErr := strconv.ParseInt(first, 10, 32)
	to, toErr := strconv.ParseInt(last, 10, 32)
	format := "%d"
	switch {
	case fromErr != nil && len(first) == 1 && len(last) == 1:
		from, to, format = int64(first[0]), int64(last[0]), "%c"
	case fromErr != nil || toErr != nil || len(first)+len(last) > maxBraces:
		return nil, false
	case len(first) > 1 && first[0] == '0' || len(last) > 1 && last[0] == '0':
		format = "%0" + strconv.Itoa(max(len(first), len(last))) + "d"
	}
	step := int64(1)
	if len(elems) > 2 {
		given, _ := strconv.ParseInt(elems[2].Lit(), 10, 32)
		step = max(given, -given, 1)
	}
	if to < from {
		step = -step
	}
	count := (to-from)/step + 1
	if count > maxBraceWords {
		return nil, false
	}
	words := make([]wordParts, count)
	for i := range count {
		words[i] = literalWord(fmt.Sprintf(format, from+i*step))
	}
	return words, true
}
