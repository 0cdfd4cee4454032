// Package filelock takes flock(2) locks with a deadline.
//
// A blocking flock cannot be interrupted, and its holder may be a process that
// was stopped. So this package only ever uses LOCK_NB, and tries again.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Timeout is the longest that Lock waits. Cordon holds its locks for a write and an fsync at most.
const Timeout = 5 * time.Second

// ErrTimeout says that another process held a lock for the whole of the wait.
var ErrTimeout = errors.New("another process holds its lock; a cordon may be stopped or stuck")

// Lock locks f in the mode how, which is unix.LOCK_EX or unix.LOCK_SH. It gives up
// when ctx ends or after Timeout, with an error that names the file and is ErrTimeout.
// It always tries once, even if ctx has already ended.
func Lock(ctx context.Context, f *os.File, how int) error {
	const firstPause, longestPause = 50 * time.Microsecond, 5 * time.Millisecond
	deadline := time.Now().Add(Timeout)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, unix.EINTR) {
			return &os.PathError{Op: "flock", Path: f.Name(), Err: err}
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("%s: %w", f.Name(), ErrTimeout)
		}
		time.Sleep(pause)
	}
}

// Unlock releases the lock on f. Closing f releases it too.
func Unlock(f *os.File) error {
	return os.NewSyscallError("flock", unix.Flock(int(f.Fd()), unix.LOCK_UN))
}
