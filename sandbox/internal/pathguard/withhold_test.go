package pathguard

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// upperDir is a Staged whose changes lie in a directory beside the workspace.
type upperDir struct {
	*world
	failure error
}

func (w *world) stage(script string) *upperDir {
	w.Helper()
	w.sh("mkdir ../upper; cd ../upper; " + script)
	return &upperDir{world: w}
}

func (u *upperDir) staged(path string) string {
	return u.dir + "/upper" + strings.TrimPrefix(path, u.work)
}

func (u *upperDir) Fail(err error) { u.failure = err }

func (u *upperDir) ReadFile(path string) ([]byte, error) { return os.ReadFile(u.staged(path)) }

func (u *upperDir) Names(path string) ([]string, error) {
	_, err := os.ReadDir(u.staged(path))
	return nil, err
}

func (u *upperDir) OnHost(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (u *upperDir) IsSymlink(path string) bool {
	_, err := os.Readlink(u.staged(path))
	return err == nil
}

func TestWithholds(t *testing.T) {
	const gitFile = "mkdir s; echo gitdir: ../.git/modules/s > s/.git"
	for _, row := range []struct {
		host, staged, path string
		want               bool
	}{
		{"", "put a", "a", false},
		{"", "put a/b/c/d/e/f/.envrc", "a/b/c/d/e/f/.envrc", true},
		{"", "put free/.envrc", "free/.envrc", false},
		{"put .env", "put .env", ".env", true},
		{"", "put .env", ".env", false},
		{"", "mkdir .config", ".config", false},
		{"", "ln -s x .config", ".config", true},
		{"", "git init -q", ".git/config", false},
		{"", "git init -q; git config core.pager x", ".git/config", true},
		{"git init -q", "git init -q", ".git/config", true},
		{"", "put .git/hooks/a.sample", ".git/hooks/a.sample", false},
		{"", "put .git/hooks/pre-commit", ".git/hooks/pre-commit", true},
		{"", "put b/{HEAD,refs/x,hooks/update}", "b/hooks/update", true},
		{"", "put b/hooks/update", "b/hooks/update", false},
		{"", gitFile, "s/.git", false},
		{"", gitFile + "; ln -s /tmp .git", "s/.git", true},
		{"", "echo gitdir: /tmp/.git/modules/s > .git", ".git", true},
		{"git init -q; git config core.hooksPath h", "put h/x", "h", true},
	} {
		w := start(t, row.host)
		staged := w.stage(row.staged)
		if got := w.Withholds(w.work+"/"+row.path, staged); got != row.want || staged.failure != nil {
			t.Errorf("%+v: got %v (%v)", row, got, staged.failure)
		}
	}
}

func TestHides(t *testing.T) {
	w := start(t, "put .aws/a .envrc")
	for path, want := range map[string]bool{w.work + "/.aws/a": true, w.work + "/.envrc": false, w.work: false, w.dir: false} {
		if w.Hides(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestWithholdsAndHidesFailClosed(t *testing.T) {
	w := newWorld(t, "")
	staged, path := w.stage("put a; mkdir s; echo gitdir: ../.git/modules/s > s/.git"), w.work+"/a"
	want := func(when string, closed bool) {
		t.Helper()
		staged.failure = nil
		if w.Withholds(path, staged) != closed || w.Hides(path) != closed || (staged.failure != nil) != closed {
			t.Errorf("%s: want %v (%v)", when, closed, staged.failure)
		}
	}
	w.newTracker()
	want("before Add", true)
	check(t, w.Add(w.root()))
	want("before a scan", true)
	w.restricted(".")
	want("after a scan", false)

	repair := w.failOn("lstat", "/work", unix.ENOMEM)
	if _, err := w.Sweep(); err == nil {
		t.Fatal("no error")
	}
	want("after a failed scan", true)
	repair()
	w.restricted(".")
	want("after the next scan", false)

	w.failOn("readlink", "/.git", unix.EIO)
	if !w.Withholds(w.work+"/s/.git", staged) || !errors.Is(staged.failure, unix.EIO) {
		t.Errorf("a pointer that could not be checked: %v", staged.failure)
	}
}
