package stage

import (
	"errors"

	"golang.org/x/sys/unix"
)

// progress describes the files at a step's three names: its path, and its two temporary names.
type progress struct{ current, fresh, retired stamp }

func (at openStep) progress() (p progress, err error) {
	var errs [3]error
	p.current, errs[0] = at.parent.stat(at.name)
	p.fresh, errs[1] = at.parent.stat(at.fresh)
	p.retired, errs[2] = at.parent.stat(at.retired)
	return p, errors.Join(errs[:]...)
}

func conflictAt(l *layer, st *step, host string) error {
	return &ConflictError{[]Conflict{{l.absolute(string(st.Path)), host}}}
}

func lostConflict(l *layer, st *step) error {
	if st.Action == setTime {
		return nil
	}
	return conflictAt(l, st, hostDeleted)
}

// checkAll runs check on every step, and returns all their conflicts as one.
func (s *Set) checkAll(j *journal, check func(*layer, openStep) error, lost func(*layer, *step) error) error {
	var all ConflictError
	collect := func(err error) error {
		if conflict, ok := errors.AsType[*ConflictError](err); ok {
			all.Conflicts = append(all.Conflicts, conflict.Conflicts...)
			return nil
		}
		return err
	}
	p := pass{visit: func(l *layer, at openStep) error { return collect(check(l, at)) }}
	if lost != nil {
		p.lost = func(l *layer, st *step) error { return collect(lost(l, st)) }
	}
	if err := s.run(j, p); err != nil || len(all.Conflicts) == 0 {
		return err
	}
	return &all
}

// swap puts the new files in place. The host may have changed since the plan was made, days ago if this is a resume.
// So swap checks every step first, and then checks each step again just before it is taken.
func (s *Set) swap(j *journal) error {
	if err := s.checkAll(j, checkSwap, lostConflict); err != nil {
		return err
	}
	return s.run(j, pass{lost: lostConflict, durable: true, visit: func(l *layer, at openStep) error {
		if err := checkSwap(l, at); err != nil {
			return err
		}
		p, err := at.progress()
		switch {
		case err != nil || at.Action == setTime:
			return err
		case at.Action == setMode:
			return at.chmod(at.Old, at.New)
		case at.Old.exists() && !p.retired.exists() && (p.fresh.exists() || !at.Put):
			err = at.parent.act(opRename, at.name, at.retired)
		}
		if err == nil && p.fresh.exists() {
			err = at.parent.act(opRename, at.fresh, at.name)
		}
		return err
	}})
}

// checkSwap returns a *ConflictError if taking a step, or the rest of it, would lose a change of the host's.
func checkSwap(l *layer, at openStep) error {
	p, err := at.progress()
	switch {
	case err != nil || at.Action == setTime:
		return err
	case at.Action == setMode:
		if p.current.Ino != at.Old.Ino || p.current.Mode != at.Old.Mode && p.current.Mode != at.New.Mode {
			return conflictAt(l, at.step, hostChanged)
		}
	case p.fresh.exists() && !p.fresh.resembles(at.New):
		return conflictAt(l, at.step, hostChanged)
	case at.Put && !p.fresh.exists():
		// The swap is done, unless somebody deleted the new file from its temporary name.
		if !p.current.exists() || p.current.Ino == at.Old.Ino && !p.retired.exists() {
			return conflictAt(l, at.step, hostDeleted)
		}
	case !at.Old.exists() || p.retired.exists():
		if at.Put && p.current.exists() {
			return conflictAt(l, at.step, hostCreated)
		}
	case !p.current.exists():
		return conflictAt(l, at.step, hostDeleted)
	case !p.current.resembles(at.Old) || !p.current.shared && !p.current.equals(at.Old):
		return conflictAt(l, at.step, hostChanged)
	case p.current.isDir():
		return at.checkTree(l, func(s stamp) bool { return l.touched(s) && (!s.shared || later(s.Mtime, l.began)) })
	}
	return nil
}

// checkTree returns a conflict if anything at or beneath the step's path is altered.
func (at openStep) checkTree(l *layer, altered func(stamp) bool) error {
	return at.parent.walk(at.name, func(_ *dir, _ string, s stamp) error {
		if altered(s) {
			return conflictAt(l, at.step, hostChanged)
		}
		return nil
	})
}

// chmod gives a directory the mode of to, unless it is no longer as from describes it.
func (at openStep) chmod(from, to stamp) error {
	return unlessGone(at.parent.with(at.name, func(fd int) error {
		if now, err := fstat(fd); err != nil || now.Ino != from.Ino || now.Mode != from.Mode {
			return err
		}
		return at.parent.chmod(fd, to.Mode&^unix.S_IFMT)
	}))
}

// asMade reports whether a file of a step's new tree is still as prepare made it.
func (j *journal) asMade(st *step, s stamp) bool {
	if s.Ino == st.New.Ino {
		return s.resembles(st.New)
	}
	return s.Ctime <= j.Prepared || s.shared && s.Mtime <= j.Prepared
}

// undo reverses the swaps, and leaves the journal as if they had never begun.
func (s *Set) undo(j *journal) error {
	placed := func(at openStep, p progress) bool {
		return at.Put && !p.fresh.exists() && p.current.exists() && (p.retired.exists() || !at.Old.exists())
	}
	err := s.checkAll(j, func(l *layer, at openStep) error {
		p, err := at.progress()
		at.Moved = at.Moved || p.retired.exists()
		switch {
		case err != nil:
			return err
		case placed(at, p) && p.current.Ino != at.New.Ino:
			return conflictAt(l, at.step, hostChanged)
		case placed(at, p):
			return at.checkTree(l, func(s stamp) bool { return !j.asMade(at.step, s) })
		case p.retired.exists() && p.current.exists():
			return conflictAt(l, at.step, hostCreated)
		}
		return nil
	}, nil)
	if err == nil && j.phase != undoing {
		err = s.advance(j, undoing)
	}
	if err != nil {
		return err
	}
	// The error is dropped, because a full disk must not stop a rollback. The record holds only step.Moved. If it is
	// lost and the rollback is interrupted too, the files that were moved back are later reported as conflicts.
	_ = save(s.dir, string(undoing), j)
	err = s.run(j, pass{durable: true, visit: func(_ *layer, at openStep) error {
		p, err := at.progress()
		switch {
		case err != nil:
		case at.Action == setMode:
			err = at.chmod(at.New, at.Old)
		case placed(at, p):
			err = at.parent.act(opRename, at.name, at.fresh)
		}
		if err == nil && p.retired.exists() {
			err = at.parent.act(opRename, at.retired, at.name)
		}
		return err
	}})
	if err != nil {
		return err
	}
	return s.advance(j, preparing)
}
