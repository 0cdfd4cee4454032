//go:build soak

package soak

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// loadClients is enough for a fault to find calls at every stage.
const loadClients = 6

// A load is a group of clients that make calls without a pause, before, during and after a fault.
type load struct {
	*soakServer
	successes []atomic.Int64
	stopping  atomic.Bool
	working   sync.WaitGroup

	mu       sync.Mutex
	failures []supervisor.Result
	// unanswered has the last error of each client that got no result, and gave up.
	unanswered []error
}

// touch runs a command that creates its mark's file on the host. A successful result promises that the start and finish
// records are in the log.
func (c *soakClient) touch(session string) (supervisor.Result, error) {
	mark := c.ledger.newMark()
	result, err := c.bash(context.Background(),
		harness.Arguments{Command: "echo > " + c.server.Path("marks/"+mark), SessionID: session})
	if err == nil && result.Status == supervisor.StatusSuccess {
		c.ledger.enter(mark, owed{id: result.ID, status: result.Status})
	}
	return result, err
}

// startLoad returns when every client is at work.
func (s *soakServer) startLoad(l *ledger, tokens []string) *load {
	s.T.Helper()
	work := &load{soakServer: s, successes: make([]atomic.Int64, len(tokens))}
	for i, c := range s.connectAll(l, tokens) {
		work.working.Go(func() { work.keepCalling(c, &work.successes[i]) })
	}
	s.T.Cleanup(work.halt)
	work.awaitProgress()
	return work
}

func (w *load) keepCalling(c *soakClient, successes *atomic.Int64) {
	defer c.close()
	for answered := true; answered && !w.stopping.Load(); {
		result, err := c.touch("")
		w.mu.Lock()
		switch {
		case err != nil:
			w.unanswered, answered = append(w.unanswered, err), false
		case result.Status == supervisor.StatusSuccess:
			successes.Add(1)
		default:
			w.failures = append(w.failures, result)
		}
		w.mu.Unlock()
	}
}

// awaitProgress waits for several more successes of each client.
func (w *load) awaitProgress() {
	w.T.Helper()
	var goals []int64
	for i := range w.successes {
		goals = append(goals, w.successes[i].Load()+5)
	}
	for i, goal := range goals {
		harness.Eventually(w.T, "every client's calls to succeed", func() bool {
			if _, unanswered := w.sofar(); len(unanswered) > 0 {
				w.T.Fatalf("a call got no result: %v", unanswered[0])
			}
			return w.successes[i].Load() >= goal
		})
	}
}

func (w *load) sofar() (failures []supervisor.Result, unanswered []error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.failures), slices.Clone(w.unanswered)
}

// awaitFailures waits until the fault has made calls fail.
func (w *load) awaitFailures() {
	w.T.Helper()
	harness.Eventually(w.T, "the fault to reach the clients", func() bool {
		failures, unanswered := w.sofar()
		return len(failures) >= 3*len(w.successes) || len(unanswered) > 0
	})
}

func (w *load) halt() {
	w.stopping.Store(true)
	w.working.Wait()
}
