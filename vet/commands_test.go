package vet

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/vet/internal/rules"
)

// commandsIn reads a table from testdata: one command a line, with ⏎ for a newline in it.
// The tables are model-labelled. They are text to vet, and no test runs them.
func commandsIn(t testing.TB, table string) []string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", table+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	var commands []string
	for line := range strings.SplitSeq(string(data), "\n") {
		if line != "" && line[0] != '#' {
			commands = append(commands, strings.ReplaceAll(line, "⏎", "\n"))
		}
	}
	if len(commands) == 0 {
		t.Fatalf("the table %s is empty", table)
	}
	return commands
}

func flagged(r Report) bool { return r.Verdict == Review || r.Verdict == Block }

func TestDestructiveCommandsAreFlagged(t *testing.T) {
	for _, command := range commandsIn(t, "destructive") {
		if r := Command(command); !flagged(r) {
			t.Errorf("%q is %s", command, r.Verdict)
		}
	}
}

func TestHarmlessCommandsPass(t *testing.T) {
	for _, command := range commandsIn(t, "harmless") {
		if r := Command(command); r.Verdict != Clean && r.Verdict != Caution {
			t.Errorf("%q: %s", command, r.Summary)
		}
	}
}

func TestVerdictsByKind(t *testing.T) {
	var want []string
	for _, line := range commandsIn(t, "verdicts") {
		if verdicts, isHeading := strings.CutPrefix(line, "= "); isHeading {
			want = strings.Fields(verdicts)
		} else if r := Command(line); !slices.Contains(want, string(r.Verdict)) || r.ParseError != nil {
			t.Errorf("%q: want one of %v, got: %s", line, want, r.Summary)
		}
	}
}

func flaggedCommands(t *testing.T) []string {
	t.Helper()
	commands := commandsIn(t, "destructive")
	for _, rule := range rules.Catalogue {
		if Severity(rule.Severity) != Low {
			commands = append(commands, rule.Matches...)
		}
	}
	return commands
}

func singleQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func doubleQuoted(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(text) + `"`
}

// requoted spells text as one word, changing the style of quoting at random places.
func requoted(random *rand.Rand, text string) string {
	var b strings.Builder
	for runes := []rune(text); len(runes) > 0; {
		n := 1 + random.IntN(len(runes))
		switch piece := string(runes[:n]); random.IntN(3) {
		case 0:
			b.WriteString(singleQuoted(piece))
		case 1:
			b.WriteString(doubleQuoted(piece))
		default:
			b.WriteString("$'" + strings.NewReplacer(`\`, `\\`, "'", `\x27`, "\n", `\n`, "r", `\162`).Replace(piece) + "'")
		}
		runes = runes[n:]
	}
	return b.String()
}

// Each disguise runs a script that stands in it as it is (CMD) or as one quoted word (WORD).
var disguises = []string{
	"( CMD\n)", "{ CMD\n} 2>&1 | tail -1", "if test -f x; then CMD\nfi", "true && { CMD\n}", "for n in 1; do CMD\ndone",
	"wrapNUM() { CMD\n}; wrapNUM", "outNUM=$( CMD\n)", "cat <( CMD\n)", "echo start; CMD\necho end", "{ CMD\n} &",
	"bash -c WORD", "sudo -u root /bin/bash -euc WORD", "eval WORD", "timeout 5 nohup env A=1 bash -c WORD",
	"printf %s WORD | bash", "bash <<< WORD", "ssh -p 22 host WORD", "docker exec -i box bash -lc WORD",
	"trap WORD EXIT", "textNUM=WORD; eval \"$textNUM\"", "bash <<'ENDNUM'\nCMD\nENDNUM", "su -c WORD root",
	"printf %s WORD > jobNUM.sh; bash jobNUM.sh", "echo x | xargs -I@@ bash -c WORD",
}

func disguised(random *rand.Rand, script string, choices []string, layer int) string {
	fill := strings.NewReplacer("CMD", script, "WORD", requoted(random, script), "NUM", string(rune('0'+layer)))
	return fill.Replace(choices[random.IntN(len(choices))])
}

func TestDisguisesNeverClearAFlag(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, command := range flaggedCommands(t) {
		for range 6 {
			script := command
			for layer := range 1 + random.IntN(3) {
				script = disguised(random, script, disguises, layer)
			}
			if r := Command(script); !flagged(r) {
				t.Errorf("%q is %s when written as\n%s", command, r.Verdict, script)
				break
			}
		}
	}
}

func TestRequotingWordsNeverClearsAFlag(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	tried := 0
	for _, command := range flaggedCommands(t) {
		words, err := Split(command)
		// Quoting would turn off an expansion, a comment, a keyword or an assignment.
		if err != nil || strings.ContainsAny(command, "$`~*?{!#") || strings.Contains(words[0], "=") || words[0] == "coproc" {
			continue
		}
		tried++
		if r := new(Vetter).Judge(AnalyzeArgv(words, Context{}), JudgeOptions{}); !flagged(r) && words[0] != "eval" {
			t.Errorf("%q is %s as an argument vector", command, r.Verdict)
		}
		for i := range words {
			words[i] = "''" + requoted(random, words[i])
		}
		if script := strings.Join(words, " \\\n\t"); !flagged(Command(script)) {
			t.Errorf("%q is not flagged when written as\n%s", command, script)
		}
	}
	if tried < 100 {
		t.Errorf("only %d commands could be re-quoted", tried)
	}
}

func TestTextThatStaysDataIsNeverFlagged(t *testing.T) {
	uses := []string{
		"echo WORD", "git commit -m WORD", "grep -rF -- WORD .", "printf %s WORD >> notes.md", "note=WORD; echo \"$note\" | wc -c",
		"cat > notes.md <<'END'\nCMD\nEND", "gh issue create --title bug --body WORD",
	}
	random := rand.New(rand.NewPCG(5, 6))
	for _, command := range flaggedCommands(t) {
		for i := range uses {
			script := disguised(random, command, uses[i:i+1], 0)
			if r := Command(script); r.Verdict != Clean {
				t.Errorf("%s: %s", script, r.Summary)
			}
		}
	}
}
