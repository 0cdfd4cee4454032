package stage

import (
	"errors"
	"fmt"
	"strings"
)

// A Result says what an apply did. If Remaining is zero the set is gone, with what was left out.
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

var errNotInterrupted = errors.New("no apply of the staged set was interrupted")

// Apply carries the changes at and beneath the absolute paths over to the host, or
// all if none is named. The rest stay staged. The set's sandboxes must be closed.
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

// RollBack undoes an apply that was interrupted, and leaves all its changes staged.
// It refuses if that would lose an edit to a file already applied, which can be moved
// away first; or if only the clearing up remains, which Resume does.
func (s *Set) RollBack() error {
	_, err := s.exclusively(func(j *journal) (Result, error) {
		switch {
		case j == nil:
			return Result{}, errNotInterrupted
		case j.phase == finishing:
			return Result{}, s.interrupted(errors.New("every change is in place and the old files are going, so it can only be resumed"))
		}
		return Result{}, s.interrupted(s.rollBack(j))
	})
	return err
}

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
		// What is in memory may be ahead of the disk.
		for _, l := range s.layers {
			l.base = nil
		}
	}
	return result, err
}

// interrupted adds ErrHalfApplied to err, if that is how it left the set.
func (s *Set) interrupted(err error) error {
	if err != nil && !s.removed && s.checkWhole() != nil {
		return fmt.Errorf("%w (%w)", ErrHalfApplied, err)
	}
	return err
}

func (s *Set) apply(rules Rules, paths []string) (Result, error) {
	trees, err := s.survey(exact, rules)
	if err != nil {
		return Result{}, err
	}
	j, err := makeJournal(trees, paths)
	if err != nil {
		return Result{}, err
	}
	if err = s.prepare(j); err == nil {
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
		return nil // the host is complete, and a sweep takes what is left of the set's folder
	}
	return err
}

func (s *Set) rollBack(j *journal) error {
	if j.phase != preparing {
		if err := s.undo(j); err != nil {
			return err
		}
	}
	if err := s.run(j, pass{visit: func(_ *layer, at site) error { return at.parent.removeAll(at.fresh) }, durable: true}); err != nil {
		return err
	}
	if err := s.claim(j); err != nil {
		return err
	}
	return s.endJournal(j)
}
