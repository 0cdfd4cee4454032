package hint

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

func TestPhraseMustBeginAWord(t *testing.T) {
	for text, want := range map[string]bool{
		"eperm": true, "[eperm]": true, "err_eperm": true, "错误为eperm": true, "filepermissions: eperm": true,
		"filepermissions": false, "xepermeperm": false, "": false,
	} {
		if hasPhrase(text, "eacces", "eperm") != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestEveryPhrasePassesTheShortcut(t *testing.T) {
	for _, phrase := range append(slices.Concat(phrases[:]...), busyPhrases...) {
		if !mayHaveErrors(phrase) || !mayHaveErrors("a: "+strings.ToUpper(phrase)) {
			t.Errorf("%q is missed", phrase)
		}
	}
	if mayHaveErrors("filepermissions: permission granted") {
		t.Error("ordinary text counts as an error")
	}
}

func FuzzExplain(f *testing.F) {
	for _, stderr := range []string{
		"touch: cannot touch '../data/a b': Read-only file system",
		"error: could not read `/a/b`\n\nCaused by:\n  No such file or directory (os error 2)",
		"bash: line 1: tool: command not found\nbash: ./loop: cannot execute: required file not found",
		"mv: cannot move 'api' to ‘x’: Device or resource busy",
		"    os.chmod('.', 0o2775)\nPermissionError: [Errno 1] Operation not permitted: '.'",
		"\x1b[1mcat\x1b[0m: api/.env: Permission\x1b[0m denied\r\n\xff",
		"fatal: not a git repository (or any of the parent directories): .git",
		"cp: error writing '/tmp/x': No space left on device",
		strings.Repeat("'../' a: Permission denied EROFS ENOENT ", 100),
		strings.Repeat("cat: ../../../..: EBUSY EINVAL chown\n", 100),
	} {
		f.Add(stderr)
	}
	fix := newFixture(f)
	fix.write("outside/sdk/bin/tool", "", 0o755)
	fix.symlink("ws/loop", "loop/loop")
	fix.restrict(pathguard.Masked, "api/.env")
	fix.restrict(pathguard.Protected, "my tools/.envrc")
	base := fix.describe("cd api && ./script ../../outside/sdk")

	f.Fuzz(func(t *testing.T, stderr string) {
		facts := base
		facts.Stderr = stderr
		d := newDiagnosis(facts)
		d.scanOutput()
		if len(d.errorLines) > len(phrases)*maxErrorLines || len(d.restrictionHints) > MaxPathHints {
			t.Fatalf("%d error lines and %d hints about paths", len(d.errorLines), len(d.restrictionHints))
		}
		for _, line := range d.errorLines {
			paths := d.pathsIn(line)
			isBad := func(path string) bool { return !filepath.IsAbs(path) || filepath.Clean(path) != path }
			if len(line.text) > maxLineBytes || len(paths) > 2*maxNames*maxDirs || slices.ContainsFunc(paths, isBad) {
				t.Fatalf("%q gave the paths %q", line.text, paths)
			}
		}

		_, hints := Explain(facts)
		for _, h := range hints {
			if !textMentionsFields(h) {
				t.Fatalf("%+v", h)
			}
		}
		// A color code switches off mayHaveErrors, which must be only a shortcut. That function does not know the two
		// characters outside ASCII whose lower case is an ASCII letter.
		if strings.ContainsAny(stderr, "\u0130\u212a") {
			return
		}
		facts.Stderr += "\n\x1b[0m"
		if _, byLine := Explain(facts); !slices.Equal(hints, byLine) {
			t.Fatalf("%+v, but line by line %+v", hints, byLine)
		}
	})
}
