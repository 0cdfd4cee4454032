package fleet

import (
	"context"
	"time"
)

// Hold keeps AwaitIdle waiting until release is called, once. Each sandbox has a hold, and so has each request that is
// being forwarded. Whoever is to create a sandbox takes the hold first, and then checks IsDraining.
func (f *Fleet) Hold() (release func()) {
	f.holds.Add(1)
	return func() { f.holds.Add(-1) }
}

// Drain has IsDraining report true from now on.
func (f *Fleet) Drain() { f.isDraining.Store(true) }

// IsDraining reports whether this pod is to leave new sandboxes to the others.
func (f *Fleet) IsDraining() bool { return f.isDraining.Load() }

// AwaitIdle returns when there is no hold, or ctx has ended.
func (f *Fleet) AwaitIdle(ctx context.Context) {
	const poll = 50 * time.Millisecond
	for f.holds.Load() > 0 && ctx.Err() == nil {
		time.Sleep(poll)
	}
}
