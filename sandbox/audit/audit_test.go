package audit

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// add appends through a new Log, as a new process would.
func add(t testing.TB, dir string, commands ...string) {
	t.Helper()
	log := New(dir)
	for _, command := range commands {
		check(t, log.Append(Record{Event: Finish, Command: command}))
	}
	abandon(t, log)
}

// abandon ends a Log as the end of its process would. Close would sync, and make these tests slow.
func abandon(t testing.TB, log *Log) {
	t.Helper()
	if log.file != nil {
		check(t, errors.Join(log.file.Close(), log.dir.close()))
	}
}

func read(t testing.TB, dir string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, FileName))
	check(t, err)
	return data
}

func replace(t testing.TB, dir string, data []byte) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, FileName), data, 0o600))
}

func TestConcurrentWriters(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for range 4 {
		log := New(dir)
		defer log.Close()
		for range 2 {
			writers.Go(func() {
				for i := range 40 {
					// Some records are longer than the first window that readTail tries.
					if err := log.Append(Record{Command: strings.Repeat("x", i*i*20)}); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	writers.Wait()
	if summary, err := Verify(dir); err != nil || summary.Records != 4*2*40 || summary.TornLines != nil {
		t.Errorf("%+v, %v", summary, err)
	}
}

func TestCrashAtEveryByte(t *testing.T) {
	dir := t.TempDir()
	add(t, dir, "first", "second é")
	whole := read(t, dir)
	for size := 1; size < len(whole); size++ {
		replace(t, dir, whole[:size])
		before, err := Verify(dir)
		check(t, err)
		// A record that lacks only its newline is whole.
		records := uint64(bytes.Count(whole[:size+1], []byte("\n")))
		isTorn := whole[size] != '\n' && whole[size-1] != '\n'
		if before.Records != records || (before.TornLines != nil) != isTorn {
			t.Fatalf("cut at %d: %+v", size, before)
		}

		// The writer that comes to continue the log crashes too.
		add(t, dir, "third")
		continued := read(t, dir)
		replace(t, dir, continued[:len(continued)-30])
		add(t, dir, "fourth")
		after, err := Verify(dir)
		if err != nil || after.Records != records+1 || len(after.TornLines) != len(before.TornLines)+1 ||
			!bytes.HasPrefix(read(t, dir), whole[:size]) {
			t.Fatalf("cut at %d, and again: %+v, %v", size, after, err)
		}
	}
}

func TestTampering(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	add(t, dir, "a", "b", "c", "d")
	add(t, other, "a", "b", "c", "d")
	l := slices.Collect(strings.Lines(string(read(t, dir))))
	foreign := slices.Collect(strings.Lines(string(read(t, other))))
	// The same key, and another history.
	replace(t, dir, nil)
	add(t, dir, "x", "y")
	fork := slices.Collect(strings.Lines(string(read(t, dir))))

	for name, test := range map[string]struct {
		lines   []string
		line    int
		problem string
	}{
		"edited":            {[]string{l[0], strings.Replace(l[1], `"b"`, `"B"`, 1), l[2]}, 2, "edited"},
		"removed":           {[]string{l[0], l[2], l[3]}, 2, "removed or reordered"},
		"first removed":     {l[1:], 1, "removed or reordered"},
		"reordered":         {[]string{l[0], l[2], l[1], l[3]}, 2, "removed or reordered"},
		"repeated":          {[]string{l[0], l[1], l[1]}, 3, "removed or reordered"},
		"another key":       {[]string{l[0], foreign[1]}, 2, "another key"},
		"another history":   {[]string{l[0], fork[1]}, 2, "another log"},
		"made to look torn": {[]string{l[0], l[1][:40] + "\n", l[2]}, 2, "no crash"},
		"inserted":          {[]string{l[0], "{\"command\":\"forged\"}\n", l[1]}, 2, "no crash"},
		"appended":          {[]string{l[0], "{\"command\":\"forged\"}\n"}, 2, "not a record"},
	} {
		replace(t, dir, []byte(strings.Join(test.lines, "")))
		_, err := Verify(dir)
		if broken, ok := errors.AsType[*BrokenError](err); !ok || broken.Line != test.line ||
			!strings.Contains(broken.Problem, test.problem) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLostKeyOrLog(t *testing.T) {
	dir := t.TempDir()
	log := New(dir)
	defer log.Close()
	check(t, log.Append(Record{}))
	check(t, os.Rename(filepath.Join(dir, FileName), filepath.Join(dir, "aside")))
	check(t, log.Append(Record{}))
	if summary, err := Verify(dir); err != nil || summary.Records != 1 {
		t.Errorf("after the log was moved aside: %+v, %v", summary, err)
	}

	check(t, os.Remove(filepath.Join(dir, keyFile)))
	next := New(dir)
	defer next.Close()
	if err := next.Append(Record{}); err == nil || !strings.Contains(err.Error(), "restore the key") {
		t.Errorf("a new key would make the old records look forged; got %v", err)
	}
}

// A log of format 1, which every later release must go on verifying and extending.
func TestFormat1(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	add(t, dir, "later")
	if summary, err := Verify(dir); err != nil || summary.Records != 4 ||
		!slices.Equal(summary.TornLines, []Place{{FileName, 2}}) {
		t.Errorf("%+v, %v", summary, err)
	}
}

func FuzzVerify(f *testing.F) {
	dir, err := openDirectory("testdata/v1", nil)
	check(f, err)
	defer dir.close()
	key, err := readKey(dir)
	check(f, err)
	genuine := read(f, "testdata/v1")
	f.Add(genuine)
	f.Fuzz(func(t *testing.T, data []byte) {
		v := newVerifier(key, nil)
		err := v.checkFile(&part{name: FileName}, bytes.NewReader(data))
		if err == nil && v.Records > 0 && !bytes.Contains(genuine, []byte(v.Head.mac)) {
			t.Errorf("a forged log verified: %q", data)
		}
	})
}

func FuzzSeal(f *testing.F) {
	f.Add("a\n\x1b\x7f\u009b\u202e\U000e0001\",\"mac\":\"")
	f.Fuzz(func(t *testing.T, command string) {
		command = strings.ToValidUTF8(command, "")
		line, _, err := seal(Record{Version: Version, Seq: 7, Command: command}, []byte("key"))
		check(t, err)
		r, err := parse(line)
		check(t, err)
		// The verifier has a JSON decoder of its own, which must read whatever the log can write.
		link, authentic, err := newLinkReader([]byte("key")).read(line)
		if err != nil || r.Command != command || !authentic || link.Seq != 7 || link.MAC != r.MAC ||
			bytes.ContainsAny(line, "\n\x1b\x7f\u009b\u202e") {
			t.Errorf("%q was sealed as %q (%v)", command, line, err)
		}
	})
}
