package gitrepo

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "EMAIL=a@example.com",
		"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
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
		x, err := ReadIndex(hostfs.FS{}, dir+"/.git")
		if err != nil {
			t.Fatal(err)
		}
		got := []bool{x.Has(".env"), x.Has("z"), x.HasBeneath("a/.aws"), x.Holds("z", []byte("x\n")), x.Has("a/.env"),
			x.Has("a"), x.HasBeneath("a/.a"), x.Holds("z", nil)}
		if !slices.Equal(got, []bool{true, true, true, true, false, false, false, false}) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestAFailureIsReportedAtEveryStep(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	shell(t, dir, `git init -q --object-format=sha256 main; cd main; touch f; git add f; git commit -qm a
		git worktree add -q ../linked; git -C ../linked update-index --split-index`)
	read := func(host hostfs.FS) (bool, error) {
		repository, err := external(host, dir+"/linked")
		if err != nil {
			return false, err
		}
		_, gitDir, err := Find(host, dir+"/linked/a/b")
		if err != nil {
			return false, err
		}
		index, err := ReadIndex(host, gitDir)
		return err == nil && index.Holds("f", nil) && repository == dir+"/main/.git", err
	}
	for n, calls := 1, 1; calls >= n-1; n++ {
		calls = 0
		found, err := read(hostfs.FS{Fault: func(string, string) error {
			calls++
			if calls == n {
				return unix.EMFILE
			}
			return nil
		}})
		if injected := calls >= n; injected != errors.Is(err, unix.EMFILE) || found == injected {
			t.Errorf("with a fault at operation %d of %d: %v, %v", n, calls, found, err)
		}
	}
}

func TestAnIndexListsNothingIfItsConfigurationIsUnreadable(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	shell(t, dir, "git init -q; touch f; git add f; truncate -s 2M .git/config")
	if index, err := ReadIndex(hostfs.FS{}, dir+"/.git"); err != nil || index.Has("f") || index.Holds("f", nil) {
		t.Errorf("%v, %v", index, err)
	}
}

func TestHarmless(t *testing.T) {
	for text, want := range map[string]bool{
		"[user]name=a": true, "[remote \"o\"]url=git@example.com:a": true, "[remote \"o\"]url=ext::sh": false,
		"[remote \"o\"]uploadpack=x": false,
		"[core]fsmonitor=x":          false, "[include]path=x": false, "[alias]st=status": false,
		"[submodule \"a\"]update=!x": false, "[merge \"a\"]driver=x": false,
		"[submodule \"a\"]update=none": true, "[core]hooksPath=/dev/null": true, "[core]hooksPath=x": false,
		"[branch \"a\"]vscode-merge-base=o/a": true,
		"[extensions]refStorage=reftable":     true, "[extensions]refStorage=files:///a": false,
		"[filter \"lfs\"]clean=x": false, "[lfs \"customtransfer.a\"]path=x": false,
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
		if got, err := External(dir + "/" + tree); err != nil || (got != "") != (want != "") || got != "" && got != dir+want {
			t.Errorf("%s: %s, %v", tree, got, err)
		}
	}
}

func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	for _, version := range []string{"2", "4"} {
		shell(f, dir, "git init -q; touch a ab b; git add -A; git update-index --index-version "+version)
		data, _ := os.ReadFile(dir + "/.git/index")
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		x := &Index{idSize: 20}
		entries, rest := x.parse(data)
		if len(entries)*62+len(rest) > len(data) {
			t.Errorf("%d entries and %d bytes more out of %d", len(entries), len(rest), len(data))
		}
		for _, e := range entries {
			if slices.Contains(x.name(e), 0) || int(e.stat)+len(x.stat(e))+len(x.id(e)) > len(data) {
				t.Errorf("the entry %+v has the name %q, in %d bytes", e, x.name(e), len(data))
			}
		}
	})
}
