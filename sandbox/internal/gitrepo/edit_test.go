package gitrepo

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func TestEditConfigWritesWhatGitWrites(t *testing.T) {
	const text = "# top\n[core]\n\tbare = false ; why\n\teditor = a \\\n  b\n[remote \"o\"]\n\turl = u\n[core]\n" +
		"\tabbrev = 8\n"
	for command, edit := range map[string]Entry{
		"core.eol lf":          {"core", "", "eol", "lf"},
		"core.editor vi":       {"core", "", "editor", "vi"},
		"branch.a/B.merge '#'": {"branch", "a/B", "merge", "#"},
		"--unset remote.o.url": {"remote", "o", "url", ""},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/c", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		values := Values{edit.key(): strings.Fields(edit.Value)}
		got, want := EditConfig(text, []Key{edit.key()}, values), shell(t, dir, "git config -f c "+command+"; cat c")
		if got != want {
			t.Errorf("%s: got\n%s\nand git\n%s", command, got, want)
		}
	}
}

func FuzzEditConfig(f *testing.F) {
	f.Add("[a]\nb = 1\n[c \"d\"] e = 2 # f\n", "[c \"d\"]\ne = \"x\\n[core]\\nfsmonitor = y\"\n[a]\nz")
	f.Add("\ufeff[a]\r\nb = 1\\", "[a]\nb = 2\nb = 3")
	f.Fuzz(func(t *testing.T, text, changes string) {
		old, ok := ParseConfig(text)
		edits, editsOK := ParseConfig(changes)
		if !ok || !editsOK {
			return
		}
		want := old.Values()
		maps.Copy(want, edits.Values())
		got, ok := ParseConfig(EditConfig(text, edits.Keys(), edits.Values()))
		if !ok || !maps.EqualFunc(got.Values(), want, slices.Equal) {
			t.Errorf("got %q, want %q", got.Values(), want)
		}
	})
}

func TestGitReadsAnIndexWhoseBitsWereSet(t *testing.T) {
	const files = "mkdir -p d e; for f in a b d/c e/f; do echo $f > $f; done; git add .; git commit -qm a; " +
		"echo n > n; git add -N n; "
	for _, setup := range []string{
		"git init -q; " + files,
		"git init -q --object-format=sha256; " + files,
		"git init -q; " + files + "git update-index --index-version 4; " +
			"git -c index.threads=2 update-index --force-write-index",
		"git init -q; " + files + "git update-index --split-index; echo more >> a; git add a",
		"git init -q; " + files + "git sparse-checkout set --sparse-index d",
	} {
		dir := t.TempDir()
		const look = "git ls-files -s; git ls-files -v; git status --short; git write-tree; " +
			"git fsck 2>&1 | grep -v dangling || :"
		before := shell(t, dir, setup+"\n"+look)
		set := func(bits Bits) {
			index, err := LockIndex(hostfs.FS{}, dir+"/.git", 0)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := LockIndex(hostfs.FS{}, dir+"/.git", 0); !errors.Is(err, ErrLocked) {
				t.Errorf("a second lock: %v", err)
			}
			index.SetBits("d/c", bits)
			if err := index.Close(); err != nil {
				t.Fatal(err)
			}
		}
		set(Bits{SkipWorktree: true, AssumeUnchanged: true})
		if got := shell(t, dir, "echo other > d/c; git status --short d; echo d/c > d/c"); got != "" {
			t.Errorf("%s: git sees %q", setup, got)
		}
		set(Bits{})
		if after := shell(t, dir, look); after != before {
			t.Errorf("%s:\n%s\nbecame\n%s", setup, before, after)
		}
	}
}

func TestWhatASettingNames(t *testing.T) {
	for text, want := range map[string]string{
		"[core]hooksPath=:(optional)hk":                   "/tree/hk",
		"[core]hooksPath=~/hk":                            "/home/hk",
		"[include]path=../team":                           "/tree/.git/../team",
		"[hook \"lint\"]command=scripts/lint":             "/tree/scripts/lint",
		"[core]fsmonitor=true":                            "",
		"[core]pager=python3 -m tests":                    "",
		"[core]editor=vi":                                 "",
		"[alias]a=add src/x":                              "",
		"[alias]a=!git add README && python3 -u check.py": "/tree/check.py",
		"[credential]helper=!$HOME/bin/h":                 "/home/bin/h /tree/$HOME/bin/h",
		"[gpg]program=/opt/my gpg":                        "/opt/my /opt/my gpg",
		"[user]name=a/b":                                  "",
	} {
		config, _ := ParseConfig(text)
		var paths []string
		for _, named := range (Setting{config[0], "/tree/.git/config"}).Names("/tree", "/home") {
			paths = append(paths, named.Path)
		}
		if got := strings.Join(paths, " "); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestOnlyTheHooksThatGitLFSWritesAreHarmless(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "git init -q; git lfs install --local")
	for _, name := range []string{"pre-push", "post-checkout", "post-commit", "post-merge"} {
		text := shell(t, dir, "cat .git/hooks/"+name)
		if !IsLFSHook(name, []byte(text)) || IsLFSHook("pre-commit", []byte(text)) {
			t.Errorf("%s is misjudged: %s", name, text)
		}
		for _, edit := range [][2]string{{"This", "$(x)"}, {"This", "`x`"}, {"This", `"; x; "`}, {`"$@"`, `"$@"; x`}, {"/bin/sh", "x"}} {
			if changed := strings.Replace(text, edit[0], edit[1], 1); IsLFSHook(name, []byte(changed)) {
				t.Errorf("counts as harmless: %s", changed)
			}
		}
	}
	config, err := ReadConfig(hostfs.FS{}, dir+"/.git/config")
	if i := slices.IndexFunc(config, func(e Entry) bool { return !e.Harmless() }); err != nil || i >= 0 {
		t.Errorf("setting %d of %q is not harmless: %v", i, config, err)
	}
}
