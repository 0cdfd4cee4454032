package output

import (
	"io"
	"sync/atomic"
	"time"
)

// detachTimeout is how long Detach waits for a write that is in progress.
const detachTimeout = 250 * time.Millisecond

// A DetachableWriter passes a job's output to the caller's writer until the call returns. The job may run on after
// that, and the caller's writer must then be left alone.
type DetachableWriter struct {
	w        io.Writer
	detached atomic.Bool
	// writing holds a token for the duration of each write to w. It is a channel rather than a mutex so that Detach
	// can wait for it with a timeout.
	writing chan struct{}
}

// NewDetachableWriter returns a writer that passes its input to w. If w is nil, the input is discarded.
func NewDetachableWriter(w io.Writer) *DetachableWriter {
	d := &DetachableWriter{w: w, writing: make(chan struct{}, 1)}
	d.detached.Store(w == nil)
	return d
}

// Write passes p on and returns the result. After Detach, it discards p and succeeds.
func (d *DetachableWriter) Write(p []byte) (int, error) {
	if d.detached.Load() {
		return len(p), nil
	}
	d.writing <- struct{}{}
	defer func() { <-d.writing }()
	if d.detached.Load() {
		return len(p), nil
	}
	n, err := d.w.Write(p)
	if d.detached.Load() {
		// The caller may close its writer once the call has returned. The error that this gives a stalled write must
		// not reach the job as SIGPIPE.
		return len(p), nil
	}
	return n, err
}

// Detach ensures that no further write to the caller's writer begins. It waits a short time for a write that is in
// progress, and then returns regardless: an io.Writer cannot be interrupted. Such a write stays blocked, and holds up
// the job's stream, until the caller reads from its writer's other end or closes it.
func (d *DetachableWriter) Detach() {
	d.detached.Store(true)
	timeout := time.NewTimer(detachTimeout)
	defer timeout.Stop()
	select {
	case d.writing <- struct{}{}:
		<-d.writing
	case <-timeout.C:
	}
}
