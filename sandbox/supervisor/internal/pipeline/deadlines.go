package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A command's timeout counts from its start, so that a slow launch does not cut it short.
// The waits before and after it have deadlines of their own, which follow from that timeout.
const (
	// A request waits for its turn and its sandbox as long as its timeout, within these bounds.
	minSetup, maxSetup = 10 * time.Second, 2 * time.Minute
	// It waits for the log's lock as long as its timeout, within these.
	minLogWait, maxLogWait = time.Second, 5 * time.Second
)

// within returns a timeout, where zero is none, limited to a range.
func within(timeout, shortest, longest time.Duration) time.Duration {
	if timeout <= 0 {
		return longest
	}
	return min(max(timeout, shortest), longest)
}

// errStalled is the cause when a request has waited for as long as it may before it starts.
var errStalled = failure.New(failure.Stalled, "it waited too long; the host may be overloaded, or a filesystem hung")

// withSetupDeadline returns the context for all that a request with this timeout waits for before it starts.
func withSetupDeadline(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, within(timeout, minSetup, maxSetup), errStalled)
}

// withLogDeadline returns the context for writing one record of a request with this timeout.
func withLogDeadline(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, within(timeout, minLogWait, maxLogWait))
}

// endingWith returns a context that also ends when other does, and with its cause.
func endingWith(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// causeOf returns why a caller's context has ended. A deadline counts as one whatever cause the caller gave it.
func causeOf(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return context.Cause(ctx)
}
