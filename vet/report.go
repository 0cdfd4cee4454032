package vet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cordon/cordon/vet/internal/rules"
	"github.com/cordon/cordon/vet/internal/word"
)

// Verdict is the overall judgement of a script.
type Verdict string

// The verdicts.
const (
	Clean      Verdict = "clean"      // no finding above Info
	Caution    Verdict = "caution"    // the worst finding is Low
	Review     Verdict = "review"     // the worst finding is Medium
	Block      Verdict = "block"      // a finding is High or Critical
	Unverified Verdict = "unverified" // not fully read, and nothing above Low in what was
)

// Severity is how much harm a finding stands for.
type Severity string

// The severities, lowest first.
const (
	Info     Severity = "info"
	Low      Severity = "low"
	Medium   Severity = "medium"
	High     Severity = "high"
	Critical Severity = "critical"
)

// Report is the result of vetting one script.
type Report struct {
	Verdict      Verdict   `json:"verdict"`
	RiskScore    int       `json:"risk_score"` // 0 to 100
	FindingCount int       `json:"finding_count"`
	Findings     []Finding `json:"findings"` // worst first, then by position; never nil
	Summary      string    `json:"summary"`
	ParseError   *string   `json:"parse_error"` // why the script was not fully read
}

// Finding is one match of a rule.
type Finding struct {
	RuleID         string   `json:"rule_id"`
	Severity       Severity `json:"severity"`
	PatternKind    string   `json:"pattern_kind"`
	Snippet        string   `json:"snippet"`
	Description    string   `json:"description"`
	Recommendation string   `json:"recommendation"`
	// Position and Length locate the match in the original text, in code points.
	Position int `json:"position"`
	Length   int `json:"-"`
}

const (
	maxRiskScore = 100
	// A snippet is the match with this many code points round it, cut to maxSnippet.
	snippetBefore, snippetAfter, maxSnippet = 5, 30, 200
)

// weight is a severity's share of the risk score, and -1 for what is not a severity.
func (s Severity) weight() int {
	switch s {
	case Info:
		return 0
	case Low:
		return 1
	case Medium:
		return 5
	case High:
		return 15
	case Critical:
		return 40
	}
	return -1
}

// escalated is the severity in chain mode.
func (s Severity) escalated() Severity {
	switch s {
	case Low:
		return Medium
	case Medium:
		return High
	default:
		return s
	}
}

func (s Severity) verdict() Verdict {
	switch s {
	case Critical, High:
		return Block
	case Medium:
		return Review
	case Low:
		return Caution
	default:
		return Clean
	}
}

// match is a rule, with its severity for this call, at a range of bytes.
type match struct {
	rule  Rule
	span  word.Span
	reach rules.Reach
}

// locate turns matches into findings, dropping repeats of a rule and snippet. It returns the reach of each too.
func locate(text string, matches []match) ([]Finding, []Reach) {
	type located struct {
		Finding
		reach Reach
	}
	var all []located
	slices.SortStableFunc(matches, func(a, b match) int { return cmp.Compare(a.span.Start, b.span.Start) })
	type key struct{ id, snippet string }
	seen := map[key]int{}
	offset, position := 0, 0
	for _, m := range matches {
		position += utf8.RuneCountInString(text[offset:m.span.Start])
		offset = m.span.Start
		k := key{m.rule.ID, snippet(text, m.span)}
		if i, isRepeat := seen[k]; isRepeat {
			all[i].reach = all[i].reach.with(m.reach)
			continue
		}
		seen[k] = len(all)
		all = append(all, located{Finding{
			RuleID: m.rule.ID, Severity: m.rule.Severity, PatternKind: m.rule.PatternKind, Snippet: k.snippet,
			Description: m.rule.Description, Recommendation: m.rule.Recommendation,
			Position: position, Length: utf8.RuneCountInString(text[m.span.Start:m.span.End]),
		}, Reach{Scope: scopes[m.reach.Scope], OnlyFiles: true}.with(m.reach)})
	}
	slices.SortStableFunc(all, func(a, b located) int { return b.Severity.weight() - a.Severity.weight() })
	findings, reaches := make([]Finding, len(all)), make([]Reach, len(all))
	for i, l := range all {
		findings[i], reaches[i] = l.Finding, l.reach
	}
	return findings, reaches
}

func snippet(text string, span word.Span) string {
	start := span.Start
	for range snippetBefore {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	end := span.End + len(firstRunes(text[span.End:], snippetAfter))
	return firstRunes(strings.TrimSpace(text[start:end]), maxSnippet)
}

func firstRunes(text string, n int) string {
	for i := range text {
		if n == 0 {
			return text[:i]
		}
		n--
	}
	return text
}

// newReport scores sorted findings. doubt is why the script was not fully read, if so.
func newReport(findings []Finding, doubt string) Report {
	r := Report{Verdict: Clean, FindingCount: len(findings), Findings: findings}
	if len(findings) > 0 {
		r.Verdict = findings[0].Severity.verdict()
	}
	if doubt != "" {
		r.ParseError = &doubt
		if r.Verdict == Clean || r.Verdict == Caution {
			r.Verdict = Unverified
			r.Summary = "The command could not be verified: " + doubt + "."
			return r
		}
	}
	for _, f := range findings {
		r.RiskScore = min(r.RiskScore+f.Severity.weight(), maxRiskScore)
	}
	r.Summary = summarize(r.Verdict, findings)
	return r
}

func summarize(verdict Verdict, findings []Finding) string {
	if verdict == Clean {
		return "No dangerous pattern found. Scripts and programs that the command starts were not read."
	}
	noun := "findings"
	if len(findings) == 1 {
		noun = "finding"
	}
	worst := findings[0]
	return fmt.Sprintf("%s — %d %s. Worst: %s %s: %s", strings.ToUpper(string(verdict)), len(findings), noun,
		strings.ToUpper(string(worst.Severity)), worst.RuleID, worst.Description)
}
