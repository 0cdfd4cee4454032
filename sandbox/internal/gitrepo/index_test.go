package gitrepo

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func indexAfter(t *testing.T, dir, script string) *Index {
	t.Helper()
	shell(t, dir, script)
	x, err := ReadIndex(hostfs.FS{}, dir+"/.git")
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func TestASplitIndexListsWhatGitLists(t *testing.T) {
	for _, version := range []string{"2", "4"} {
		dir, _ := filepath.EvalSymlinks(t.TempDir())
		shell(t, dir, `git init -q; mkdir d; touch -d 2020-01-01 .env d/{100..399} z
			git add -A; git update-index --index-version `+version+`
			git update-index --split-index; git config splitIndex.maxPercentChange 100`)
		for _, step := range []string{
			"git rm -q --cached .env", "git rm -q --cached d/[12]*", "echo new > z; git add z", "touch a d/150x; git add a d/150x",
			"git update-index --skip-worktree d/300 a", "git add .env", "git update-index --no-skip-worktree d/300",
		} {
			x := indexAfter(t, dir, step)
			var got []string
			for _, name := range x.Beneath("") {
				got = append(got, map[bool]string{false: "H", true: "S"}[x.SkipsWorktree(name)], name)
			}
			if want := strings.Fields(shell(t, dir, "git ls-files -t")); !slices.Equal(got, want) {
				t.Fatalf("version %s, after %s: got %v, and git %v", version, step, got, want)
			}
		}
		if x := indexAfter(t, dir, ":"); !x.Holds("z", []byte("new\n")) || x.Holds("z", nil) {
			t.Errorf("version %s: a replaced entry has its old content", version)
		}
		if x := indexAfter(t, dir, "rm .git/sharedindex.*"); x.Beneath("") != nil {
			t.Errorf("version %s: half an index lists %v", version, x.Beneath(""))
		}
	}
}

func TestAnAnnouncedFileIsNotTracked(t *testing.T) {
	for _, format := range []string{":", "git update-index --split-index"} {
		dir, _ := filepath.EvalSymlinks(t.TempDir())
		x := indexAfter(t, dir, "git init -q; mkdir d; touch a .env d/f; git add a; git add -N .; "+format)
		if x.Has(".env") || x.HasBeneath("d") || x.Holds(".env", nil) || !slices.Equal(x.Beneath(""), []string{"a"}) {
			t.Errorf("%s: %v", format, x.Beneath(""))
		}
		if x = indexAfter(t, dir, "git add .env"); !x.Has(".env") {
			t.Errorf("%s: the file is not tracked once it is added", format)
		}
	}
}

func TestASparseIndexListsNoDirectoryAsAFile(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	x := indexAfter(t, dir, `git init -q; mkdir in inner out; touch top in/f inner/f out/f; git add -A; git commit -qm a
		git sparse-checkout set --sparse-index in inner; git ls-files --sparse | grep -qx out/`)
	if !slices.Equal(x.Beneath(""), []string{"in/f", "inner/f", "top"}) || !slices.Equal(x.Beneath("in"), []string{"in/f"}) {
		t.Errorf("%v, %v", x.Beneath(""), x.Beneath("in"))
	}
	if x.Has("out") || x.Has("out/.env") || !x.HasBeneath("out") || !x.SkipsWorktree("out/f") || x.SkipsWorktree("in/f") {
		t.Error("the directory's entry is misread")
	}
}

func TestAnIndexListsNothingIfItsConfigurationIsMalformed(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if indexAfter(t, dir, "git init -q; touch f; git add f; echo [ >> .git/config").Has("f") {
		t.Error("the file counts as tracked")
	}
}

func FuzzSplitIndex(f *testing.F) {
	const bitmap = "\x00\x00\x00\x02\x00\x00\x00\x02\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00"
	f.Add([]byte("link\x00\x00\x00\x38"+bitmap+bitmap), uint8(100), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, shared, changes uint8) {
		merged := new(Index).mergeSplit(make([]indexEntry, shared), make([]indexEntry, changes), linkExtension(data))
		if len(merged) > int(shared)+int(changes) {
			t.Errorf("%d entries out of %d and %d", len(merged), shared, changes)
		}
	})
}
