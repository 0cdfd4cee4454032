package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// threePerFile is a size that holds three short records: after the first file, a Rotate and two more.
const threePerFile = 900

func rotating(dir string, keep int) *Log {
	log := New(dir)
	log.SetRotation(Rotation{MaxBytes: threePerFile, Keep: keep})
	return log
}

// fill appends the commands "1" to count.
func fill(t testing.TB, dir string, keep, count int) {
	t.Helper()
	log := rotating(dir, keep)
	for i := range count {
		check(t, log.Append(Record{Event: Finish, Command: strconv.Itoa(i + 1)}))
	}
	abandon(t, log)
}

func rotatedFiles(t testing.TB, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "audit-*.jsonl"))
	check(t, err)
	return paths
}

func sound(t testing.TB, dir string, kept ...Head) Summary {
	t.Helper()
	summary, err := Verify(dir, kept...)
	check(t, err)
	return summary
}

func wantBroken(t testing.TB, dir, text string, kept ...Head) {
	t.Helper()
	_, err := Verify(dir, kept...)
	if _, ok := errors.AsType[*BrokenError](err); !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("want a broken log with %q, got %v", text, err)
	}
}

func clone(t testing.TB, dir string) string {
	t.Helper()
	to := t.TempDir()
	check(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func rewrite(t testing.TB, path string, change func(lines []string) []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, []byte(strings.Join(change(strings.SplitAfter(string(data), "\n")), "")), 0o600))
}

func TestRotationBySize(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 9)
	if summary := sound(t, dir); summary.Records != 12 || summary.Files != 4 || summary.Pruned != 0 {
		t.Errorf("%+v", summary)
	}
	for _, path := range rotatedFiles(t, dir) {
		if info, err := os.Stat(path); err != nil || info.Size() > threePerFile || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}

	log := rotating(dir, 0)
	defer log.Close()
	check(t, log.Append(Record{Command: strings.Repeat("x", 5*threePerFile)}))
	add(t, dir, "with no limit", "nothing", "rotates")
	if summary := sound(t, dir); summary.Records != 17 || summary.Files != 5 {
		t.Errorf("after a record that no file has room for: %+v", summary)
	}
}

func TestTamperingAcrossFiles(t *testing.T) {
	original := t.TempDir()
	// Records 1 to 6 are pruned. The files start at 7, 10 and 13, and the live one at 16.
	fill(t, original, 3, 13)
	if summary := sound(t, original); summary.Records != 12 || summary.Pruned != 6 || summary.Files != 4 {
		t.Fatalf("%+v", summary)
	}
	t.Chdir(original)
	oldest, middle := rotatedName(7), rotatedName(10)
	remove := func(name string) func() { return func() { check(t, os.Remove(name)) } }
	keep := func(name string, numbers ...int) func() {
		return func() {
			rewrite(t, name, func(lines []string) (kept []string) {
				for _, n := range numbers {
					kept = append(kept, lines[n-1])
				}
				return kept
			})
		}
	}
	edit := func(name, from, to string) func() {
		return func() {
			rewrite(t, name, func(lines []string) []string {
				return []string{strings.Replace(strings.Join(lines, ""),
					from, to, 1)}
			})
		}
	}
	for _, test := range []struct {
		tamper func()
		want   string
	}{
		{remove(oldest), middle + ": line 1: record 10 stands where record 7 should"},
		{remove(middle), "line 1: record 13 stands where record 10 should"},
		{remove(rotatedName(13)), "audit.jsonl: line 1: record 16 stands where record 13 should"},
		{remove(FileName), "audit.jsonl: line 1: the file is missing: the records from 16 on"},
		{keep(FileName), "audit.jsonl: line 1: the file was emptied: the records from 16 on"},
		{keep(FileName, 2, 3), "audit.jsonl: line 1: record 17 stands where record 16 should"},
		{keep(oldest), oldest + ": line 1: the file was emptied: the records from 7 on"},
		{keep(oldest, 2, 3), oldest + ": line 1: record 8 stands where record 7 should"},
		{keep(middle, 1, 2), "record 13 stands where record 12 should"},
		{keep(middle, 1, 3, 2), middle + ": line 2: record 12 stands where record 11 should"},
		{edit(middle, `"finish"`, `"start"`), middle + ": line 2: record 11 was edited"},
		{func() { remove(oldest)(); edit(FileName, `"kept_from":7`, `"kept_from":10`)() },
			"audit.jsonl: line 1: record 16 was edited"},
		{func() { check(t, os.Rename(middle, rotatedName(11))) }, "files were renamed"},
	} {
		dir := clone(t, original)
		check(t, os.Chdir(dir)) //nolint:usetesting // t.Chdir above restores it
		test.tamper()
		wantBroken(t, dir, test.want)
	}
}

func TestRotationDoesNotVouchForARemoval(t *testing.T) {
	for _, keep := range []int{0, 4} {
		dir := t.TempDir()
		fill(t, dir, keep, 7)
		check(t, os.Remove(rotatedFiles(t, dir)[0]))
		rewrite(t, filepath.Join(dir, FileName), func(lines []string) []string {
			lines[0] = strings.Replace(lines[0], `"prev"`, `"kept_from":4,"prev"`, 1)
			return lines
		})
		fill(t, dir, keep, 2)
		wantBroken(t, dir, "record 4 stands where record 1 should")
	}
}

func TestPruningIsRememberedWhenKeepIsLifted(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 1, 9)
	fill(t, dir, 0, 4)
	if summary := sound(t, dir); summary.Pruned != 6 || summary.Files != 4 {
		t.Errorf("%+v", summary)
	}
}

func TestKeptHead(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 2)
	early := sound(t, dir).Head
	fill(t, dir, 0, 5)
	var late Head
	check(t, late.UnmarshalText([]byte(sound(t, dir, early).Head.String())))
	sound(t, dir, early, late)

	rewrite(t, filepath.Join(dir, FileName), func(lines []string) []string { return lines[:2] })
	sound(t, dir, early)
	wantBroken(t, dir, "truncated: it stops before record 9", late)
	add(t, dir, "another ninth")
	wantBroken(t, dir, "record 9 is not the kept head", late)
	fill(t, dir, 1, 1)
	wantBroken(t, dir, "record 2, which was pruned", early)

	for _, text := range []string{"", late.mac, "0:" + late.mac, "9:abc", "x:" + late.mac} {
		if late.UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken for a head", text)
		}
	}
}

func TestCrashAtEveryStepOfARotation(t *testing.T) {
	original := t.TempDir()
	fill(t, original, 0, 7)
	head := sound(t, original).Head
	for step := 1; ; step++ {
		dir := clone(t, original)
		log := rotating(dir, 1)
		// From this system call on, nothing reaches the disk, not even a clean-up.
		calls := 0
		log.hook = func(string) error {
			calls++
			if calls >= step {
				return unix.EIO
			}
			return nil
		}
		err := log.Append(Record{})
		abandon(t, log)
		if err == nil {
			if len(rotatedFiles(t, dir)) != 1 {
				t.Error("the append did not rotate and prune")
			}
			return
		}

		sound(t, dir, head)
		if got := commands(t, dir, Query{}); !strings.HasSuffix(got, "6 7") || strings.Count(got, "7") != 1 {
			t.Errorf("after step %d: %s", step, got)
		}
		fill(t, dir, 1, 4)
		sound(t, dir)
		if entries, _ := os.ReadDir(dir); len(entries) != 3 || commands(t, dir, Query{}) != "1 2 3 4" {
			t.Errorf("after step %d and more records: %v", step, entries)
		}
	}
}

func TestTornLineInAFullFile(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 5)
	replace(t, dir, append(read(t, dir), `{"version":1,"se`...))
	fill(t, dir, 0, 2)
	if summary := sound(t, dir); summary.Files != 3 || len(summary.TornLines) != 1 ||
		summary.TornLines[0] != (Place{rotatedName(4), 4}) {
		t.Errorf("%+v", summary)
	}
}

func TestNoNewChainBesideRotatedFiles(t *testing.T) {
	for name, lose := range map[string]func(string) error{
		"deleted": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 20) },
	} {
		dir := t.TempDir()
		fill(t, dir, 0, 4)
		running, fresh := New(dir), New(dir)
		check(t, running.Append(Record{}))
		check(t, lose(filepath.Join(dir, FileName)))
		for _, log := range []*Log{running, fresh, running} {
			if err := log.Append(Record{}); err == nil || !strings.Contains(err.Error(), "deleted or emptied") {
				t.Errorf("%s: %v", name, err)
			}
		}
		// What the error advises.
		check(t, errors.Join(os.Remove(rotatedFiles(t, dir)[0]), running.Append(Record{}), running.Close(),
			fresh.Close()))
		sound(t, dir)
	}
}

// Each Log has its own descriptors and so its own locks, like a process.
func TestWritersAndReadersDuringRotation(t *testing.T) {
	for _, keep := range []int{0, 2} {
		dir := t.TempDir()
		fill(t, dir, keep, 1)
		var writers sync.WaitGroup
		for range 3 {
			log := rotating(dir, keep)
			defer log.Close()
			for range 2 {
				writers.Go(func() {
					for range 10 {
						err := errors.Join(log.Append(Record{Event: Finish, Command: "x"}), log.Sync())
						if _, verifyErr := Verify(dir); err != nil || verifyErr != nil {
							t.Error(err, verifyErr)
						}
					}
				})
			}
		}
		writers.Wait()
		if summary := sound(t, dir); summary.Records+summary.Pruned != 90 || keep > 0 && summary.Files != keep+1 {
			t.Errorf("keep %d: %+v", keep, summary)
		}
	}
}

func TestMoreFilesThanAreHeldOpen(t *testing.T) {
	dir := t.TempDir()
	files := maxHeld + 5
	// Written directly, since each rotation would wait for the disk.
	add(t, dir, "")
	opened, err := openDirectory(dir, nil)
	check(t, err)
	defer opened.close()
	key, err := readKey(opened)
	check(t, err)
	var end tail
	for i := 1; i <= files; i++ {
		var text []byte
		text, end, err = end.extend(Record{Event: Rotate, Command: strconv.Itoa(i)}, key)
		name := rotatedName(end.seq)
		if i == files {
			name = FileName
		}
		check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600)))
	}
	want := fmt.Sprint(files-2, files-1, files)
	if summary, got := sound(t, dir), commands(t, dir, Query{Last: new(3)}); summary.Files != files || got != want {
		t.Errorf("%+v, %s", summary, got)
	}
}
