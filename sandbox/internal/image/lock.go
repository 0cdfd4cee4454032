package image

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// lockDir opens and locks a directory. Its error is filelock.ErrTimeout if another holder stays, and fs.ErrNotExist
// if the directory is missing, or was renamed or removed before the lock came.
func lockDir(ctx context.Context, dir string, how int) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = filelock.Lock(ctx, file, how)
	if err == nil {
		err = checkStillAt(file, dir)
	}
	if err != nil {
		release(file)
		return nil, err
	}
	return file, nil
}

// tryLockDir is lockDir for an exclusive lock, without a wait.
func tryLockDir(dir string) (*os.File, error) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return lockDir(ended, dir, unix.LOCK_EX)
}

func checkStillAt(file *os.File, path string) error {
	opened, errOpened := file.Stat()
	current, errCurrent := os.Lstat(path)
	err := errors.Join(errOpened, errCurrent)
	if err == nil && !os.SameFile(opened, current) {
		return fs.ErrNotExist
	}
	return err
}

// release unlocks first, because a child that another thread has just forked shares the descriptor until it execs.
func release(lock *os.File) {
	// Unlocking fails only if the file is closed already, and then it holds no lock.
	_ = filelock.Unlock(lock)
	lock.Close()
}
