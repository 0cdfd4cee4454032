package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A timing is a contender that a row has measured.
type timing struct {
	row string
	*contender
}

// A report gathers the results, and prints them as the tables of docs/performance.md.
type report struct {
	// row is the one being measured.
	row     string
	timings []timing
	// ratios and figures are lines of tables.
	ratios, figures []string
	notes           []string
}

func (r *report) note(format string, args ...any) {
	note := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	if !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
}

func (r *report) addTimings(contenders []*contender) {
	for _, c := range contenders {
		if c.failure != nil {
			r.note("**%s is not counted**: %v.", c.name, c.failure)
			continue
		}
		r.timings = append(r.timings, timing{r.row, c})
	}
}

// byPace returns two cells of a table: for the samples that were taken back to back, and for those after a pause.
func (c *contender) byPace(cell func(pace) string) (backToBackCell, pausedCell string) {
	for p := range c.samples {
		if p == backToBack {
			backToBackCell = cell(p)
		} else {
			pausedCell = cell(p)
		}
	}
	return backToBackCell, pausedCell
}

// compare reports the ratio of two contenders' median times at each pace.
func (r *report) compare(ours, other *contender) {
	first, second := ours.byPace(func(p pace) string {
		if other.failure != nil {
			return "not measured"
		}
		return fmt.Sprintf("%.2f", float64(ours.samples[p].median())/float64(other.samples[p].median()))
	})
	r.ratios = append(r.ratios, tableLine("`"+r.row+"`", ours.name, other.name, first, second))
}

// figure reports something other than a time.
func (r *report) figure(what, format string, args ...any) {
	r.figures = append(r.figures, tableLine("`"+r.row+"`", what, fmt.Sprintf(format, args...)))
}

// size reports an amount of memory.
func (r *report) size(what string, bytes int64) { r.figure(what, "%.1f MB", float64(bytes)/1e6) }

func (t timing) line() string {
	first, second := t.byPace(func(p pace) string {
		s := t.samples[p]
		return fmt.Sprintf("%s / %s (%d)", millis(s.median()), millis(s.quantile(0.99)), len(s))
	})
	name := t.name
	if t.ours {
		name = "**" + name + "**"
	}
	return tableLine("`"+t.row+"`", name, first, second)
}

func (r *report) markdown() string {
	var times []string
	for _, t := range r.timings {
		times = append(times, t.line())
	}
	const paces = " Back to back | After a pause |\n"
	return table("| Row | Work | Compared with |"+paces+"|---|---|---|--:|--:|", r.ratios) +
		table("| Row | Milliseconds: median / p99 (samples) |"+paces+"|---|---|--:|--:|", times) +
		table("| Row | Count or size | Figure |\n|---|---|--:|", r.figures) +
		"- " + strings.Join(r.notes, "\n- ") + "\n"
}

// table is empty if it has no lines.
func table(header string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return header + "\n" + strings.Join(lines, "") + "\n"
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
