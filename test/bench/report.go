package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A target bounds a figure from above. The zero one is no target.
type target struct {
	words string
	limit float64
	// strict leaves out the limit itself.
	strict bool
}

func atMost(limit float64) target  { return target{"at most", limit, false} }
func towards(limit float64) target { return target{"towards", limit, false} }
func under(limit float64) target   { return target{"under", limit, true} }

func (t target) describe(unit string) string {
	if t == (target{}) {
		return "none"
	}
	return fmt.Sprintf("%s %g%s", t.words, t.limit, unit)
}

func (t target) judge(figure float64) string {
	switch {
	case t == target{}:
		return ""
	case figure < t.limit || figure == t.limit && !t.strict:
		return "met"
	}
	return "**missed**"
}

// A timing is what one contender took at one pace.
type timing struct {
	row, name string
	ours      bool
	pace      pace
	samples   samples
}

// A report gathers the results.
type report struct {
	// row is the one being measured.
	row      string
	timings  []timing
	verdicts []string
	notes    []string
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
}

func (r *report) addTimings(paces []pace, contenders []*contender) {
	for _, c := range contenders {
		if c.failure != nil {
			r.note("**%s is not counted**: %v.", c.name, c.failure)
			continue
		}
		for _, p := range paces {
			r.timings = append(r.timings, timing{r.row, c.name, c.ours, p, c.samples[p]})
		}
	}
}

// compare judges the ratio of the medians at each pace.
func (r *report) compare(ours, other *contender, t target) {
	what := ours.name + " / " + other.name
	if other.failure != nil {
		r.verdicts = append(r.verdicts, tableLine(r.row, what, "", "", t.describe(""), "not measured"))
		return
	}
	for _, p := range slices.Sorted(maps.Keys(ours.samples)) {
		ratio := float64(ours.samples[p].median()) / float64(other.samples[p].median())
		r.verdicts = append(r.verdicts, tableLine(r.row, what, p.String(), fmt.Sprintf("%.2f", ratio), t.describe(""), t.judge(ratio)))
	}
}

// size takes a target in MB.
func (r *report) size(what string, bytes int64, t target) {
	mb := float64(bytes) / 1e6
	r.verdicts = append(r.verdicts, tableLine(r.row, what, "", fmt.Sprintf("%.1f MB", mb), t.describe(" MB"), t.judge(mb)))
}

func (r *report) markdown() string {
	var out strings.Builder
	out.WriteString("| Row | Ratio of median times, or size | Pace | Figure | Target | Result |\n|---|---|---|--:|---|---|\n")
	out.WriteString(strings.Join(r.verdicts, ""))
	if len(r.timings) > 0 {
		out.WriteString("\n| Row | Work | Pace | Median, ms | p99, ms | Samples |\n|---|---|---|--:|--:|--:|\n")
		for _, t := range r.timings {
			out.WriteString(tableLine(t.row, t.name, t.pace.String(), millis(t.samples.median()), millis(t.samples.quantile(0.99)), strconv.Itoa(len(t.samples))))
		}
		out.WriteString("\nOf fewer than 100 samples, the p99 is the slowest.\n")
	}
	return out.String() + "\n- " + strings.Join(r.notes, "\n- ") + "\n"
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func inMillis(d time.Duration) float64 { return d.Seconds() * 1000 }

// millis keeps three digits or so.
func millis(d time.Duration) string {
	switch ms := inMillis(d); {
	case ms < 10:
		return fmt.Sprintf("%.2f", ms)
	case ms < 100:
		return fmt.Sprintf("%.1f", ms)
	default:
		return fmt.Sprintf("%.0f", ms)
	}
}
