package netpolicy

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

// These bound the refusals that get a hint, and may become a request for approval. The log has the rest.
const (
	// A job can add refusalBurst at once, and then one in each refusalInterval.
	refusalBurst, refusalInterval = 5, 10 * time.Second
	// maxRefusals is how many a job keeps. A new one then takes the place of the oldest.
	maxRefusals = 20
	// renewalInterval is how often a repeated refusal counts as news, since its request may have expired.
	renewalInterval = time.Minute
)

// Refusals lists what went wrong at the gate while one job ran. It is safe for concurrent use.
type Refusals struct {
	// Traffic has the connections that were allowed too.
	Traffic Traffic

	// changed has a value if the list has changed since Changed was last received from.
	changed chan struct{}

	mu      sync.Mutex
	list    []listedRefusal
	limiter *rate.Limiter
	unsent  hint.Unsent
}

type listedRefusal struct {
	hint.Refusal
	listed time.Time
}

func newRefusals() *Refusals {
	return &Refusals{changed: make(chan struct{}, 1), limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
}

func (rs *Refusals) add(r hint.Refusal, now time.Time) {
	rs.Traffic.add(r.Event)
	if r.Kind == egress.Request {
		rs.noteRequest(r.Event)
	}
	if !r.NeedsHint() {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	i := slices.IndexFunc(rs.list, func(known listedRefusal) bool {
		return known.Host == r.Host && known.Reason == r.Reason && known.AllowHost() == r.AllowHost()
	})
	if i < 0 {
		hasRoom := rs.limiter.AllowN(now, 1)
		if !hasRoom {
			return
		}
		rs.list = appendLatest(rs.list, listedRefusal{r, now}, maxRefusals)
	} else {
		if now.Sub(rs.list[i].listed) < renewalInterval {
			return
		}
		r.Certain = r.Certain || rs.list[i].Certain
		rs.list[i] = listedRefusal{r, now}
	}
	select {
	case rs.changed <- struct{}{}:
	default:
	}
}

// appendLatest appends an item to a list, and drops the first if there would be more than limit.
func appendLatest[T any](list []T, item T, limit int) []T {
	return append(list[max(0, len(list)+1-limit):], item)
}

// List returns the latest refusals. One that has been renewed differs from its old self at least in its Start.
func (rs *Refusals) List() (list []hint.Refusal) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.list {
		list = append(list, r.Refusal)
	}
	return list
}

// Changed returns a channel, for one receiver, that has a value after the list has changed.
func (rs *Refusals) Changed() <-chan struct{} { return rs.changed }
