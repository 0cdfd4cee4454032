package recorder

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
)

// checkInterval is how long the answer of CheckWritable is used again, and how long it waits for the log. Anyone can
// cause a check, so checks must not keep the log's lock busy.
const checkInterval = time.Second

// health is what a Recorder knows of whether its log can be written.
type health struct {
	// hasFailed says that the last write or flush failed.
	hasFailed atomic.Bool

	// mu is held during a check, which checkInterval bounds.
	mu      sync.Mutex
	checked time.Time
	err     error
}

// note takes the outcome of a write or a flush, and returns it. A caller who stopped waiting says nothing of the log.
func (h *health) note(err error) error {
	if !errors.Is(err, context.Canceled) {
		h.hasFailed.Store(err != nil)
	}
	return notWritten(err)
}

// CheckWritable returns an error if a record could not be written now.
func (r *Recorder) CheckWritable() error {
	h := &r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if !r.enabled || time.Since(h.checked) < checkInterval {
		return h.err
	}
	ctx, cancel := context.WithTimeout(context.Background(), checkInterval)
	defer cancel()
	h.err = notWritten(r.log.Check(ctx))
	if h.err == nil && h.hasFailed.Load() {
		// Only a write shows that a failed write would now succeed, and a server that is not ready gets no requests.
		h.err = r.Append(ctx, audit.Record{
			Event: audit.Config, User: policy.SystemUser(), Status: "success", Command: "check the log after a failure",
		})
		if h.err == nil {
			h.err = r.Sync(ctx)
		}
	}
	h.checked = time.Now()
	return h.err
}
