package stage

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
)

const (
	contextLines = 3
	// maxEdits bounds the search's memory, and maxEffort its time. Past either, everything from the first difference
	// to the last becomes one edit. The patch is then longer, but still correct.
	maxEdits, maxEffort = 2000, 50_000_000
)

// An edit replaces the lines from a up to aEnd with those from b up to bEnd.
type edit struct{ a, aEnd, b, bEnd int }

func writeHunks(out *bufio.Writer, a, b []string) {
	write := func(sign byte, lines []string) {
		for _, line := range lines {
			fmt.Fprintf(out, "%c%s", sign, line)
			if !strings.HasSuffix(line, "\n") {
				fmt.Fprint(out, "\n\\ No newline at end of file\n")
			}
		}
	}
	for edits := findEdits(a, b); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].a-edits[n-1].aEnd <= 2*contextLines {
			n++
		}
		first, last := edits[0], edits[n-1]
		lead, trail := min(contextLines, first.a), min(contextLines, len(a)-last.aEnd)
		fmt.Fprintf(out, "@@ -%s +%s @@\n", span(first.a-lead, last.aEnd+trail), span(first.b-lead, last.bEnd+trail))
		at := first.a - lead
		for _, e := range edits[:n] {
			write(' ', a[at:e.a])
			write('-', a[e.a:e.aEnd])
			write('+', b[e.b:e.bEnd])
			at = e.aEnd
		}
		write(' ', a[at:at+trail])
		edits = edits[n:]
	}
}

func span(start, end int) string {
	if start == end {
		return fmt.Sprintf("%d,0", start)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func findEdits(a, b []string) []edit {
	head := 0
	for head < len(a) && head < len(b) && a[head] == b[head] {
		head++
	}
	for len(a) > head && len(b) > head && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	if len(a) > head && len(b) > head {
		if rounds := search(a, b, head); rounds != nil {
			return retrace(rounds, len(a)-len(b))
		}
	}
	return []edit{{head, len(a), head, len(b)}}
}

// search is Myers's algorithm. rounds[d][i] is the furthest line of a that can be reached with d edits, of which i
// are deletions: that is, on the diagonal 2i-d. It returns nil if a bound is reached.
func search(a, b []string, head int) (rounds [][]int) {
	for d, effort := 0, 0; d <= maxEdits && effort < maxEffort; d++ {
		round := make([]int, d+1)
		rounds = append(rounds, round)
		for i := range round {
			x := head
			if d > 0 {
				x, _ = arrive(rounds[d-1], i)
			}
			y := x - (2*i - d)
			for ; x < len(a) && y < len(b) && a[x] == b[y]; x, y = x+1, y+1 {
				effort += 1 + len(a[x])/64
			}
			round[i] = x
			if x == len(a) && y == len(b) {
				return rounds
			}
		}
	}
	return nil
}

// arrive picks the better way to entry i of the round after before.
func arrive(before []int, i int) (x int, deletes bool) {
	if i == 0 || i < len(before) && before[i-1] < before[i] {
		return before[i], false
	}
	return before[i-1] + 1, true
}

// retrace follows the rounds back from the end, and joins the edits that touch.
func retrace(rounds [][]int, diagonal int) (edits []edit) {
	last := len(rounds) - 1
	for d, i := last, (diagonal+last)/2; d > 0; d-- {
		x, deletes := arrive(rounds[d-1], i)
		y := x - (2*i - d)
		e := edit{x, x, y - 1, y}
		if deletes {
			e = edit{x - 1, x, y, y}
			i--
		}
		if n := len(edits) - 1; n >= 0 && edits[n].a == e.aEnd && edits[n].b == e.bEnd {
			edits[n].a, edits[n].b = e.a, e.b
		} else {
			edits = append(edits, e)
		}
	}
	slices.Reverse(edits)
	return edits
}
