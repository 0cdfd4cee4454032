package display

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/cordon/cordon/vet"
)

const (
	// An excerpt shows this many characters before a finding, and at most this many in all.
	leadIn, excerptWidth     = 30, 110
	bold, red, yellow, green = "1", "1;31", "1;33", "1;32"
)

// A ReportView prints vet reports for people.
type ReportView struct {
	// File is where the script came from, if it did come from one.
	File   string
	Colour bool
}

func (v ReportView) paint(style, text string) string {
	if !v.Colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// Print writes each finding underlined in its line of script, and then the verdict.
func (v ReportView) Print(w io.Writer, script string, report vet.Report) {
	text := []rune(script)
	lineStarts := []int{0}
	for i, r := range text {
		if r == '\n' {
			lineStarts = append(lineStarts, i+1)
		}
	}
	for _, f := range report.Findings {
		style := yellow
		if f.Severity == vet.High || f.Severity == vet.Critical {
			style = red
		}
		at := min(f.Position, len(text))
		number, _ := slices.BinarySearch(lineStarts, at+1)
		column := at - lineStarts[number-1]
		if v.File != "" {
			fmt.Fprintf(w, "%s:%d:%d: ", Line(v.File), number, column+1)
		} else if len(lineStarts) > 1 {
			fmt.Fprintf(w, "line %d: ", number)
		}
		fmt.Fprintf(w, "%s %s: %s\n",
			v.paint(style, string(f.Severity)), v.paint(bold, Line(f.RuleID)), Line(f.Description))

		before, match, after := excerpt(text[lineStarts[number-1]:], column, f.Length)
		fmt.Fprintf(w, "    %s%s%s\n", before, match, after)
		fmt.Fprintf(w, "    %s%s\n", strings.Repeat(" ", width(before)),
			v.paint(style, strings.Repeat("^", max(width(match), 1))))
		fmt.Fprintf(w, "  %s\n\n", Line(f.Recommendation))
	}
	if report.ParseError != nil {
		fmt.Fprintf(w, "not fully read: %s\n", Line(*report.ParseError))
	}

	style := yellow
	switch report.Verdict {
	case vet.Clean:
		style = green
	case vet.Block:
		style = red
	}
	fmt.Fprintf(w, "%s (risk %d of 100, findings: %d)\n",
		v.paint(style, string(report.Verdict)), report.RiskScore, report.FindingCount)
}

// excerpt cuts the line that text starts with around a match, and makes each part safe to show.
func excerpt(text []rune, column, length int) (before, match, after string) {
	show := func(part []rune) string { return Line(strings.ReplaceAll(string(part), "\t", " ")) }
	from := 0
	if column > 2*leadIn {
		from, before = column-leadIn, "..."
	}
	to := min(from+excerptWidth, len(text))
	if i := slices.Index(text[column:to], '\n'); i >= 0 {
		to = column + i
	} else if to < len(text) && text[to] != '\n' {
		after = "..."
	}
	end := min(column+length, to)
	return before + show(text[from:column]), show(text[column:end]), show(text[end:to]) + after
}

// width is the number of columns that a terminal gives text.
func width(text string) (columns int) {
	for _, r := range text {
		isEmoji, isFullWidth := r >= 0x1f300 && r <= 0x1faff, r >= 0xff01 && r <= 0xff60 || r >= 0x3000 && r <= 0x303e
		switch {
		case unicode.Is(unicode.Mn, r):
		case isEmoji || isFullWidth || unicode.In(r, unicode.Han, unicode.Hangul, unicode.Hiragana, unicode.Katakana):
			columns += 2
		default:
			columns++
		}
	}
	return columns
}

// A Catalogue is the list of rules, as the command line and the MCP server give it.
type Catalogue struct {
	Total int        `json:"total_rules"`
	Rules []vet.Rule `json:"rules"`
}
