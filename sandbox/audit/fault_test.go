package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"
)

// A flakyDisk fails as many flushes as it is told to, and notes the system calls that concern flushing.
type flakyDisk struct {
	failures int
	calls    []string
}

func flaky(log *Log) *flakyDisk {
	d := new(flakyDisk)
	log.hook = func(op string) error {
		if op == "fdatasync" && d.failures > 0 {
			d.failures--
			d.calls = append(d.calls, "failure")
			return unix.EIO
		}
		if op == "fdatasync" || op == "pwrite" {
			d.calls = append(d.calls, op)
		}
		return nil
	}
	return d
}

func (d *flakyDisk) history() string { return strings.Join(slices.Compact(slices.Clone(d.calls)), " ") }

func (d *flakyDisk) failSync(t *testing.T, log *Log) {
	t.Helper()
	d.failures = 1
	if err := log.Sync(); !errors.Is(err, unix.EIO) {
		t.Fatalf("Sync: %v, want EIO", err)
	}
}

func TestSyncSucceedsOnlyAfterTheLostBytesAreWrittenAgain(t *testing.T) {
	for name, lose := range map[string]func(whole []byte, flushed int) []byte{
		"the cache keeps the pages": func(whole []byte, _ int) []byte { return whole },
		"the pages read as zeros": func(whole []byte, flushed int) []byte {
			return slices.Concat(whole[:flushed], make([]byte, len(whole)-flushed))
		},
		"the file shrinks": func(whole []byte, flushed int) []byte { return whole[:flushed] },
	} {
		for _, appendsFirst := range []bool{false, true} {
			dir := t.TempDir()
			log := New(dir)
			disk := flaky(log)
			check(t, errors.Join(log.Append(Record{Command: "a"}), log.Sync()))
			flushed := len(read(t, dir))
			check(t, errors.Join(log.Append(Record{Command: "b"}), log.Append(Record{Command: "c"})))
			whole := read(t, dir)
			for range 2 {
				disk.failSync(t, log)
				replace(t, dir, lose(whole, flushed))
			}

			want := "a b c z"
			if appendsFirst {
				check(t, log.Append(Record{Command: "d"}))
				want = "a b c d z"
			}
			check(t, log.Sync())
			if got := disk.history(); got != "fdatasync failure pwrite failure pwrite fdatasync" {
				t.Errorf("%s: %s", name, got)
			}
			if !bytes.HasPrefix(read(t, dir), whole) {
				t.Errorf("%s: the records were not restored", name)
			}
			add(t, dir, "z")
			check(t, errors.Join(log.Append(Record{}), log.Close()))
			if summary, got := sound(t, dir), commands(t, dir, Query{}); got != want || summary.TornLines != nil {
				t.Errorf("%s: %s, %+v", name, got, summary)
			}
		}
	}
}

func TestEveryWaiterOfAFailedFlushFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := New(t.TempDir())
		outcome := make(chan error, 1)
		log.hook = func(op string) error {
			if op == "fdatasync" {
				return <-outcome
			}
			return nil
		}
		results := make(chan error)
		for range 3 {
			check(t, log.Append(Record{}))
			go func() { results <- log.Sync() }()
			synctest.Wait()
		}
		outcome <- unix.EIO
		close(outcome)
		for range 3 {
			if err := <-results; !errors.Is(err, unix.EIO) {
				t.Errorf("got %v, want EIO", err)
			}
		}
		check(t, errors.Join(log.Sync(), log.Close()))
	})
}

// The file's bytes are the same afterwards, so only the kernel's count can show that they were written.
func TestRewriteCoversTheRecordsOfOtherProcesses(t *testing.T) {
	bytesWritten := func() (n int) {
		text, err := os.ReadFile("/proc/self/io")
		check(t, err)
		_, err = fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", new(int), &n)
		check(t, err)
		return n
	}
	dir, large := t.TempDir(), strings.Repeat("x", 300<<10)
	log := New(dir)
	disk := flaky(log)
	add(t, dir, large)
	check(t, log.Append(Record{}))
	add(t, dir, large)
	whole := read(t, dir)
	disk.failSync(t, log)

	before := bytesWritten()
	check(t, errors.Join(log.Sync(), log.Close()))
	if written := bytesWritten() - before; written < len(whole) || !bytes.Equal(read(t, dir), whole) {
		t.Errorf("%d of %d bytes were written again, and the file has %d", written, len(whole), len(read(t, dir)))
	}
}

func TestRewriteFollowsAFileThatAnotherProcessRotated(t *testing.T) {
	dir := t.TempDir()
	log := New(dir)
	disk := flaky(log)
	check(t, log.Append(Record{Command: "mine"}))
	disk.failSync(t, log)
	fill(t, dir, 0, 4)
	oldest := rotatedFiles(t, dir)[0]
	rewrite(t, oldest, func(lines []string) []string {
		lines[0] = strings.Repeat("\x00", len(lines[0]))
		return lines
	})

	check(t, log.Append(Record{Command: "last"}))
	if got := disk.history(); got != "failure pwrite fdatasync" {
		t.Errorf("before the old file was closed: %s", got)
	}
	check(t, log.Close())
	sound(t, dir)
	if got := commands(t, dir, Query{}); got != "mine 1 2 3 4 last" {
		t.Error(got)
	}
}

func TestRewriteNeverOverwritesAnotherRecord(t *testing.T) {
	dir := t.TempDir()
	log := New(dir)
	defer abandon(t, log)
	disk := flaky(log)
	check(t, log.Append(Record{Command: "lost"}))
	disk.failSync(t, log)
	replace(t, dir, nil)
	add(t, dir, "other")
	if err := log.Sync(); err == nil || !strings.Contains(err.Error(), "lost a record") {
		t.Errorf("Sync: %v", err)
	}
	if got := commands(t, dir, Query{}); got != "other" {
		t.Error(got)
	}
}

func TestRewriteLeavesOutWhatWasTruncatedEarlier(t *testing.T) {
	dir := t.TempDir()
	log := New(dir)
	disk := flaky(log)
	check(t, log.Append(Record{Command: "removed"}))
	replace(t, dir, nil)
	check(t, log.Append(Record{Command: "kept"}))
	disk.failSync(t, log)
	check(t, errors.Join(log.Sync(), log.Close()))
	if got := commands(t, dir, Query{}); got != "kept" {
		t.Error(got)
	}
}

func TestCloseReportsAFailedFlushAndTriesAgain(t *testing.T) {
	log := New(t.TempDir())
	disk := flaky(log)
	check(t, log.Append(Record{}))
	disk.failures = 3
	for _, staysOpen := range []bool{true, false} {
		if err := log.Close(); !errors.Is(err, unix.EIO) || (log.file != nil) != staysOpen {
			t.Errorf("got %v, and the file is %v", err, log.file)
		}
	}
	if got := disk.history(); !strings.HasSuffix(got, "failure pwrite fdatasync") {
		t.Error(got)
	}
}

func TestCopiesOfUnflushedRecordsAreBounded(t *testing.T) {
	log := New(t.TempDir())
	disk := flaky(log)
	large := Record{Command: strings.Repeat("x", maxUnflushed)}
	check(t, log.Append(large))
	disk.failures = 1
	if err := log.Append(large); !errors.Is(err, unix.EIO) {
		t.Errorf("got %v, want EIO", err)
	}
	check(t, log.Append(large))
	if len(log.flusher.unflushed) != 1 {
		t.Errorf("%d records are kept", len(log.flusher.unflushed))
	}
	check(t, log.Close())
}

func openFilesIn(t *testing.T, dir string) (open []string) {
	paths, err := filepath.Glob("/proc/self/fd/*")
	check(t, err)
	for _, path := range paths {
		// The descriptor that listed them is closed by now.
		if target, err := os.Readlink(path); err == nil && strings.HasPrefix(target, dir) {
			open = append(open, target)
		}
	}
	return open
}

// failAt returns a hook that fails the system calls with the given numbers, and the count of the calls.
func failAt(numbers ...int32) (faultHook, *atomic.Int32) {
	calls := new(atomic.Int32)
	return func(string) error {
		if slices.Contains(numbers, calls.Add(1)) {
			return unix.EIO
		}
		return nil
	}, calls
}

// The sweep covers the creation of the log and its key, appends, flushes, rotation and pruning. The second failure
// falls within the recovery from the first.
func TestLogRecoversFromAFailureOfEachSystemCall(t *testing.T) {
	for n := int32(1); ; n++ {
		dir := t.TempDir()
		log := rotating(dir, 1)
		hook, calls := failAt(n, n+2+n%5)
		log.hook = hook
		failures := 0
		persist := func(call func() error) {
			for err := call(); err != nil; err = call() {
				failures++
				if !errors.Is(err, unix.EIO) || failures > 2 {
					t.Fatalf("call %d, failure %d: %v", n, failures, err)
				}
			}
		}
		for i := range 6 {
			persist(func() error { return log.Append(Record{Event: Finish, Command: strconv.Itoa(i + 1)}) })
			if i%2 == 1 {
				persist(log.Sync)
			}
		}
		persist(log.Close)

		summary, got := sound(t, dir), commands(t, dir, Query{})
		if summary.Records+summary.Pruned != 8 || !strings.HasSuffix(got, "4 5 6") || openFilesIn(t, dir) != nil {
			t.Errorf("call %d: %+v, %s, open: %v", n, summary, got, openFilesIn(t, dir))
		}
		if calls.Load() < n {
			return
		}
		if failures == 0 {
			t.Errorf("the failure of call %d was not reported", n)
		}
	}
}

func TestConcurrentWritersOnAFlakyDisk(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	var appended atomic.Uint64
	var logs []*Log
	for range 2 {
		log := New(dir)
		log.SetRotation(Rotation{MaxBytes: 4 << 10})
		var flushes atomic.Int32
		log.hook = func(op string) error {
			if op == "fdatasync" && flushes.Add(1)%3 == 0 {
				return unix.EIO
			}
			return nil
		}
		logs = append(logs, log)
		for range 3 {
			writers.Go(func() {
				for range 15 {
					err := log.Append(Record{Command: "x"})
					if err == nil {
						appended.Add(1)
						err = log.Sync()
					}
					if err != nil && !errors.Is(err, unix.EIO) {
						t.Error(err)
					}
				}
			})
		}
	}
	writers.Wait()
	for _, log := range logs {
		if log.Close() != nil {
			check(t, log.Close())
		}
	}
	if summary := sound(t, dir); summary.Records != appended.Load()+uint64(summary.Files-1) {
		t.Errorf("%d records were appended: %+v", appended.Load(), summary)
	}
}

func TestReaderTakesNoFailureForTamperingOrForAnEmptyLog(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 7)
	// This is the state after an interrupted rotation.
	check(t, os.Link(filepath.Join(dir, FileName), filepath.Join(dir, rotatedName(7))))
	for n := int32(1); ; n++ {
		hook, calls := failAt(n)
		_, err := verify(dir, hook, nil)
		if calls.Load() < n {
			check(t, err)
			break
		}
		if !errors.Is(err, unix.EIO) || openFilesIn(t, dir) != nil {
			t.Errorf("call %d: %v, open: %v", n, err, openFilesIn(t, dir))
		}
	}

	// A rotated file vanishes between the listing and its opening.
	isListed := false
	_, err := takeSnapshot(t.Context(), dir, func(op string) error {
		isListed = isListed || op == "readdir"
		if isListed && op == "open" {
			return unix.ENOENT
		}
		return nil
	})
	if _, isAbsent := errors.AsType[noLogError](err); isAbsent || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %#v", err)
	}
}

func BenchmarkAppend(b *testing.B) {
	log := New(b.TempDir())
	defer log.Close()
	for b.Loop() {
		check(b, log.Append(Record{Event: Finish, User: "ann", Status: "success", Command: "go test ./..."}))
	}
}
