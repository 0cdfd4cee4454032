package gitcopy

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The model is a pair of maps. The host's change wins, and of a command's changes only a harmless one goes to the host.
func TestMergesFollowTheModel(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	original := Original{Path: dir + "/config", Repository: "a", IsIdle: func() bool { return true }}
	paths := [2]string{original.Path, dir + "/copies/" + Name(original.Path, false)}
	const host, command = 0, 1
	keys := []gitrepo.Key{
		{Section: "user", Key: "name"}, {Section: "remote", Subsection: "a b", Key: "fetch"},
		{Section: "core", Key: "pager"}, {Section: "alias", Key: "a"},
	}
	// Two stores take turns, as two processes would.
	stores := []*Store{New(dir+"/copies", hostfs.FS{}), New(dir+"/copies", hostfs.FS{})}
	merge := func(s *Store) Report {
		report, err := s.MergeConfig(original, func(e gitrepo.Entry) (bool, error) { return e.Harmless(), nil })
		check(t, err)
		return report
	}
	check(t, os.WriteFile(original.Path, nil, 0o644))
	merge(stores[0])

	model, r := [2]gitrepo.Values{{}, {}}, rand.New(rand.NewPCG(1, 0))
	for step := range 150 {
		var changed [2]gitrepo.Key
		for side, path := range paths {
			if r.IntN(3) == 0 {
				continue
			}
			key := keys[r.IntN(len(keys))]
			values := []string{fmt.Sprint(side, " ", step), "\"#\n"}[:r.IntN(3)]
			if !slices.Equal(model[side][key], values) {
				changed[side], model[side][key] = key, values
			}
			text, err := os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, []byte(gitrepo.EditConfig(string(text), []gitrepo.Key{key}, model[side])), 0o644))
		}
		model[command][changed[host]] = model[host][changed[host]]
		if key := changed[command]; key.With("").Harmless() {
			model[host][key] = model[command][key]
		}

		merge(stores[r.IntN(len(stores))])
		for side, path := range paths {
			config, err := gitrepo.ReadConfig(hostfs.FS{}, path)
			check(t, err)
			for _, key := range keys {
				if got := config.Values()[key]; !slices.Equal(got, model[side][key]) {
					t.Fatalf("step %d: %s has %s = %q, want %q", step, path, key, got, model[side][key])
				}
			}
		}
		if again := merge(stores[0]); len(again.CopiedBack)+len(again.KeptPrivate) > 0 {
			t.Fatalf("step %d: reported twice: %+v", step, again)
		}
	}
}

func TestANewRepositoryDoesNotGetTheOldOnesCopy(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	check(t, os.Mkdir(dir+"/hooks", 0o755))
	s, hook := New(dir+"/copies", hostfs.FS{}), dir+"/copies/"+Name(dir+"/hooks", true)+"/pre-commit"
	survives := func(repository string) bool {
		_, err := s.MergeHooks(Original{Path: dir + "/hooks", Repository: repository})
		check(t, err)
		_, err = os.Stat(hook)
		return err == nil
	}
	survives("first")
	check(t, os.WriteFile(hook, []byte("a command's"), 0o755))
	if !survives("first") || survives("second") {
		t.Error("a private hook must last exactly as long as its repository")
	}
}
