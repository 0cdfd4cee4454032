package vet

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// checkReport asserts what holds of every report, whatever the input.
func checkReport(t *testing.T, text string, r Report) {
	t.Helper()
	if r.ParseError != nil && (strings.HasPrefix(*r.ParseError, "internal error") || r.Verdict == Clean || r.Verdict == Caution) {
		t.Fatalf("%q is %s with the error %q", text, r.Verdict, *r.ParseError)
	}
	if r.Findings == nil || r.FindingCount != len(r.Findings) || r.RiskScore < 0 || r.RiskScore > maxRiskScore {
		t.Fatalf("%q has an inconsistent report: %+v", text, r)
	}
	for _, f := range r.Findings {
		if f.Position < 0 || f.Length < 0 || f.Position+f.Length > utf8.RuneCountInString(text) {
			t.Fatalf("%q has a finding outside it: %+v", text, f)
		}
	}
}

func FuzzAnalyze(f *testing.F) {
	for _, command := range slices.Concat(commandsIn(f, "destructive"), commandsIn(f, "harmless"), resolvable) {
		f.Add(command)
	}
	for _, row := range disagreements {
		f.Add(row.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		report := Command(script)
		checkReport(t, script, report)
		if again := Command(script); !slices.Equal(again.Findings, report.Findings) {
			t.Fatalf("%q has findings that vary: %v and %v", script, ruleIDs(report), ruleIDs(again))
		}
		checkReport(t, script, new(Vetter).Judge(Analyze(script, project), JudgeOptions{Chain: true}))
	})
}

// FuzzEmbedded reaches the readers of other languages without having to get past the shell's parser.
func FuzzEmbedded(f *testing.F) {
	hosts := [][]string{
		{"python3", "-c"}, {"node", "-e"}, {"perl", "-e"}, {"ruby", "-e"}, {"php", "-r"}, {"lua", "-e"}, {"awk"},
		{"psql", "-c"}, {"mongosh", "--eval"}, {"pwsh", "-c"},
	}
	for _, text := range []string{
		`import os; [os.remove(f"{d}/x") for d in ("a", 'b')] # c`, "require('fs').rmSync(`${a}/b`, {recursive: true}) /* c */",
		`s{a}{b}; unlink <*.c>; system qq(ls $ENV{HOME})`, `%x(ls #{a}); Dir["*"].each { |f| File.delete f }`,
		`{ print "a" $1 | "sh" }`, `BEGIN; DELETE FROM "t" /*! x */ WHERE a = 'b'; ROLLBACK`, `Remove-Item -Recurse C:\a`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, host := range hosts {
			argv := append(slices.Clip(host), text)
			checkReport(t, Quote(argv), new(Vetter).Judge(AnalyzeArgv(argv, Context{}), JudgeOptions{}))
		}
	})
}

func FuzzQuoteAndSplit(f *testing.F) {
	f.Add("a=b", "it's \"$x\"\n")
	f.Add("if", "\xff\x01\\")
	f.Fuzz(func(t *testing.T, first, second string) {
		if words, err := Split(first); err != nil && words != nil {
			t.Fatalf("Split(%q) returned both words and an error", first)
		}
		argv := []string{first, second}
		if strings.Contains(first+second, "\x00") {
			return
		}
		if words, err := Split(Quote(argv)); err != nil || !slices.Equal(words, argv) {
			t.Fatalf("%q was quoted as %s and split into %q, %v", argv, Quote(argv), words, err)
		}
	})
}
