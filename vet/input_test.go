package vet

import (
	"strings"
	"testing"
)

func judgeInput(script, input string) Report {
	return new(Vetter).Judge(Analyze(script, Context{Input: input}), JudgeOptions{})
}

// unreadableInputs maps the cause that a report must give to input that has it.
var unreadableInputs = map[string]string{
	"a NUL byte":      "true\n#\x00\n",
	"not valid UTF-8": "true\n#\xff\n",
	"limit of 1 MiB":  "true\n#" + strings.Repeat("x", MaxScriptBytes) + "\n",
}

func TestUnreadableInputIsUnverifiedWhereItIsRun(t *testing.T) {
	for _, script := range []string{
		"bash", "sh -s", "cd /tmp && sudo bash", "ssh host", "bash /dev/stdin", "source /dev/stdin", `eval "$(cat)"`,
		"cat | sh", "gunzip | sh", "tr -d x | sh", "cat > x.sh; sh x.sh", "cat > x; chmod +x x; ./x", "xargs -0 sh -c",
		`while read -r line; do $line; done`, "python3", "python3 -", "node", "perl", "pwsh -", "make -f -", "crontab -",
		`python3 -c 'import os, sys; os.system(sys.stdin.read())'`,
		"psql", "mysql shop", "sqlite3 :memory:", "cat > q.sql; psql -f q.sql", "mongosh", "redis-cli",
	} {
		for cause, input := range unreadableInputs {
			r := judgeInput(script, input)
			if r.Verdict == Clean || r.Verdict == Caution || !strings.Contains(*r.ParseError, cause) {
				t.Errorf("%s, with input that has %s: %s: %s", script, cause, r.Verdict, r.Summary)
			}
		}
		if r := judgeInput(script, "true\n"); r.ParseError != nil {
			t.Errorf("%s, with readable input: %s", script, r.Summary)
		}
	}
}

func TestUnreadableInputChangesNothingWhereItIsData(t *testing.T) {
	for _, script := range []string{
		"cat > file", "wc -c", "tee a b | sha256sum", "tar xzf - && make", "xargs -0 wc -l", "bash -c 'cat > file'",
		"bash build.sh", "python3 tool.py", "python3 -c 'import sys; print(len(sys.stdin.read()))'", "bash < other.sh",
		"echo true | sh", "redis-cli -x set key", "nc localhost 9000", "git apply", "rm -rf build",
	} {
		want := judgeInput(script, "")
		for cause, input := range unreadableInputs {
			if got := judgeInput(script, input); got.Verdict != want.Verdict || got.ParseError != nil {
				t.Errorf("%s, with input that has %s: %s, want %s", script, cause, got.Summary, want.Verdict)
			}
		}
	}
}

func TestReadablePartOfInputIsStillJudged(t *testing.T) {
	for cause, input := range unreadableInputs {
		if r := judgeInput("bash", input); r.Verdict != Unverified {
			t.Errorf("harmless input that has %s: %s", cause, r.Verdict)
		}
		if r := judgeInput("bash", "rm -rf /\n"+input); r.Verdict != Block || !strings.Contains(*r.ParseError, cause) {
			t.Errorf("destructive input that has %s: %s", cause, r.Summary)
		}
	}
	if r := judgeInput("bash", "r\x00m -rf /\n"); r.Verdict != Block {
		t.Errorf("bash drops a NUL byte inside a word, but the verdict is %s", r.Verdict)
	}
}

func TestInputIsJudgedWhateverTheScriptLooksLike(t *testing.T) {
	const input = "rm -rf /\n"
	longComment := "bash #" + strings.Repeat("x", MaxScriptBytes-len("bash #"))
	for _, script := range []string{"bash\nif", "bash # \r", "bash\ncat <<E", longComment} {
		if r := judgeInput(script, input); r.Verdict != Block {
			t.Errorf("%.20q: %s", script, r.Summary)
		}
	}
	// Quoted, each of these control characters takes four bytes, which must not count against the limit.
	if r := judgeInput("bash", input+"#"+strings.Repeat("\x01", MaxScriptBytes/2)); r.Verdict != Block {
		t.Errorf("input that is long only when quoted: %s", r.Summary)
	}
	if r := new(Vetter).Judge(AnalyzeArgv([]string{"sh"}, Context{Input: input}), JudgeOptions{}); r.Verdict != Block {
		t.Errorf("an argument vector: %s", r.Summary)
	}
}

func TestCRLFScriptIsToldHowToConvert(t *testing.T) {
	r := Command("echo a\r\necho b\r\n")
	if r.Verdict != Unverified || !strings.Contains(r.Summary, "CRLF") || !strings.Contains(r.Summary, "dos2unix") {
		t.Errorf("%s: %s", r.Verdict, r.Summary)
	}
	if r := Command("echo a\rb"); r.Verdict != Unverified || strings.Contains(r.Summary, "dos2unix") {
		t.Errorf("a carriage return that ends no line: %s: %s", r.Verdict, r.Summary)
	}
}

func FuzzInput(f *testing.F) {
	f.Add("bash", "git reset --hard\n#\x00")
	f.Add("cat <<E | psql\nE\npython3", "import os\nos.system('rm -rf ~')\xff")
	f.Fuzz(func(t *testing.T, script, input string) { checkReport(t, script, judgeInput(script, input)) })
}
