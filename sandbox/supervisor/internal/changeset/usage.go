package changeset

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

const (
	// sizePoll is how often a running job's set is measured, unless measuring takes long.
	sizePoll = 100 * time.Millisecond
	// deleteSlack lets a job work in a set that is already too large. Deleting a file takes a little room too.
	deleteSlack = 1 << 20
)

// A Use is one job's use of a session's set.
type Use struct {
	stage *Stage
	set   *stage.Set
	rules stage.Rules
	// maxSize is the size that the job may grow the set to. It is zero for a job that cannot write.
	maxSize int64
}

// Use returns the held set as a job that may write, or not, is to use it.
func (st *Stage) Use(rules stage.Rules, writes bool) *Use {
	st.mu.Lock()
	defer st.mu.Unlock()
	u := &Use{stage: st, set: st.set, rules: rules}
	if writes {
		u.maxSize = cmp.Or(int64(st.store.config.Stage.MaxSize), math.MaxInt64)
		if st.size > u.maxSize {
			u.maxSize = st.size + deleteSlack
		}
	}
	return u
}

// ID returns the set's.
func (u *Use) ID() string { return u.set.Info().ID }

// TooLarge returns the error of a job that has grown the set past stage.max_size.
func (u *Use) TooLarge() *failure.Error {
	return failure.New(failure.StageFull,
		"the staged changes have grown past %v (stage.max_size)", u.stage.store.config.Stage.MaxSize)
}

// Watch follows a job that can write until stop is called, and calls end if the set grows too large.
//
// It also has the set note what the host has at each newly staged path. A conflict is
// a change on the host after that note, so a long job must not put it off until its end.
func (u *Use) Watch(end context.CancelCauseFunc) (stop func()) {
	if u.maxSize == 0 {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for pause, noted := sizePoll, time.Now(); ; {
			select {
			case <-stopping:
				return
			case <-time.After(pause):
			}
			// Files come and go under both walks, so they fail now and then. The next
			// round tries again, and Status reports a failure that lasts to the job's end.
			began := time.Now()
			if size, _ := u.set.Size(); size > u.maxSize {
				end(u.TooLarge())
			}
			// Measuring gets a tenth of the time at most.
			pause = max(sizePoll, 10*time.Since(began))
			if time.Since(noted) > 10*pause {
				_, _ = u.set.Changes(u.rules)
				noted = time.Now()
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// A Status is the state of a set after a job.
type Status struct {
	Report
	// Hints name the first few paths that will be left out, of those that the caller has not been told of.
	Hints      []hint.Hint
	IsTooLarge bool
}

// Status counts and measures the set.
func (u *Use) Status() (Status, error) {
	changes, err := u.set.Changes(u.rules)
	if err != nil {
		return Status{}, err
	}
	status := Status{Report: newReport(u.set.Info(), changes, nil), Hints: u.stage.newOmissions(changes.LeftOut)}
	if u.maxSize == 0 {
		return status, nil
	}
	size, err := u.set.Size()
	if err != nil {
		// Another job may be deleting files. What was measured is still there, so it counts.
		u.stage.store.logger.Debug("a staged set was measured only in part", "set", status.ID, "error", err)
	}
	status.IsTooLarge = size > u.maxSize
	u.stage.mu.Lock()
	defer u.stage.mu.Unlock()
	u.stage.size = size
	return status, nil
}

func (st *Stage) newOmissions(all []stage.Omission) (hints []hint.Hint) {
	st.mu.Lock()
	defer st.mu.Unlock()
	current := map[stage.Omission]bool{}
	for _, omission := range all {
		current[omission] = true
		if len(hints) < hint.MaxPathHints && !st.reported[omission] {
			hints = append(hints, hint.LeftOut(omission.Path, omission.Reason, omission.Protected))
		}
	}
	st.reported = current
	return hints
}
