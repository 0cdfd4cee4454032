package jobs

import (
	"context"
	"io"
	"sync"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// maxQueued bounds the input that a job has not read yet.
const maxQueued = 1 << 20

// An inputQueue is the standard input of a background job.
type inputQueue struct {
	mu      sync.Mutex
	changed sync.Cond
	queued  []byte
	closed  bool
}

func newInputQueue() *inputQueue {
	q := &inputQueue{}
	q.changed.L = &q.mu
	return q
}

func (q *inputQueue) add(text string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed && text != "":
		return failure.New(failure.Conflict, "its input is closed")
	case len(q.queued)+len(text) > maxQueued:
		return failure.New(failure.Capacity, "at most 1 MiB of input can wait for it to read")
	}
	q.queued = append(q.queued, text...)
	q.changed.Broadcast()
	return nil
}

// addWaiting adds a text of any length, whole, as soon as less than maxQueued is waiting to be read.
func (q *inputQueue) addWaiting(ctx context.Context, text string) error {
	stop := context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.changed.Broadcast()
	})
	defer stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	for text != "" {
		switch {
		case q.closed:
			return failure.New(failure.Conflict, "its input is closed")
		case len(q.queued) < maxQueued:
			q.queued, text = append(q.queued, text...), ""
			q.changed.Broadcast()
		case ctx.Err() != nil:
			return failure.New(failure.Capacity, "it has not read the input that it already has: %w", context.Cause(ctx))
		default:
			q.changed.Wait()
		}
	}
	return nil
}

// close makes Read return io.EOF after what is queued.
func (q *inputQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}

// Read waits for input, or for the queue to be closed, as it is at the job's end.
func (q *inputQueue) Read(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queued) == 0 {
		if q.closed {
			return 0, io.EOF
		}
		q.changed.Wait()
	}
	n := copy(p, q.queued)
	q.queued = q.queued[n:]
	q.changed.Broadcast()
	return n, nil
}
