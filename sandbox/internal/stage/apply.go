package stage

import (
	"errors"
	"fmt"
	"strings"
)

// A Result says what an apply did. If Remaining is zero, the set has been removed, along with the changes that were
// left out.
type Result struct {
	Applied   Counts     `json:"applied"`
	Remaining Counts     `json:"remaining"`
	LeftOut   []Omission `json:"left_out"`
}

// A Conflict is a staged path that the host has "changed", "created" or "deleted" since the stage began.
type Conflict struct{ Path, Host string }

// A ConflictError names the paths at which going on would lose what the host did.
type ConflictError struct{ Conflicts []Conflict }

func (e *ConflictError) Error() string {
	const shown = 10
	var parts []string
	for _, c := range e.Conflicts[:min(shown, len(e.Conflicts))] {
		parts = append(parts, fmt.Sprintf("%s %q", c.Host, c.Path))
	}
	if more := len(e.Conflicts) - shown; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return "conflict: since the stage began, the host " + strings.Join(parts, ", ")
}

var (
	errNotInterrupted = errors.New("no apply of the staged set was interrupted")
	errOnlyResume     = errors.New("every change is in place and the old files are going, so it can only be resumed")
)

// Apply makes on the host the changes at and beneath the absolute paths, or all changes if no path is named. The
// rest stay staged. The set's sandboxes must be closed.
//
// After an error the host is as it was, unless the error is ErrHalfApplied.
func (s *Set) Apply(rules Rules, paths ...string) (Result, error) {
	return s.exclusively(func(j *journal) (Result, error) {
		if j != nil {
			return Result{}, ErrHalfApplied
		}
		return s.apply(rules, paths)
	})
}

// Resume completes an apply that was interrupted. Its errors are like those of Apply.
func (s *Set) Resume(rules Rules) (Result, error) {
	return s.exclusively(func(j *journal) (Result, error) {
		switch {
		case j == nil:
			return Result{}, errNotInterrupted
		case j.phase == swapping || j.phase == finishing:
			if err := s.complete(j); err != nil {
				return Result{}, s.interrupted(err)
			}
			return j.Result, nil
		}
		// The new files may be incomplete, so they are made again.
		if err := s.rollBack(j); err != nil {
			return Result{}, s.interrupted(err)
		}
		var paths []string
		for _, path := range j.Paths {
			paths = append(paths, string(path))
		}
		return s.apply(rules, paths)
	})
}

// RollBack undoes an apply that was interrupted, and leaves all its changes staged. It refuses if that would lose an
// edit to a file that is already applied; the user can move that file away first. It also refuses if only the
// clean-up remains, which Resume does.
func (s *Set) RollBack() error {
	_, err := s.exclusively(func(j *journal) (Result, error) {
		switch {
		case j == nil:
			return Result{}, errNotInterrupted
		case j.phase == finishing:
			return Result{}, s.interrupted(errOnlyResume)
		}
		return Result{}, s.interrupted(s.rollBack(j))
	})
	return err
}

// exclusively takes every lock, and calls act with the journal of an interrupted apply, or with nil.
func (s *Set) exclusively(act func(*journal) (Result, error)) (Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.own(); err != nil {
		return Result{}, err
	}
	unlock, err := s.lockLayers()
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	j, err := s.readJournal()
	if err != nil {
		return Result{}, err
	}
	result, err := act(j)
	if err != nil {
		// The baselines in memory may be ahead of those on disk, so they are read again when next needed.
		for _, l := range s.layers {
			l.base = nil
		}
	}
	return result, err
}

// interrupted adds ErrHalfApplied to err if the set still has a journal, or if that cannot be checked.
func (s *Set) interrupted(err error) error {
	if err != nil && !s.removed && s.checkWhole() != nil {
		return fmt.Errorf("%w (%w)", ErrHalfApplied, err)
	}
	return err
}

func (s *Set) apply(rules Rules, paths []string) (Result, error) {
	trees, err := s.scanLayers(exact, rules)
	if err != nil {
		return Result{}, err
	}
	j, err := makeJournal(trees, paths)
	if err != nil {
		return Result{}, err
	}
	err = s.prepare(j)
	if err == nil {
		err = s.complete(j)
	}
	if err == nil {
		return j.Result, nil
	}
	if j.phase != finishing {
		err = errors.Join(err, s.rollBack(j))
	}
	return Result{}, s.interrupted(err)
}

// complete takes an apply from the phase swapping or finishing to its end.
func (s *Set) complete(j *journal) error {
	if j.phase == swapping {
		if err := s.swap(j); err != nil {
			return err
		}
		if err := s.advance(j, finishing); err != nil {
			return err
		}
	}
	err := s.finish(j)
	if s.removed {
		return nil // The host has every change, and Sweep removes what is left of the set's directory.
	}
	return err
}

func (s *Set) rollBack(j *journal) error {
	if j.phase != preparing {
		if err := s.undo(j); err != nil {
			return err
		}
	}
	removeFresh := func(_ *layer, at openStep) error { return at.parent.removeAll(at.fresh) }
	if err := s.run(j, pass{visit: removeFresh, durable: true}); err != nil {
		return err
	}
	if err := s.recordOwnCtimes(j); err != nil {
		return err
	}
	return s.endJournal(j)
}
