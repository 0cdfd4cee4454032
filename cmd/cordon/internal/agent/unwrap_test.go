package agent

import (
	"math/rand/v2"
	"os/exec" //nolint:depguard // Bash is the judge of how a word is read.
	"strings"
	"testing"
	"unicode/utf8"
)

func mustLoad(t testing.TB, name string) Preset {
	t.Helper()
	preset, err := LoadPreset(name)
	if err != nil {
		t.Fatal(err)
	}
	return preset
}

// These are steps of Claude Code's preamble, and what follows the command.
const (
	snapshot = "source /home/ada/.claude/shell-snapshots/snapshot-bash-1.sh 2>/dev/null || true && "
	resets   = `\builtin shopt -u extglob failglob 2>/dev/null || true && ` +
		`{ \builtin unalias -- 'which'; \builtin unset -f -- 'which'; } >/dev/null 2>&1 || true && ` +
		`{ 'eval' 'case ":$LD_LIBRARY_PATH:" in *) __cc_lib_rest=;; esac' 2>/dev/null || :; } && `
	saveDir = " && pwd -P >| /tmp/claude-5f74-cwd"
)

// quoted quotes a text as Claude Code does.
func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'"'"'`) + "'" }

func TestUnwrapDropsOnlyClaudesOwnPreamble(t *testing.T) {
	const whole = "the whole script"
	posing := `\builtin true && ` + snapshot + "eval 'ls'" + saveDir
	claude := mustLoad(t, "claude")
	for _, row := range []struct{ name, script, want string }{
		{"today", snapshot + resets + `eval 'echo "it'"'"'s"' < /dev/null`, `echo "it's"`},
		{"here-document", resets + "eval 'cat <<E\nhi\nE'", "cat <<E\nhi\nE"},
		{"no preamble", "eval ls", "ls"},
		{"older", snapshot + `shopt -u extglob 2>/dev/null || true && eval 'ls' \< /dev/null`, "ls"},
		{"double quotes", snapshot + `eval "echo 'a' \$b \"c\" \d" \< /dev/null`, `echo 'a' $b "c" \d`},
		{"carriage return", "eval 'a\r\nb'", "a\r\nb"},
		{"a new step", `{ \builtin umask 022; } 2>/dev/null || :; ` + resets + "eval 'ls'", "ls"},
		{"exports", snapshot + "export A=1 # c\n. ./b || true\n: && " + resets + "eval 'ls'",
			"export A=1 # c\n. ./b || true\nls"},
		{"exports like a step", snapshot + "A=1\n\\builtin export B=2\n: && " + resets + "eval 'ls'",
			"A=1\n\\builtin export B=2\nls"},
		{"exports with a here-document", snapshot + "read A <<E\n1\nE\n: && " + resets + "eval 'ls'",
			"read A <<E\n1\nE\nls"},
		{"an unknown step", "export TMPDIR=/x && " + resets + "eval 'ls'", "export TMPDIR=/x\nls"},
		{"a model that poses as the preamble", resets + "eval " + quoted(posing), posing},
		{"expansion", resets + `eval "$(ls)"`, whole},
		{"unquoted expansion", resets + `eval ls*`, whole},
		{"escapes", resets + `eval $'l\x73'`, whole},
		{"two words", resets + "eval ls -l", whole},
		{"another redirection", resets + "eval 'ls' >file", whole},
		{"a redirection before the word", resets + "eval >file 'ls'", whole},
		{"a later command", resets + "eval 'ls' || rm x", whole},
		{"no eval", resets + "ls", whole},
		{"bad syntax", "( eval 'ls'", whole},
	} {
		want := command{row.want, "eval ", " </dev/null" + saveDir}
		if row.want == whole {
			want.text = row.script
		}
		if got := claude.unwrap(row.script + saveDir); got != want {
			t.Errorf("%s: got %q, want %q", row.name, got, want)
		}
	}
	for _, script := range []string{"ls", "eval ls && pwd -P >| /home/ada/.bashrc", "eval ls && pwd -P >| /tmp/$(x)"} {
		if got := claude.unwrap(script); got != (command{text: script}) {
			t.Errorf("%s was unwrapped to %q", script, got)
		}
	}
	if got := claude.unwrap("\n  \\builtin echo '--- claude-code-snapshot-started ---'\n  x"); got != (command{}) {
		t.Errorf("the snapshot would run as %q", got)
	}
}

func geminiScript(text string) string {
	return "shopt -u promptvars; _bgpids_file=/tmp/g/1\n(\n  trap 'jobs -p > \"$_bgpids_file\"' EXIT\n" + text +
		"\n)\n__code=$?\nexit $__code"
}

func TestScriptOf(t *testing.T) {
	for line, want := range map[string]bool{
		"bash -c x": true, "bash -lc x": true, "bash -c -l x": true, "bash --norc -c -- x": true,
		"sh -c x": false, "bash -ec x": false, "bash -l x": false, "bash -c x y": false, "bash x": false,
	} {
		if script, got := scriptOf(strings.Fields(line)); got != want || got && script != "x" {
			t.Errorf("%s: got %q, %v", line, script, got)
		}
	}
}

// FuzzUnwrap checks that any command comes back whole from its wrapper, and that no script can choose the text that
// runs unchecked around a command.
func FuzzUnwrap(f *testing.F) {
	for _, seed := range []string{
		"ls", "it's", "a\r\nb\\\n", resets + "eval ls" + saveDir, geminiScript("ls"), "a <<E && eval 'x'\nE\n", "eval ''",
	} {
		f.Add(seed)
	}
	claude, gemini := mustLoad(f, "claude"), mustLoad(f, "gemini")
	f.Fuzz(func(t *testing.T, text string) {
		for _, script := range []string{text, text + saveDir, "eval " + text + saveDir, text + " && eval x" + saveDir} {
			if c := claude.unwrap(script); strings.ContainsAny(c.before+c.after, "$`;'\"\n(") {
				t.Errorf("%q runs in %q", script, c)
			}
		}
		if got := gemini.unwrap(geminiScript(text)).text; got != text {
			t.Errorf("got %q from Gemini CLI's wrapper, want %q", got, text)
		}
		// The parser takes nothing else, and the script is then checked whole.
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return
		}
		if got := claude.unwrap(snapshot + resets + "eval " + quoted(text) + saveDir).text; got != text {
			t.Errorf("got %q from Claude Code's wrapper, want %q", got, text)
		}
	})
}

func TestUnwrapReadsAWordAsBashDoes(t *testing.T) {
	claude := mustLoad(t, "claude")
	for _, word := range []string{`a\ b\\`, `"a\!b\\ \` + "`\"", "\"a\\\nb\"", `'a\'\''b'"'"`, "'\r\n'\"\r\n\"", `''é`} {
		want, err := exec.Command("bash", "-c", "printf %s "+word).Output()
		if got := claude.unwrap("eval " + word + saveDir).text; got != string(want) || err != nil {
			t.Errorf("%s: got %q, and bash %q (%v)", word, got, want, err)
		}
	}
}

// The preamble is cut at the parser's offsets, which odd bytes and here-documents could throw off.
func TestUnwrapKeepsTheCommandAfterAnyPreamble(t *testing.T) {
	pieces := []string{
		" && ", " || ", "; ", "\n", "\r\n", "\\\n", "\\\r\n", "\x00", " ", "&", "! ", "eval ", "'a'", `"b"`, "'", `"`, `\`,
		":", "é", "a", "<<E", "\nE\n", "# c", "{ a; }", "`a`", "$(a)", ">f ", `\builtin a`, "A=1 ", " | ",
	}
	random, isOwn := rand.New(rand.NewPCG(1, 2)), mustLoad(t, "claude").Wrappers[0].Preamble
	for range 5000 {
		var script string
		for range random.IntN(9) {
			script += pieces[random.IntN(len(pieces))]
		}
		dropPreamble("eval "+script, isOwn)
		text, fits := dropPreamble(script+" && eval 'the command'", isOwn)
		if fits && text != "the command" && !strings.HasSuffix(text, "\nthe command") {
			t.Errorf("after %q, got %q", script, text)
		}
	}
}
