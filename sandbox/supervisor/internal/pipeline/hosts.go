package pipeline

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// This file asks a person about the hosts that the gate has refused to a job.

const (
	// refusalPause lets a job print its own error about a refused host, which may name the port, before a person is asked.
	refusalPause = 100 * time.Millisecond
	// requestWait is how long a reader of a job's output waits for a request that is being filed.
	requestWait = time.Second
	// maxTold is how many hints are remembered so as not to repeat them.
	maxTold = 1000
)

func (e *execution) networkHints(refusals []hint.Refusal, failed bool) []hint.Hint {
	stdout, _, _ := e.stdout.Text()
	stderr, _, _ := e.stderr.Text()
	return hint.Network(refusals, e.command.Text(), stderr+"\n"+stdout, failed)
}

// requestHosts asks a person about the hosts that the gate refused, and returns the hints about the gate.
func (e *execution) requestHosts(ctx context.Context, res *result.Result, failed bool) []hint.Hint {
	refusals := e.refusals.List()
	if len(refusals) == 0 {
		return nil
	}
	hints := e.networkHints(refusals, failed)
	// A caller that has gone away, or has lost its token, would never hear of the request.
	if ctx.Err() == nil && e.session.Lifetime().Err() == nil {
		e.session.Network.RequestHosts(ctx, e.pipeline.evaluator, hints)
	}
	hints, pendingID := e.session.Network.Annotate(ctx, e.pipeline.evaluator, hints)
	res.ApprovalID = cmp.Or(pendingID, res.ApprovalID)
	return hints
}

// A round is one pass over the refusals of a running job.
type round struct {
	// hints are about the refusals, and their hosts have been requested.
	hints    []hint.Hint
	refusals []hint.Refusal
	// replaced is closed when there is a later round.
	replaced chan struct{}
}

// requestHostsWhileRunning asks a person about each host that the gate refuses, until stop
// is called. Reading the job's output then shows those requests, and files none itself.
// onHint, unless it is nil, gets each hint about the gate once.
func (e *execution) requestHostsWhileRunning(onHint func(text string)) (stop func()) {
	ctx, cancel := context.WithCancel(e.job.Context())
	var latest atomic.Pointer[round]
	latest.Store(&round{replaced: make(chan struct{})})
	e.job.SetExplainer(func() []hint.Hint {
		// The page that has the job's error should have the hint about it too.
		if last := latest.Load(); !slices.Equal(last.refusals, e.refusals.List()) {
			select {
			case <-last.replaced:
			case <-ctx.Done():
			case <-time.After(requestWait):
			}
		}
		hints, _ := e.session.Network.Annotate(ctx, e.pipeline.evaluator, latest.Load().hints)
		return hints
	})

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		told := map[string]bool{}
		for e.awaitRefusal(ctx, latest.Load()) {
			refusals := e.refusals.List()
			next := &round{e.networkHints(refusals, false), refusals, make(chan struct{})}
			if news := e.news(latest.Load(), next); len(news) > 0 {
				// stop lets a round finish, so that a command which ends just then leaves no request half filed.
				e.session.Network.RequestHosts(e.job.Context(), e.pipeline.evaluator, news)
				e.tell(onHint, news, told)
			}
			close(latest.Swap(next).replaced)
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// news returns the hints of the next round that the last one lacks, or whose refusal has been renewed since. So a
// request that has expired is filed again only if the job still wants the host.
func (e *execution) news(last, next *round) []hint.Hint {
	isOld := func(r hint.Refusal) bool { return slices.Contains(last.refusals, r) }
	renewed := e.networkHints(slices.DeleteFunc(slices.Clone(next.refusals), isOld), false)
	return slices.DeleteFunc(slices.Clone(next.hints), func(h hint.Hint) bool {
		return slices.Contains(last.hints, h) && !slices.Contains(renewed, h)
	})
}

// tell gives onHint the hints with the state of their requests, unless told has that very text, and adds them to told.
func (e *execution) tell(onHint func(text string), hints []hint.Hint, told map[string]bool) {
	if onHint == nil {
		return
	}
	if len(told) >= maxTold {
		clear(told)
	}
	annotated, _ := e.session.Network.Annotate(e.job.Context(), e.pipeline.evaluator, hints)
	for _, h := range annotated {
		if !told[h.Text] {
			onHint(h.Text)
		}
		told[h.Text] = true
	}
}

// awaitRefusal waits until another round is due. It returns false if ctx ends first.
func (e *execution) awaitRefusal(ctx context.Context, last *round) bool {
	// A refusal that may be another job's gets a hint only once this job's output names
	// the host. So while there is such a refusal, the output is looked at now and then.
	var recheck <-chan time.Time
	if len(last.hints) < len(last.refusals) {
		recheck = time.After(time.Second)
	}
	// The refusals from before the first round may have been announced already, to the rounds of the job's call.
	if slices.Equal(last.refusals, e.refusals.List()) {
		select {
		case <-ctx.Done():
			return false
		case <-e.refusals.Changed():
		case <-recheck:
		}
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(refusalPause):
		return true
	}
}
