package pipeline

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

const (
	// A caller's first refusalBurst refusals get a record each, and after that one in each refusalInterval. The rest
	// are counted in one record for each interval. So a flood adds about 2 MB to the log in a day.
	refusalBurst, refusalInterval = 50, 30 * time.Second
	// countedRefusalPause delays the answer to a token's refusal that is only counted. A client that tries again at once
	// would otherwise keep cordon itself busy, and no cgroup shares that time out.
	countedRefusalPause = 50 * time.Millisecond
)

// A refusalThrottle keeps refusals that cost their caller nothing from pushing other records out of the log.
type refusalThrottle struct {
	// mu is never held across I/O.
	mu sync.Mutex
	// callers is keyed by the user's name. All who have no valid token share "".
	callers map[string]*refusedCaller
	// total counts all the refusals that got no record.
	total int64
}

type refusedCaller struct {
	limiter *rate.Limiter
	// unrecorded counts the refusals since the last record of a count, and timer will write the next one.
	unrecorded int64
	timer      *time.Timer
	// remote and reason are those of the last.
	remote, reason string
}

// admitRefusal reports whether the record of a refusal is to be written. If not, the refusal has been counted.
func (p *Pipeline) admitRefusal(user, remote, reason string) bool {
	isAdmitted := p.countRefusal(user, remote, reason)
	// A client with no token would only open more connections, and keep each for longer.
	if !isAdmitted && user != "" {
		time.Sleep(countedRefusalPause)
	}
	return isAdmitted
}

// countRefusal is admitRefusal without the pause.
func (p *Pipeline) countRefusal(user, remote, reason string) bool {
	t := &p.refusals
	t.mu.Lock()
	defer t.mu.Unlock()
	caller := t.callers[user]
	if caller == nil {
		caller = &refusedCaller{limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
		t.callers[user] = caller
	}
	if caller.limiter.Allow() {
		return true
	}
	t.total++
	caller.unrecorded++
	caller.remote, caller.reason = remote, reason
	if caller.timer == nil {
		caller.timer = time.AfterFunc(refusalInterval, func() {
			// Once the pipeline is closing, Close writes the record.
			if p.enter() == nil {
				defer p.requests.Done()
				p.recordUnrecorded()
			}
		})
	}
	return false
}

// recordUnrecorded writes a record with the count of each caller that has one.
func (p *Pipeline) recordUnrecorded() {
	t := &p.refusals
	var records []audit.Record
	t.mu.Lock()
	for user, caller := range t.callers {
		if caller.timer == nil {
			continue
		}
		caller.timer.Stop()
		records = append(records, audit.Record{
			Event: audit.Reject, ID: recorder.NewID(), User: user, Status: string(result.Denied), Remote: caller.remote,
			Unrecorded: caller.unrecorded,
			Error: fmt.Sprintf("%d refusals came too fast to be recorded; the last: %s",
				caller.unrecorded, caller.reason),
		})
		caller.unrecorded, caller.timer = 0, nil
	}
	t.mu.Unlock()
	for _, record := range records {
		record.Error = p.stores.Recorder.Text(record.Error, recorder.MaxField)
		p.stores.Recorder.AppendOrLog(context.Background(), record)
	}
}

// UnrecordedRefusals returns how many refusals were only counted.
func (p *Pipeline) UnrecordedRefusals() int64 {
	p.refusals.mu.Lock()
	defer p.refusals.mu.Unlock()
	return p.refusals.total
}
