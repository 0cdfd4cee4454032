package execlog

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A caller's exec records may take shareBytes of the log at once, and as much again in each shareInterval.
	shareBytes, shareInterval = 16 << 20, time.Hour
	// reservedBytes of those are kept for each job's first exec of a program, so that repeats cannot crowd it out.
	reservedBytes = shareBytes / 4
)

// Shares keeps one caller's exec records from pushing the records of others out of the log. Its zero value is ready for
// use, and it is safe for concurrent use.
type Shares struct {
	mu     sync.Mutex
	byUser map[string]*rate.Limiter
}

// take reports whether the user may write a record of that size, and if so counts it.
func (s *Shares) take(user string, size int, isFirst bool, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	share := s.byUser[user]
	if share == nil {
		s.forgetIdle(now)
		share = rate.NewLimiter(rate.Limit(shareBytes/shareInterval.Seconds()), shareBytes)
		s.byUser[user] = share
	}
	if !isFirst && share.TokensAt(now) < float64(reservedBytes+size) {
		return false
	}
	return share.AllowN(now, size)
}

// forgetIdle drops the shares that are whole again. s.mu must be held.
func (s *Shares) forgetIdle(now time.Time) {
	if s.byUser == nil {
		s.byUser = map[string]*rate.Limiter{}
	}
	for user, share := range s.byUser {
		if share.TokensAt(now) >= shareBytes {
			delete(s.byUser, user)
		}
	}
}
