package egress

import (
	"sync"
	"time"
)

// Refusals cost a job nothing, so these bounds keep it from filling the log with them.
const (
	refusalBurst    = 100
	refusalInterval = 100 * time.Millisecond
)

// A throttle admits refusalBurst refusals at once, and then one each refusalInterval. It counts the rest.
type throttle struct {
	mu sync.Mutex
	// paidUntil is when the refusals admitted so far would have ended, had each taken refusalInterval.
	paidUntil time.Time
	dropped   int64
}

func (t *throttle) admit(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paidUntil.Before(now) {
		t.paidUntil = now
	}
	if t.paidUntil.Sub(now) >= refusalBurst*refusalInterval {
		t.dropped++
		return false
	}
	t.paidUntil = t.paidUntil.Add(refusalInterval)
	return true
}

// takeDropped returns the number of refusals that were not admitted since the last call.
func (t *throttle) takeDropped() (n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, t.dropped = t.dropped, 0
	return n
}
