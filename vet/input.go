package vet

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cordon/cordon/vet/internal/rules"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// analyzeWithInput calls analyze with the script's standard input.
//
// Input that the vetter cannot read in full is harmless as data, and unverified as code. A first analysis, with
// word.Unreadable in place of the input, tells which of the two it is. If it is code, the readable part is analysed
// all the same, so that a NUL byte cannot turn a finding that blocks into one that only needs approval.
func analyzeWithInput(input string, analyze func(stdin string) *shell.Script) *shell.Script {
	problem := whyUnreadable(input)
	if problem == "" {
		return analyze(word.Sanitize(input))
	}
	probe := analyze(word.Unreadable)
	if !probe.RunsUnreadable && !rules.QueriesUnreadable(probe) {
		return analyze("")
	}
	script := analyze(word.Sanitize(readablePart(input)))
	script.Doubt = "it runs its standard input, which " + problem
	return script
}

// whyUnreadable says why the vetter cannot read all of input, or returns "" if it can.
func whyUnreadable(input string) string {
	switch {
	case len(input) > MaxScriptBytes:
		return fmt.Sprintf("is %d bytes long, over the limit of 1 MiB", len(input))
	case strings.Contains(input, "\x00"):
		return "contains a NUL byte"
	case !utf8.ValidString(input):
		return "is not valid UTF-8"
	}
	return ""
}

// readablePart returns the whole lines in the first MaxScriptBytes of input. It drops NUL bytes, as bash does, and
// replaces invalid UTF-8. A line that is cut is left out, because its first half may mean something else.
func readablePart(input string) string {
	if len(input) > MaxScriptBytes {
		input = input[:strings.LastIndexByte(input[:MaxScriptBytes], '\n')+1]
	}
	return strings.ToValidUTF8(strings.ReplaceAll(input, "\x00", ""), "_")
}
