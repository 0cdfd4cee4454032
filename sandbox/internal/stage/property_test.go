package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// seedsVariable sets how many seeds the property tests try.
const seedsVariable = "CORDON_TEST_SEEDS"

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	seeds, err := strconv.Atoi(os.Getenv(seedsVariable))
	if err != nil {
		seeds = 20
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 8))) })
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// listing returns a tree's directories, and all its paths but the root.
func listing(t *testing.T, root string) (directories, all []string) {
	check(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		path, _ = filepath.Rel(root, path)
		if err == nil && d.IsDir() {
			directories = append(directories, path)
		}
		all = append(all, path)
		return err
	}))
	return directories, all[1:]
}

func randomText(r *rand.Rand) []byte {
	var text string
	for range pick(r, 0, 1, 3, 30) {
		text += pick(r, "one\n", "two\n", "three\r\n", "\n", "-- four\n", "\\ five\n", "caf\xe9\n")
	}
	return []byte(text + pick(r, "", "", "end"))
}

// randomOperation chooses by the tree at model. It makes no hard link, which an overlay would split.
func randomOperation(t *testing.T, r *rand.Rand, model string) func(root string) error {
	directories, all := listing(t, model)
	fresh := filepath.Join(pick(r, directories...), pick(r, "a", "b", "c", "d e", "line\nbreak", "\xff\"\\"))
	old, text := pick(r, append(all, fresh)...), randomText(r)
	info, err := os.Lstat(filepath.Join(model, old))
	regular := err == nil && info.Mode().IsRegular()
	mode, when := pick[fs.FileMode](r, 0o700, 0o755, 0o750), time.Unix(r.Int64N(1e9), r.Int64N(1e9))

	write := func(path string) error { return errors.Join(os.RemoveAll(path), os.WriteFile(path, text, 0o644)) }
	mkdir := func(path string) error { return errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o755)) }
	switch choice := r.IntN(16); {
	case choice < 3:
		return func(root string) error { return write(root + "/" + fresh) }
	case choice < 6:
		return func(root string) error { return mkdir(root + "/" + fresh) }
	case choice == 6:
		return func(root string) error { return os.Symlink("nowhere"+string(text[:min(3, len(text))]), root+"/"+fresh) }
	case choice == 7:
		return func(root string) error { return os.RemoveAll(root + "/" + old) }
	case choice < 10 && !strings.HasPrefix(fresh, old+"/"):
		return func(root string) error {
			err := unix.Rename(root+"/"+old, root+"/"+fresh)
			if errors.Is(err, unix.EXDEV) {
				return exec.Command("mv", "-T", root+"/"+old, root+"/"+fresh).Run()
			}
			return err
		}
	case choice == 10 && (regular || err == nil && info.IsDir()):
		return func(root string) error { return os.Chmod(root+"/"+old, mode) }
	case choice == 11 && regular:
		return func(root string) error { return os.Chtimes(root+"/"+old, when, when) }
	case regular:
		offset := r.Int64N(info.Size() + 1)
		return func(root string) error {
			f, err := os.OpenFile(root+"/"+old, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			_, err = f.WriteAt(text, offset)
			return errors.Join(err, f.Close())
		}
	}
	return func(root string) error { return write(root + "/" + fresh) }
}

// mutate runs the same operations on each tree. The first is the model.
func mutate(t *testing.T, r *rand.Rand, count int, roots ...string) {
	for range count {
		operation := randomOperation(t, r, roots[0])
		want := operation(roots[0])
		for _, root := range roots[1:] {
			if got := operation(root); (got == nil) != (want == nil) {
				t.Fatalf("got %v, and directly %v", got, want)
			}
		}
	}
}

// lockUp takes permissions from a few paths, and returns how to give them back.
func lockUp(t *testing.T, r *rand.Rand, roots ...string) (unlock func(roots ...string)) {
	_, all := listing(t, roots[0])
	var locked []string
	for i := len(all) - 1; i >= 0; i-- {
		if info, err := os.Lstat(roots[0] + "/" + all[i]); err == nil && info.Mode().Type() != fs.ModeSymlink &&
			r.IntN(6) == 0 {
			locked = append([]string{all[i]}, locked...)
			mode := pick[fs.FileMode](r, 0, 0o500, 0o400, 0o300)
			for _, root := range roots {
				check(t, os.Chmod(root+"/"+all[i], mode))
			}
		}
	}
	return func(roots ...string) {
		for _, root := range roots {
			for _, path := range locked {
				check(t, os.Chmod(root+"/"+path, 0o755))
			}
		}
	}
}

func TestApplyGivesWhatADirectRunWould(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		b := benchIn(t, tempDir(t))
		direct := b.dir + "/direct"
		check(t, os.Mkdir(direct, 0o755))
		mutate(t, r, 60, direct, b.work)
		unlock := lockUp(t, r, direct, b.work)
		b.begin()

		for range 4 {
			unlock(direct, b.view())
			for range 2 {
				mutate(t, r, 6, direct, b.view())
				b.changes(Rules{})
			}
			unlock = lockUp(t, r, direct, b.view())
			report := b.changes(Rules{})
			if len(report.Changes) == 0 || r.IntN(4) == 0 {
				continue
			}
			chosen := b.short(pick(r, report.Changes...).Path)
			if r.IntN(3) == 0 && strings.Contains(chosen, "/") {
				chosen = filepath.Dir(chosen)
			}
			if b.apply(chosen, b.short(pick(r, report.Changes...).Path)).Remaining == (Counts{}) {
				b.begin()
			}
			b.reopen()
			snapshot(t, b.view(), false).mustEqual(t, "the stage after a partial apply", snapshot(t, direct, false))
		}

		staged, counts := snapshot(t, b.view(), true), b.changes(Rules{}).Counts
		if result := b.apply(); result.Applied != counts || len(result.LeftOut) > 0 {
			t.Errorf("%+v, want %+v", result, counts)
		}
		snapshot(t, b.work, false).mustEqual(t, "the host", snapshot(t, direct, false))
		snapshot(t, b.work, true).mustEqual(t, "the host's mtimes", staged)
		b.equal(b.shell(b.dir, "ls -A state/changes"), "")
	})
}

// asGitSeesIt drops directories, and all of a mode but the type and the owner's x.
func asGitSeesIt(p picture) picture {
	seen := picture{}
	for path, description := range p {
		octal, rest, _ := strings.Cut(description, " ")
		if mode, _ := strconv.ParseUint(octal, 8, 32); mode&unix.S_IFMT != unix.S_IFDIR {
			seen[path] = fmt.Sprintf("%o %s", mode&(unix.S_IFMT|0o100), rest)
		}
	}
	return seen
}

func TestGitAppliesTheDiff(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		b := benchIn(t, tempDir(t))
		direct := b.dir + "/direct"
		check(t, os.Mkdir(direct, 0o755))
		mutate(t, r, 60, direct, b.work)
		b.begin()
		mutate(t, r, 30, direct, b.view())

		var patch strings.Builder
		check(t, b.set.Diff(&patch, Rules{}))
		check(t, os.WriteFile(b.dir+"/patch", []byte(patch.String()), 0o644))
		b.unmount()
		// Git knows no empty directory, and would find one in its way.
		b.host("find . -mindepth 1 -type d -empty -delete; git apply --allow-empty ../patch")
		asGitSeesIt(snapshot(t, b.work, false)).mustEqual(t, "the patched tree",
			asGitSeesIt(snapshot(t, direct, false)))
	})
}
