package filelock

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// openTwice returns two open files of one directory, whose locks exclude each other.
func openTwice(t *testing.T) (holder, waiter *os.File) {
	t.Helper()
	dir := t.TempDir()
	holder, errHolder := os.Open(dir)
	waiter, errWaiter := os.Open(dir)
	if err := errors.Join(errHolder, errWaiter); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		holder.Close()
		waiter.Close()
	})
	if err := Lock(t.Context(), holder, unix.LOCK_EX); err != nil {
		t.Fatal(err)
	}
	return holder, waiter
}

func TestLockGivesUpAtTheEarlierDeadline(t *testing.T) {
	for _, limit := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			_, waiter := openTwice(t)
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			began := time.Now()
			err := Lock(ctx, waiter, unix.LOCK_SH)
			if !errors.Is(err, ErrTimeout) || !strings.Contains(err.Error(), waiter.Name()) {
				t.Errorf("got %v, want ErrTimeout with the file's name", err)
			}
			if waited := time.Since(began).Round(time.Second); waited != min(limit, Timeout) {
				t.Errorf("with a limit of %v it waited %v", limit, waited)
			}
		})
	}
}

func TestLockWaitsForTheHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, waiter := openTwice(t)
		unlocked := make(chan error, 1)
		time.AfterFunc(time.Second, func() { unlocked <- Unlock(holder) })
		if err := errors.Join(Lock(t.Context(), waiter, unix.LOCK_EX), <-unlocked); err != nil {
			t.Error(err)
		}
	})
}
