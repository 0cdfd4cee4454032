package pathguard

import (
	"fmt"
	"sync"
	"time"
)

// Writing announces a job that can write. Call it after Refresh, before the job starts.
// When the job has ended, call Sweep and then done, whether or not Sweep succeeded.
func (t *Tracker) Writing() (done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.jobMayHaveWritten() {
		t.writingSince = time.Now()
	}
	endPeriod, err := t.beginPeriod()
	if err != nil {
		return nil, fmt.Errorf("cannot note that a command of the CI job writes: %w", err)
	}
	if err := t.announce(); err != nil {
		endPeriod()
		return nil, fmt.Errorf("cannot tell other sessions that a command writes: %w", err)
	}
	t.writers++
	t.hadWriter = true
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		endPeriod()
		t.writers--
		if t.writers == 0 {
			t.announcement.Close()
		}
	}), nil
}

// announce tells other sessions that a job can write to the mounts. t.mu must be held.
func (t *Tracker) announce() (err error) {
	if t.writers == 0 {
		t.announcement, err = t.held.OpenWriters()
	}
	for _, root := range t.roots {
		if root.Writable && err == nil {
			err = t.announcement.Announce(root.Path)
		}
	}
	if err != nil && t.writers == 0 {
		t.announcement.Close()
	}
	return err
}

// Check does what must not wait until the running jobs end: it puts switches back, and quarantines. It returns
// the private copies, some of which may be new. Its error does not keep the jobs from going on, and
// the moves are real even then.
func (t *Tracker) Check() (copies []Restriction, moves []Move, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writers == 0 {
		return nil, nil, nil
	}
	scans, err := t.scanChanged(duringJob)
	for _, s := range scans {
		moves = append(moves, s.moves...)
		for _, r := range s.restrictions {
			if r.Kind == Private {
				copies = append(copies, r)
			}
		}
	}
	return copies, moves, err
}

// Sweep moves aside the protected paths that have appeared while a job could write, and reports
// those that have been replaced.
//
// After an error, some may still be in place. Every later Sweep or Refresh tries again, also
// once the job has ended. The moves are real even after an error, and must be reported.
func (t *Tracker) Sweep() ([]Move, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refresh(afterJob)
}

// jobMayHaveWritten reports whether a job could have changed files since the last successful
// scan. t.mu must be held.
func (t *Tracker) jobMayHaveWritten() bool { return t.writers > 0 || t.unswept }
