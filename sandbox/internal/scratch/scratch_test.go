package scratch

import (
	"errors"
	"os"
	"slices"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func newDir(t *testing.T, parent string, cgroups ...string) *Dir {
	t.Helper()
	d, err := New(parent)
	check(t, err)
	check(t, d.Note(cgroups))
	return d
}

func TestSweepRemovesOnlyWhatTheDeadLeft(t *testing.T) {
	parent := t.TempDir()
	live, dead := newDir(t, parent, "/live"), newDir(t, parent, "/dead/a", "/dead/b")
	notes, err := os.OpenFile(dead.Path+"/"+notesFile, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	_, err = notes.WriteString("/cut-sho")
	check(t, errors.Join(err, notes.Close(), dead.Abandon(), os.Mkdir(parent+"/cordon-notours", 0o755)))

	var removed []string
	check(t, Sweep(parent, func(path string) error {
		removed = append(removed, path)
		return nil
	}))
	if !slices.Equal(removed, []string{"/dead/a", "/dead/b"}) {
		t.Errorf("it removed the cgroups %q", removed)
	}
	if exists(dead.Path) || !exists(live.Path) || !exists(parent+"/cordon-notours") {
		t.Error("it removed the wrong directories")
	}
	check(t, live.Remove())
	if exists(live.Path) {
		t.Error("Remove left the directory")
	}
}

func TestSweepReportsAFailureAndTriesAgain(t *testing.T) {
	parent := t.TempDir()
	dead := newDir(t, parent, "/busy")
	check(t, dead.Abandon())
	busy := errors.New("busy")
	if err := Sweep(parent, func(string) error { return busy }); !errors.Is(err, busy) || !exists(dead.Path) {
		t.Errorf("got %v; the notes remain: %v", err, exists(dead.Path))
	}
	check(t, Sweep(parent, func(string) error { return nil }))
	if exists(dead.Path) {
		t.Error("the second sweep left the directory")
	}
	check(t, Sweep(parent+"/absent", nil))
}

func TestNewCanBeSearchedButNotListed(t *testing.T) {
	parent := t.TempDir() + "/scratch"
	d := newDir(t, parent)
	defer func() { check(t, d.Remove()) }()
	for _, path := range []string{parent, d.Path} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o711 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestNewRefusesASymlinkAsItsParent(t *testing.T) {
	dir := t.TempDir()
	check(t, errors.Join(os.Mkdir(dir+"/real", 0o700), os.Symlink("real", dir+"/symlink")))
	if _, err := New(dir + "/symlink"); err == nil {
		t.Error("it was accepted")
	}
}
