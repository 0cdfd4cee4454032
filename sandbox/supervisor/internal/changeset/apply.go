package changeset

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/internal/store"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

// releaseTimeout is how long a session in another process has to release a set. A session looks once a second.
const releaseTimeout = 3 * time.Second

// Apply carries a set's changes at and beneath the absolute paths, or all, over to the host.
func (s *Store) Apply(ctx context.Context, actor Actor, id string, paths []string) (Applied, error) {
	return s.apply(ctx, actor, id, func(set *stage.Set, rules stage.Rules) (stage.Result, error) {
		return set.Apply(rules, paths...)
	})
}

// ApplyUnchanged is Apply for a set that must still be as Describe found it.
func (s *Store) ApplyUnchanged(
	ctx context.Context, actor Actor, id, fingerprint string, paths []string,
) (Applied, error) {
	return s.apply(ctx, actor, id, func(set *stage.Set, rules stage.Rules) (stage.Result, error) {
		// Taking the set keeps every session from coming between the comparison and the apply.
		if err := set.Take(); err != nil {
			return stage.Result{}, err
		}
		current, err := set.Fingerprint()
		if err != nil {
			return stage.Result{}, err
		}
		if current != fingerprint {
			return stage.Result{}, failure.New(failure.Conflict,
				"a command changed the set meanwhile, so nothing was applied; ask again")
		}
		return set.Apply(rules, paths...)
	})
}

// Resume completes an apply that was interrupted.
func (s *Store) Resume(ctx context.Context, actor Actor, id string) (Applied, error) {
	return s.apply(ctx, actor, id, (*stage.Set).Resume)
}

// RollBack undoes an apply that was interrupted, and leaves its changes staged.
func (s *Store) RollBack(ctx context.Context, actor Actor, id string) error {
	return s.mutateAudited(ctx, actor, id, mutation{"rolling_back", "rolled_back",
		func(set *stage.Set) (*audit.Changes, error) { return nil, set.RollBack() }})
}

// Discard throws a set away.
func (s *Store) Discard(ctx context.Context, actor Actor, id string) error {
	return s.mutateAudited(ctx, actor, id, mutation{"discarding", "discarded",
		func(set *stage.Set) (*audit.Changes, error) { return nil, set.Discard() }})
}

type applyFunc func(*stage.Set, stage.Rules) (stage.Result, error)

func (s *Store) apply(ctx context.Context, actor Actor, id string, apply applyFunc) (applied Applied, _ error) {
	err := s.mutateAudited(ctx, actor, id, mutation{"applying", "applied", func(set *stage.Set) (*audit.Changes, error) {
		rules, err := s.freshRules(set.Info())
		if err != nil {
			return nil, err
		}
		done, err := apply(set, rules)
		applied = Applied{id, audit.Changes(done.Applied), audit.Changes(done.Remaining), done.LeftOut}
		return &applied.Changes, err
	}})
	return applied, err
}

// A mutation is a change to a set, with the statuses of the records before and after it.
type mutation struct {
	before, after string
	do            func(*stage.Set) (*audit.Changes, error)
}

// mutateAudited records the attempt, makes the change, and records the outcome.
func (s *Store) mutateAudited(ctx context.Context, actor Actor, id string, m mutation) error {
	set, err := s.open(ctx, actor, id)
	if err != nil {
		return err
	}
	defer set.Close()
	// Nothing is changed unless the attempt is on disk.
	if err := s.recorder.Append(ctx, event(set.Info(), actor.Name, m.before)); err != nil {
		return err
	}
	if err := s.recorder.Sync(ctx); err != nil {
		return err
	}

	counts, err := m.do(set)
	if errors.Is(err, stage.ErrLive) {
		counts, err = s.mutateOnceReleased(ctx, set, m)
	}
	record := event(set.Info(), actor.Name, m.after)
	record.Changes = counts
	if err != nil {
		err = classify(id, err)
		record.Status, record.Changes, record.Error = "error", nil, s.recorder.Text(err.Error(), recorder.MaxField)
	}
	return errors.Join(err, s.recorder.Append(context.WithoutCancel(ctx), record))
}

// mutateOnceReleased asks the session that holds a set, which may be in another process, to release it.
func (s *Store) mutateOnceReleased(ctx context.Context, set *stage.Set, m mutation) (*audit.Changes, error) {
	id := set.Info().ID
	err := s.releaseRequests.UpdateContext(ctx, func(tx store.Tx[bool]) error { return tx.Put(id, true) })
	if err != nil {
		return nil, errors.Join(stage.ErrLive, err)
	}
	defer func() {
		// A request that stays is harmless: it is too old to count after releaseTimeout.
		_ = s.releaseRequests.View(func(tx store.Tx[bool]) error { return tx.Delete(id) })
	}()
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for ctx.Err() == nil {
		// Each try waits a little for the set's lock.
		if counts, err := m.do(set); !errors.Is(err, stage.ErrLive) {
			return counts, err
		}
	}
	return nil, ErrBusy
}

// IsReleaseRequested reports whether another process is waiting for a set.
func (s *Store) IsReleaseRequested(id string) (requested bool, _ error) {
	err := s.releaseRequests.View(func(tx store.Tx[bool]) error {
		entry, err := tx.Get(id)
		requested = err == nil && s.now().Sub(entry.Touched) < releaseTimeout
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return requested, err
}
