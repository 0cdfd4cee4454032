package gitrepo

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func TestIgnoreAgreesWithGit(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir()) // A directory that was just made resolves.
	files := strings.Fields(`a.log keep.log top sub/top out/x sub/out sub/a.log sub/deep/a.tmp doc/a/b/c.pdf doc/c.pdf
		all/x sub/own own sub/deep/own f1 fa #x private out/keep.log plain`)
	ignored := strings.Fields(shell(t, dir, `git init -q; mkdir -p sub/deep out doc/a/b all
		for f in '`+strings.Join(files, "' '")+`'; do touch "$f"; done
		printf '%s\n' '# comment' '*.log' '!keep.log' /top out/ '**/deep/*.tmp' 'doc/**/*.pdf' 'all/**' \
			'f[!0-9]  ' '\#x' > .gitignore
		printf '%s\n' /own '!a.log' > sub/.gitignore; echo private >> .git/info/exclude
		git ls-files --others --ignored --exclude-standard`))
	x, err := ReadIgnore(hostfs.FS{}, dir, dir+"/.git", dir+"/sub/deep")
	if err != nil || len(ignored) < 10 {
		t.Fatal(err, ignored)
	}
	for _, name := range files {
		if got := x.Matches(name, false); got != slices.Contains(ignored, name) {
			t.Errorf("%s: got %v, and git the opposite", name, got)
		}
	}
}

func FuzzIgnore(f *testing.F) {
	f.Add("*.o\n!/a/**/b/\n[\n**/**/**\n/\n!", "a/x/b")
	f.Fuzz(func(t *testing.T, text, name string) {
		var x Ignore
		x.parse(text, "")
		x.Matches(name, true)
		// The last pattern decides.
		x.parse("*", "")
		if !x.Matches(name, false) {
			t.Errorf("* does not match %q after %q", name, text)
		}
	})
}

func TestIsUnchanged(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir()) // A directory that was just made resolves.
	x := indexAfter(t, dir, "git init -q; echo one > a; echo one > b; git add a b; sleep 0.02; touch later")
	if err := os.WriteFile(dir+"/b", []byte("two\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	var host hostfs.FS
	a, errA := host.Lstat(dir + "/a")
	b, errB := host.Lstat(dir + "/b")
	later, errLater := host.Lstat(dir + "/later")
	if errA != nil || errB != nil || errLater != nil {
		t.Fatal(errA, errB, errLater)
	}
	if !x.IsUnchanged("a", a, later.Mtim) {
		t.Error("an untouched file has changed")
	}
	later.Mtim.Sec += 60
	if x.IsUnchanged("b", b, later.Mtim) || x.IsUnchanged("a", a, a.Ctim) {
		t.Error("an edited file, or one as new as the index, is unchanged")
	}
}
