package audit

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// grace is how long an append goes on waiting after its context has ended.
const grace = 250 * time.Millisecond

var errSlowDisk = errors.New("the disk has not finished writing it; the disk may be overloaded or failing")

// withGrace returns the context for all the waits of one append. It ends grace after ctx does, or after
// filelock.Timeout. The time runs from the start of the call, so the deadlines of queued callers do not add up.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	wait, cancel := context.WithTimeout(context.Background(), filelock.Timeout)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return wait, func() {
		stop()
		cancel()
	}
}

// withCause makes the error of a wait also match ctx.Err, if ctx has ended.
func withCause(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, filelock.ErrTimeout) || errors.Is(err, errSlowDisk)) {
		return fmt.Errorf("%w (%w)", err, ctx.Err())
	}
	return err
}

// A turn is one call's exclusive use of a Log's files.
type turn struct {
	log *Log
	ctx context.Context
	// abandoned is set when the call stopped waiting for a step. It receives when the step has finished.
	abandoned <-chan error
}

// takeTurn waits for the Log's other callers. It takes a free turn even if ctx has ended.
func (l *Log) takeTurn(ctx context.Context) (*turn, error) {
	select {
	case l.busy <- struct{}{}:
		return &turn{log: l, ctx: ctx}, nil
	default:
	}
	select {
	case l.busy <- struct{}{}:
		return &turn{log: l, ctx: ctx}, nil
	case <-ctx.Done():
		return nil, l.stalled()
	}
}

// stalled returns the error for a wait that was given up. It names what the holder of the turn is waiting for.
func (l *Log) stalled() error {
	cause := errSlowDisk
	if l.awaitsFlock.Load() {
		cause = filelock.ErrTimeout
	}
	return fmt.Errorf("%s: %w", filepath.Join(l.path, FileName), cause)
}

// onDisk runs a step that may wait for the disk. Nothing can interrupt an fsync, so the step gets a goroutine, and
// onDisk stops waiting for it when the turn's context ends. The step then keeps the turn until it has finished, which
// lets a hung disk hold up only one such goroutine. So after an error the caller may do nothing but end the turn.
//
// An ordinary append, which only writes to the page cache, has no such step.
func (t *turn) onDisk(step func() error) error {
	t.log.awaitsFlock.Store(false)
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		return err
	case <-t.ctx.Done():
		t.abandoned = done
		return t.log.stalled()
	}
}

// end releases the flock and the turn.
func (t *turn) end() {
	if t.abandoned == nil {
		t.log.release()
		return
	}
	go func() {
		<-t.abandoned // If the step failed, the next call repeats it and reports the failure.
		t.log.release()
	}()
}

func (l *Log) release() {
	l.unlock()
	<-l.busy
}

// lock takes the exclusive flock on l.file. It needs the turn.
func (l *Log) lock(ctx context.Context) error {
	l.awaitsFlock.Store(true)
	if err := filelock.Lock(ctx, l.file, unix.LOCK_EX); err != nil {
		return err
	}
	l.awaitsFlock.Store(false)
	l.isLocked = true
	return nil
}

// unlock releases the flock if this Log holds it. It needs the turn.
func (l *Log) unlock() {
	if l.isLocked {
		// LOCK_UN can fail only on a network file system. The next turn then unlocks again, and so does closing.
		_ = filelock.Unlock(l.file)
		l.isLocked = false
	}
}
