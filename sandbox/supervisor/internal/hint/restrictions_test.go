package hint

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

// restrict creates a file in the workspace, and mounts over it as a sandbox does.
func (f *fixture) restrict(kind pathguard.Kind, name string) {
	mode, path := 0o644, f.path("ws/"+name)
	if kind == pathguard.Masked {
		mode = 0
	}
	f.write("ws/"+name, "", 0o644)
	f.setup += fmt.Sprintf("; chmod %o %[2]s; mount -o bind,ro %[2]s %[2]s", mode, Quote(path))
	f.facts.Restrictions = append(f.facts.Restrictions, pathguard.Restriction{Path: path, Name: path, Kind: kind})
}

func masked(name string) Hint {
	path := "$DIR/ws/" + name
	return Hint{Kind: Masked, Path: path, Flag: "--unmask " + path, Setting: "filesystem.unmasked"}
}

func protected(name string) Hint {
	path := "$DIR/ws/" + name
	return Hint{Kind: Protected, Path: path, Flag: "--unprotect " + path, Setting: "filesystem.unprotected"}
}

func TestRestrictedPaths(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node", "make")
	f := newFixture(t)
	f.restrict(pathguard.Masked, "api/.env")
	f.restrict(pathguard.Masked, "my (old) keys")
	f.restrict(pathguard.Protected, "tools/.envrc")
	f.restrict(pathguard.Setuid, "helper")
	f.setup += "; mount --rbind tools tools"
	f.write("ws/api/Makefile", "include .env\n", 0o644)
	f.write("ws/api/.env.other", "", 0)
	f.write("ws/enter", "cd api && cat .env", 0o755)
	// Root would also be told that it has no capabilities.
	f.facts.Filesystem = fakeHost{euid: 1000}
	spaced := masked("my (old) keys")
	spaced.Flag = "--unmask '" + spaced.Path + "'"
	f.wantFromScripts([]row{
		{"cat api/.env", masked("api/.env")},
		{"cd api; . ./.env", masked("api/.env")},
		{"./enter", masked("api/.env")},
		{"make -C api", masked("api/.env")},
		{"cat api/.env $DIR/ws/api/.env", masked("api/.env")},
		{`python3 -c 'open("api/.env")'`, masked("api/.env")},
		{`node -e 'fs.readFileSync("api/.env")'`, masked("api/.env")},
		{"cat my*", spaced},
		{"echo > tools/.envrc", protected("tools/.envrc")},
		{"rm -f tools/.envrc", protected("tools/.envrc")},
		{"mv tools moved", protected("tools/.envrc")},
		{"echo > helper", protected("helper")},

		{"cat api/.env.other", noHint},
		{"./tools/.envrc", noHint},
		{"ls -a api; false", noHint},
	})

	// Lifting the protection would not help, so the hint is the one for any other file of the workspace.
	f.facts.Writable = false
	f.wantFromScripts([]row{
		{"echo > tools/.envrc", Hint{Kind: ReadOnlyCall, Path: "$DIR/ws/tools/.envrc", Setting: "commands.approve"}},
		{"cat api/.env", masked("api/.env")},
	})
}

func TestPathHintsAreFew(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var want []Hint
	for i := range MaxPathHints + 2 {
		name := fmt.Sprint("secret", i)
		f.restrict(pathguard.Masked, name)
		want = append(want, masked(name))
	}
	f.want(f.run("grep text *"), want[:MaxPathHints]...)
}

func TestFileError(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// The rule matched the symlink .ssh, so that is the name which the flag needs.
	f.facts.Restrictions = []pathguard.Restriction{
		{Path: f.path("ws/keys"), Name: f.path("ws/.ssh"), Kind: pathguard.Masked},
	}
	want := masked(".ssh")
	want.Path = "$DIR/ws/keys"
	for message, want := range map[string]Hint{
		"$DIR/ws/keys/id: permission denied": want,
		"$DIR/ws/.ssh/id: permission denied": want,

		"$DIR/ws/keys2: permission denied":           noHint,
		"$DIR/ws/keys/id: no such file or directory": noHint,
	} {
		f.compare(message, FileError(f.facts, f.expand(message)), want)
	}
}

func TestQuarantinedSaysWhereTheFileIs(t *testing.T) {
	move := pathguard.Move{From: "/ws/a b/.envrc", To: "/ws/a b/.envrc.moved"}
	h := quarantined(move)
	if h.Kind != PathQuarantined || h.Path != move.From || h.Flag != "--unprotect '/ws/a b/.envrc'" ||
		!textMentionsFields(h) || !strings.Contains(h.Text, ".envrc.moved") {
		t.Errorf("%+v", h)
	}
	move.Salvaged = true
	if quarantined(move) == h {
		t.Error("the hint does not say that settings were kept")
	}
	move.Err = errors.New("the disk is full")
	h = quarantined(move)
	if !textMentionsFields(h) || !strings.Contains(h.Text, "the disk is full") ||
		strings.Contains(h.Text, ".moved") || strings.Contains(h.Text, "rename it back") {
		t.Errorf("for a file that is still in place: %s", h.Text)
	}
	h = replaced(pathguard.Move{From: move.From})
	if h.Kind != PathReplaced || !strings.Contains(h.Text, move.From) || strings.Contains(h.Text, "rename it back") {
		t.Errorf("for a file that was replaced: %+v", h)
	}
}

func TestLeftOutOffersTheFlagOnlyForAProtectedPath(t *testing.T) {
	for isProtected, flag := range map[bool]string{true: "--unprotect /ws/file", false: ""} {
		h := LeftOut("/ws/file", "a reason with the word protected", isProtected)
		if h.Kind != ChangeLeftOut || h.Flag != flag || !textMentionsFields(h) ||
			strings.Contains(h.Text, "--unprotect") != isProtected {
			t.Errorf("%+v", h)
		}
	}
}
