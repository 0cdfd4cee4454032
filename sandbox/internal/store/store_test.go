package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newStore returns a store that holds 1 at the key "good".
func newStore(t *testing.T) Store[int] {
	t.Helper()
	s := Store[int]{StateDir: filepath.Join(t.TempDir(), "state"), Name: "numbers"}
	check(t, s.Update(func(tx Tx[int]) error { return tx.Put("good", 1) }))
	return s
}

func get(s Store[int], key string) (entry Entry[int], _ error) {
	err := s.View(func(tx Tx[int]) (err error) {
		entry, err = tx.Get(key)
		return err
	})
	return entry, err
}

func TestARecordIsWrittenTouchedAndDeleted(t *testing.T) {
	s := newStore(t)
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	s.Now = func() time.Time { return now }
	for _, change := range []func(Tx[int]) error{
		func(tx Tx[int]) error { return tx.Put("key", 7) },
		func(tx Tx[int]) error { return tx.Touch("key") },
	} {
		now = now.Add(time.Hour)
		check(t, s.Update(change))
		if entry, err := get(s, "key"); err != nil || entry.Record != 7 || !entry.Touched.Equal(now) {
			t.Errorf("got %+v, %v; want 7 at %v", entry, err, now)
		}
	}
	for range 2 {
		check(t, s.Update(func(tx Tx[int]) error { return tx.Delete("key") }))
	}
	if _, err := get(s, "key"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Delete: %v", err)
	}
}

func TestOneBadFileHidesNoOtherRecord(t *testing.T) {
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for name, create := range map[string]func(path string) error{
		"empty":         write(""),
		"truncated":     write(`{"version":1,"rec`),
		"later version": write(`{"version":2,"record":5}`),
		"directory":     func(path string) error { return os.Mkdir(path, 0o700) },
		"FIFO":          func(path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		s := newStore(t)
		path := filepath.Join(s.StateDir, s.Name, "bad.json")
		check(t, create(path))
		check(t, s.View(func(tx Tx[int]) error {
			all, err := tx.All()
			if len(all.Entries) != 1 || all.Entries[0].Key != "good" || len(all.Unreadable) != 1 {
				t.Fatalf("%s: got %+v", name, all)
			}
			if bad := all.Unreadable[0]; !errors.Is(bad, ErrCorrupt) || !strings.Contains(bad.Error(), path) {
				t.Errorf("%s: got %v, want ErrCorrupt with the path", name, bad)
			}
			return err
		}))
	}
}

func TestASymlinkDoesNotLeadOutOfTheStore(t *testing.T) {
	s, outside := newStore(t), newStore(t)
	target := filepath.Join(outside.StateDir, outside.Name, "good.json")
	check(t, os.Symlink(target, filepath.Join(s.StateDir, s.Name, "symlink.json")))
	if entry, err := get(s, "symlink"); err == nil {
		t.Errorf("read %+v through the symlink", entry)
	}
}

func TestUpdatesExcludeEachOther(t *testing.T) {
	s := newStore(t)
	const writers = 8
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			err := s.Update(func(tx Tx[int]) error {
				entry, err := tx.Get("good")
				return errors.Join(err, tx.Put("good", entry.Record+1))
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if entry, err := get(s, "good"); entry.Record != 1+writers {
		t.Errorf("got %+v, %v", entry, err)
	}
}

func TestAHeldLockStopsWritersOnlyAndNotForEver(t *testing.T) {
	s := newStore(t)
	check(t, s.Update(func(Tx[int]) error {
		if _, err := get(s, "good"); err != nil {
			t.Errorf("reading: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := s.UpdateContext(ctx, func(Tx[int]) error { return errors.New("it got the lock") })
		if !errors.Is(err, filelock.ErrTimeout) {
			t.Errorf("writing: %v", err)
		}
		return nil
	}))
}
