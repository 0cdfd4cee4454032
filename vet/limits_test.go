package vet

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// allocated returns the bytes that vetting a script allocates, which stand in for its cost.
func allocated(script string) (Report, uint64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	report := Command(script)
	runtime.ReadMemStats(&after)
	return report, after.TotalAlloc - before.TotalAlloc
}

func doublingFunctions(levels int) string {
	script := "f0() { ls; }\n"
	for i := range levels {
		script += fmt.Sprintf("f%d() { f%d; f%d; }\n", i+1, i, i)
	}
	return script + fmt.Sprintf("f%d", levels)
}

func TestBlowUpsEndAsUnverified(t *testing.T) {
	const maxAllocated = 128 << 20
	repeat := strings.Repeat
	for _, row := range []struct{ name, script, cause string }{
		{"too long", repeat("a", MaxScriptBytes+1), "1 MiB"},
		{"NUL", "ls\x00", "NUL"},
		{"long sequence", "echo {1..999999999}", "brace"},
		{"sequence past 64 bits", "echo {1..9223372036854775807}", "brace"},
		{"brace product", "echo " + repeat("{a,b}", 40), "limit"},
		{"nested braces", "echo " + repeat("{a,", 5000) + repeat("}", 5000), "brace"},
		{"many sequences", repeat("echo {1..16000};", 1000), "limit"},
		{"doubling variable", "a=xx;" + repeat("a=$a$a;", 60), "limit"},
		{"doubling array", "a=(x);" + repeat(`a=("${a[@]}" "${a[@]}");`, 60), "limit"},
		{"squaring replacement", "a=xxxx;" + repeat("a=${a//x/$a};", 10), "limit"},
		{"doubling file", "echo x > f;" + repeat("cat f f >> f;", 60), "limit"},
		{"doubling functions", doublingFunctions(30), "limit"},
		{"nested loops", repeat("for i in a b c d; do ", 20) + "ls" + repeat("; done", 20), "limit"},
		{"nested wrappers", repeat("sudo ", 40) + "ls", "32 levels"},
		{"nested eval", repeat("eval ", 40) + "ls", "32 levels"},
		{"eval of itself", `a='eval "$a"; eval "$a"'; eval "$a"`, "limit"},
		{"nested substitutions", repeat("echo $(", 2000) + repeat(")", 2000), "nested"},
		{"nested defaults", "echo " + repeat("${a:-", 2000) + repeat("}", 2000), "limit"},
		{"nested parentheses", repeat("( ", 100_000), "syntax error"},
		{"doubling string in Python", `python3 -c 'a="xx"` + repeat(";a=a+a", 60) + "'", "limit"},
	} {
		t.Run(row.name, func(t *testing.T) {
			report, bytes := allocated(row.script)
			if report.Verdict != Unverified || !strings.Contains(report.Summary, row.cause) {
				t.Errorf("got %s, want unverified naming %q: %.200s", report.Verdict, row.cause, report.Summary)
			}
			if bytes > maxAllocated {
				t.Errorf("allocated %d MiB", bytes>>20)
			}
		})
	}
}

func TestWithinTheLimits(t *testing.T) {
	for _, script := range []string{
		strings.Repeat("sudo ", 32) + "ls",
		"for i in {1..10000}; do echo $i; done",
		strings.Repeat("ls && ", 2000) + "ls",
		// Each pass adds the same line, and the file must not grow with them.
		"for i in {a..z}{a..z}{a..c}; do echo " + strings.Repeat("x", 100) + " >> list; wc -l list; done",
		"echo " + strings.Repeat("a", MaxScriptBytes-len("echo ")),
	} {
		if r := Command(script); r.Verdict != Clean {
			t.Errorf("%.40s...: %s", script, r.Summary)
		}
	}
}

// Trying every value of four variables in four nested functions is past the budget.
func TestACoarseWalkReadsWhatAnExactOneCannot(t *testing.T) {
	var script strings.Builder
	for i := range 4 {
		fmt.Fprintf(&script, "case $x in 1) v%[1]d=a;; 2) v%[1]d=b;; 3) v%[1]d=c;; 4) v%[1]d=d;; *) v%[1]d=e;; esac\n",
			i)
	}
	script.WriteString("f0() { ls; }\n")
	for i := range 4 {
		fmt.Fprintf(&script, "f%d() {%s }\n", i+1, strings.Repeat(fmt.Sprintf(" f%[1]d $v%[1]d;", i), 4))
	}
	if r := Command(script.String() + "f4"); r.Verdict != Caution || r.ParseError != nil {
		t.Errorf("want caution for the values that were not tried, got: %s", r.Summary)
	}
	if r := Command(script.String() + "f4; d=build; test -f a && d=/etc; rm -rf $d"); r.Verdict != Block {
		t.Errorf("a later command's second value is missed: %s", r.Summary)
	}
}

// shape is a script that grows by repeating its middle.
type shape struct{ name, head, unit, tail string }

func (s shape) ofSize(size int) string {
	return s.head + strings.Repeat(s.unit, (size-len(s.head+s.tail))/len(s.unit)) + s.tail
}

var shapes = []shape{
	{name: "commands", unit: "grep -n needle src/main.go | head -5\n"},
	{name: "findings", unit: "git reset --hard\n"},
	{name: "operands", head: "rm -r", unit: " src/old"},
	{name: "branches", unit: "if test -f a; then x=1; else x=2; fi\n"},
	{name: "appends", unit: "echo line >> notes.txt\n"},
	{name: "shells", unit: "bash -c 'ls -l'\n"},
	{name: "shell-heredoc", head: "bash <<'E'\n", unit: "ls -l\n", tail: "E\n"},
	{name: "python", head: "python3 <<'E'\n", unit: "print(len('abc'))\n", tail: "E\n"},
	{name: "makefile", head: "make -f - <<'E'\nall: a\n", unit: "a: a\n\tls\n", tail: "E\n"},
	{name: "sql", head: "psql <<'E'\n", unit: "SELECT a FROM b;\n", tail: "E\n"},
	{name: "drops", head: "psql <<'E'\n", unit: "DROP DATABASE a;\n", tail: "E\n"},
	{name: "urls", head: "curl -X DELETE", unit: " example.org/a"},
	{name: "containers", head: "docker rm", unit: " orders-db"},
	{name: "broken", head: "fi\n", unit: "ls )\n"},
}

func TestMemoryGrowsLinearly(t *testing.T) {
	const small, factor = 16 << 10, 8
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			first, base := allocated(s.ofSize(small))
			second, grown := allocated(s.ofSize(small * factor))
			if first.Verdict != second.Verdict || strings.Contains(second.Summary, "limit") {
				t.Errorf("the verdict went from %s to %s: %s", first.Verdict, second.Verdict, second.Summary)
			}
			if grown > 2*factor*base {
				t.Errorf("%d times the input took %d times the memory", factor, grown/base)
			}
		})
	}
}
