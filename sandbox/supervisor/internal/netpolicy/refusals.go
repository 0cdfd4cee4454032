package netpolicy

import (
	"slices"
	"sync"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

// maxRefusals is how many of a job's refusals get a hint, and may become a request for approval. The log has the rest.
const maxRefusals = 5

// Refusals lists what went wrong at the gate while one job ran. It is safe for concurrent use.
type Refusals struct {
	// added has a value if the list has grown since Added was last received from.
	added chan struct{}

	mu     sync.Mutex
	list   []hint.Refusal
	unsent hint.Unsent
}

func newRefusals() *Refusals { return &Refusals{added: make(chan struct{}, 1)} }

func (rs *Refusals) add(r hint.Refusal) {
	if r.Kind == egress.Request {
		rs.noteRequest(r.Event)
	}
	if !r.NeedsHint() {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	isKnown := slices.ContainsFunc(rs.list, func(known hint.Refusal) bool {
		return known.Host == r.Host && known.Reason == r.Reason && known.AllowHost() == r.AllowHost()
	})
	if isKnown || len(rs.list) == maxRefusals {
		return
	}
	rs.list = append(rs.list, r)
	select {
	case rs.added <- struct{}{}:
	default:
	}
}

// List returns the refusals so far.
func (rs *Refusals) List() []hint.Refusal {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.list)
}

// Added returns a channel, for one receiver, that has a value after the list has grown.
func (rs *Refusals) Added() <-chan struct{} { return rs.added }
