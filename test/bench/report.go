package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A timing is the samples of one contender at one pace.
type timing struct {
	row, name string
	ours      bool
	pace      pace
	samples   samples
}

// A report gathers the results.
type report struct {
	// row is the one being measured.
	row     string
	timings []timing
	figures []string
	notes   []string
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

// compare reports the ratio of two contenders' median times at each pace.
func (r *report) compare(ours, other *contender) {
	what := ours.name + " / " + other.name
	if other.failure != nil {
		r.figures = append(r.figures, tableLine(r.row, what, "", "not measured"))
		return
	}
	for _, p := range slices.Sorted(maps.Keys(ours.samples)) {
		ratio := float64(ours.samples[p].median()) / float64(other.samples[p].median())
		r.figures = append(r.figures, tableLine(r.row, what, p.String(), fmt.Sprintf("%.2f", ratio)))
	}
}

// size reports an amount of memory.
func (r *report) size(what string, bytes int64) {
	r.figures = append(r.figures, tableLine(r.row, what, "", fmt.Sprintf("%.1f MB", float64(bytes)/1e6)))
}

func (r *report) markdown() string {
	var out strings.Builder
	out.WriteString("| Row | Ratio of median times, or size | Pace | Figure |\n|---|---|---|--:|\n")
	out.WriteString(strings.Join(r.figures, ""))
	if len(r.timings) > 0 {
		out.WriteString("\n| Row | Work | Pace | Median, ms | p99, ms | Samples |\n|---|---|---|--:|--:|--:|\n")
		for _, t := range r.timings {
			out.WriteString(tableLine(t.row, t.name, t.pace.String(), millis(t.samples.median()),
				millis(t.samples.quantile(0.99)), strconv.Itoa(len(t.samples))))
		}
		out.WriteString("\nOf fewer than 100 samples, the p99 is the slowest.\n")
	}
	return out.String() + "\n- " + strings.Join(r.notes, "\n- ") + "\n"
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func inMillis(d time.Duration) float64 { return d.Seconds() * 1000 }

// millis formats a duration in milliseconds, with about three significant digits.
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
