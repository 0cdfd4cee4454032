package audit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// These tests run on synctest's clock, which moves only while every goroutine waits. So their times are exact.

// holdLock takes the log's flock as a stopped cordon would hold it.
func holdLock(t *testing.T, dir string) (release func()) {
	f, err := os.Open(filepath.Join(dir, FileName))
	check(t, err)
	check(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
	return func() { check(t, f.Close()) }
}

// wantGivesUp checks that call fails after limit, with an error that matches each of the causes.
func wantGivesUp(t *testing.T, name string, limit time.Duration, call func() error, causes ...error) {
	t.Helper()
	const longestPoll = 10 * time.Millisecond
	start := time.Now()
	err := call()
	if took := time.Since(start); took < limit || took > limit+longestPoll {
		t.Errorf("%s took %v, want %v", name, took, limit)
	}
	for _, cause := range causes {
		if !errors.Is(err, cause) || !strings.Contains(err.Error(), FileName) {
			t.Errorf("%s: got %v, want %v", name, err, cause)
		}
	}
}

func inASecond(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestStoppedHolderOfTheLockBlocksNobodyForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := New(dir)
		check(t, log.Append(Record{}))
		release := holdLock(t, dir)

		var callers sync.WaitGroup
		call := func(name string, limit time.Duration, f func() error, causes ...error) {
			callers.Go(func() { wantGivesUp(t, name, limit, f, append(causes, filelock.ErrTimeout)...) })
			synctest.Wait()
		}
		// These queue behind one another, and still all end at the same time.
		for range 5 {
			call("Append", filelock.Timeout, func() error { return log.Append(Record{}) })
		}
		ctx := inASecond(t)
		call("AppendContext", time.Second+grace, func() error { return log.AppendContext(ctx, Record{}) },
			context.DeadlineExceeded)
		call("Query", time.Second, func() error { return Query{}.Run(ctx, dir) }, context.DeadlineExceeded)
		call("Query without a deadline", filelock.Timeout, func() error { return Query{}.Run(t.Context(), dir) })
		call("Verify", filelock.Timeout, func() error {
			_, err := Verify(dir)
			return err
		})
		check(t, log.Sync()) // A flush needs no lock.
		callers.Wait()

		release()
		check(t, errors.Join(log.Append(Record{}), log.Close()))
		if summary := sound(t, dir); summary.Records != 2 {
			t.Errorf("an append that failed added a record: %+v", summary)
		}
	})
}

func TestAppendTriesAfterItsContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := New(dir)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		check(t, log.AppendContext(ctx, Record{}))
		time.AfterFunc(grace/2, holdLock(t, dir))
		check(t, errors.Join(log.AppendContext(ctx, Record{}), log.Close()))
	})
}

func TestFollowOutlastsAStoppedWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		add(t, dir, "first")
		ctx, cancel := context.WithCancel(t.Context())
		release := holdLock(t, dir)
		var got []string
		q := Query{Follow: true}
		q.Warn = func(string) {
			got = append(got, "warning")
			release()
			if len(got) > 1 {
				add(t, dir, "last")
			}
		}
		q.Record = func(r Record) error {
			got = append(got, r.Command)
			if r.Command == "last" {
				cancel()
			} else {
				release = holdLock(t, dir)
			}
			return nil
		}
		err := q.Run(ctx, dir)
		if !errors.Is(err, context.Canceled) || strings.Join(got, " ") != "warning first warning last" {
			t.Errorf("%v, %v", got, err)
		}
	})
}

func TestQueryStopsWhenItsContextEnds(t *testing.T) {
	dir := t.TempDir()
	add(t, dir, "a", "b")
	ctx, cancel := context.WithCancel(t.Context())
	seen := 0
	err := Query{Record: func(Record) error {
		seen++
		cancel()
		return nil
	}}.Run(ctx, dir)
	if !errors.Is(err, context.Canceled) || seen != 1 {
		t.Errorf("%d records, %v", seen, err)
	}
}

// hang makes every call of op wait until resume is called, and counts the calls.
func hang(log *Log, op string) (calls *atomic.Int32, resume func()) {
	calls, resumed := new(atomic.Int32), make(chan struct{})
	log.hook = func(called string) error {
		if called == op {
			calls.Add(1)
			<-resumed
		}
		return nil
	}
	return calls, func() { close(resumed) }
}

func TestHungFlushBlocksNobodyForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := New(dir)
		calls, resume := hang(log, "fdatasync")
		check(t, log.Append(Record{}))
		wantGivesUp(t, "SyncContext", time.Second, func() error { return log.SyncContext(inASecond(t)) },
			errSlowDisk, context.DeadlineExceeded)
		wantGivesUp(t, "SyncContext without a deadline", maxSyncWait,
			func() error { return log.SyncContext(t.Context()) }, errSlowDisk)
		wantGivesUp(t, "Sync", filelock.Timeout, log.Sync, errSlowDisk)
		check(t, log.Append(Record{}))
		wantGivesUp(t, "Close", filelock.Timeout, log.Close, errSlowDisk)
		if calls.Load() != 1 {
			t.Errorf("%d threads are stuck in fdatasync", calls.Load())
		}

		resume()
		check(t, errors.Join(log.Append(Record{}), log.Close()))
		if summary := sound(t, dir); summary.Records != 3 {
			t.Errorf("%+v", summary)
		}
	})
}

func TestHungRotationBlocksNobodyForLong(t *testing.T) {
	for _, op := range []string{"open", "fdatasync", "fsync", "rename"} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			fill(t, dir, 0, 3)
			log := rotating(dir, 0)
			calls, resume := hang(log, op)
			// The first call is held up by the disk, and the second by the step that the first abandoned.
			for range 2 {
				wantGivesUp(t, op, time.Second+grace,
					func() error { return log.AppendContext(inASecond(t), Record{Command: "failed"}) }, errSlowDisk)
			}
			if calls.Load() != 1 {
				t.Errorf("%d threads are stuck in %s", calls.Load(), op)
			}

			resume()
			check(t, errors.Join(log.Append(Record{Command: "last"}), log.Close()))
			if summary, got := sound(t, dir), commands(t, dir, Query{}); summary.Files != 2 || got != "1 2 3 last" {
				t.Errorf("%s: %+v, %s", op, summary, got)
			}
		})
	}
}

func TestConcurrentSyncsShareAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := New(t.TempDir())
		calls, resume := hang(log, "fdatasync")
		var callers sync.WaitGroup
		for range 10 {
			check(t, log.Append(Record{}))
			callers.Go(func() {
				if err := log.Sync(); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		resume()
		callers.Wait()
		// The first flush began before the other nine records were written, so it does not count for them.
		if calls.Load() != 2 {
			t.Errorf("%d flushes, want 2", calls.Load())
		}
		check(t, log.Close())
	})
}
