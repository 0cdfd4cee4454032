package gitrepo

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "EMAIL=a@example.com", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestIndexInEveryFormat(t *testing.T) {
	for name, format := range map[string][2]string{
		"version 2": {"", ":"},
		"version 3": {"", "touch later; git add -N later"},
		"version 4": {"", "git update-index --index-version 4"},
		"split":     {"", "git update-index --split-index; touch later; git add later"},
		"sha256":    {"--object-format=sha256", ":"},
	} {
		dir := t.TempDir()
		long := strings.Repeat("d", 200)
		shell(t, dir, "git init -q "+format[0]+"; mkdir -p a/.aws "+long+"; echo x | tee .env a/.aws/config "+long+"/f z; git add -A; touch a/.env; "+format[1])
		x := ReadIndex(dir + "/.git")
		got := []bool{x.Has(".env"), x.Has("z"), x.HasBeneath("a/.aws"), x.Holds("z", []byte("x\n")), x.Has("a/.env"), x.Has("a"), x.HasBeneath("a/.a"), x.Holds("z", nil)}
		if !slices.Equal(got, []bool{true, true, true, true, false, false, false, false}) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

var configs = []string{
	"[core]\n\tbare = false\n[remote \"a \\\"b\\\\\"]\n url = \"x ; y\" z  # c\n",
	"\ufeff[Core] FileMode\r\n; c \\\n[a.B]\nk = one \\\n two\\n\\t\"\"\n",
	"[a]k=\n[b \"]\"]k=v;\"\n[core]\nx = \"\\\n[alias]\"",
	"[a]\nk = v # \\\nfsmonitor = evil\n",
}

func TestConfigIsReadAsGitReadsIt(t *testing.T) {
	dir := t.TempDir()
	for _, text := range configs {
		config, ok := ParseConfig(text)
		var got string
		for _, e := range config {
			got += strings.Join(slices.DeleteFunc([]string{e.Section, e.Subsection, e.Key}, func(s string) bool { return s == "" }), ".") + "\n" + e.Value + "\x00"
		}
		for _, form := range []string{text, config.String()} {
			if err := os.WriteFile(dir+"/c", []byte(form), 0o600); err != nil {
				t.Fatal(err)
			}
			// A key with no value is true.
			want := strings.ReplaceAll(shell(t, dir, "git config -f c -lz"), "filemode\x00", "filemode\ntrue\x00")
			if !ok || got != want {
				t.Errorf("%q: got %q (%v), and git %q", form, got, ok, want)
			}
		}
	}
}

func TestHarmless(t *testing.T) {
	for text, want := range map[string]bool{
		"[user]name=a": true, "[remote \"o\"]url=git@example.com:a": true, "[remote \"o\"]url=ext::sh": false, "[remote \"o\"]uploadpack=x": false,
		"[core]fsmonitor=x": false, "[include]path=x": false, "[alias]st=status": false, "[submodule \"a\"]update=!x": false, "[merge \"a\"]driver=x": false,
		"[submodule \"a\"]update=none": true, "[core]hooksPath=/dev/null": true, "[core]hooksPath=x": false, "[branch \"a\"]vscode-merge-base=o/a": true,
	} {
		if config, _ := ParseConfig(text); config[0].Harmless() != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestElsewhereNeedsAPointerBack(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	shell(t, dir, `git init -q main; git init -q lib; git -C lib commit -qm a --allow-empty; cd main; git commit -qm a --allow-empty
		git worktree add -q ../linked; git -c protocol.file.allow=always submodule -q add ../lib sub; cd ..
		mkdir copied direct own; cp linked/.git copied; echo "gitdir: $PWD/main/.git" > direct/.git
		mkdir -p own/worktrees/x own/objects; echo "$PWD/own/.git" > own/worktrees/x/gitdir; echo "$PWD/main/.git" > own/worktrees/x/commondir
		echo "gitdir: $PWD/own/worktrees/x" > own/.git`)
	for tree, want := range map[string]string{"linked": "/main/.git", "main/sub": "/main/.git/modules/sub", "main": "", "copied": "", "direct": "", "own": ""} {
		if got, ok := Elsewhere(dir + "/" + tree); ok != (want != "") || ok && got != dir+want {
			t.Errorf("%s: %s, %v", tree, got, ok)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for _, text := range configs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, _ := ParseConfig(text)
		if again, ok := ParseConfig(config.String()); !ok || !slices.Equal(again, config) {
			t.Errorf("%q became %q", config, again)
		}
	})
}

func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	for _, version := range []string{"2", "4"} {
		shell(f, dir, "git init -q; touch a ab b; git add -A; git update-index --index-version "+version)
		data, _ := os.ReadFile(dir + "/.git/index")
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, rest := parseIndex(data, 20); len(entries)*62+len(rest) > len(data) {
			t.Errorf("%d entries and %d bytes more out of %d", len(entries), len(rest), len(data))
		}
	})
}
