package ci

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestPrivateDirLockHasADeadline(t *testing.T) {
	path := t.TempDir()
	holder, waiter := privateDirAt(path), privateDirAt(path)
	if err := holder.acquire(lockTimeout); err != nil {
		t.Fatal(err)
	}
	if err := waiter.acquire(3 * lockRetry); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with the lock held: %v", err)
	}
	if err := errors.Join(holder.lock.Close(), waiter.acquire(lockTimeout), waiter.lock.Close()); err != nil {
		t.Errorf("with the lock free: %v", err)
	}
}

func TestSweepRemovesOnlyUnlockedDirectories(t *testing.T) {
	parent := t.TempDir()
	live, dead := filepath.Join(parent, privatePrefix+"live"), filepath.Join(parent, privatePrefix+"dead")
	holder := privateDirAt(live)
	err := errors.Join(os.MkdirAll(live+"/copy", 0o700), os.MkdirAll(dead+"/copy", 0o700), holder.acquire(lockTimeout))
	if err != nil {
		t.Fatal(err)
	}
	defer holder.lock.Close()
	sweep(parent)
	if left, err := os.ReadDir(parent); err != nil || len(left) != 1 || left[0].Name() != filepath.Base(live) {
		t.Errorf("left %v (%v)", left, err)
	}
}
