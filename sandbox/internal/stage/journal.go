package stage

import (
	"fmt"
	"path"
)

// A phase is a stage of an apply, and the name of the journal's file during it. Moving to the next phase is a
// rename, which needs no free space.
type phase string

const (
	// In preparing, the new files are being made under temporary names, and no path of the host has changed.
	preparing phase = "preparing.json"
	// In swapping, the new files are complete and are being renamed into place. The names that exist show how far
	// each step has come.
	swapping phase = "swapping.json"
	// In undoing, the swaps are being reversed.
	undoing phase = "undoing.json"
	// In finishing, every file is in place and the old ones are being deleted, so there is no way back.
	finishing phase = "finishing.json"
)

// A journal is the whole plan of an apply.
type journal struct {
	phase phase
	// Token is part of the temporary names, so that no command can have guessed them.
	Token string `json:"token"`
	// Paths are the paths that the caller chose to apply.
	Paths []rawPath `json:"paths"`
	// Steps has a list for each layer.
	Steps [][]step `json:"steps"`
	// Prepared is the time at which the new files were complete, as fence returns it.
	Prepared int64  `json:"prepared"`
	Result   Result `json:"result"`
}

type action string

const (
	// replace moves Old aside if there is one, and New in if Put is set. Either may be a whole tree.
	replace action = "replace"
	// setMode changes the mode of a directory that stays.
	setMode action = "mode"
	// setTime gives the host's file the mtime of its identical copy.
	setTime action = "time"
)

// A step is one change to the host. Old is the host's file at Path, and New the file that takes its place.
type step struct {
	Action action  `json:"action"`
	Path   rawPath `json:"path"`
	Old    stamp   `json:"old,omitzero"`
	New    stamp   `json:"new,omitzero"`
	Put    bool    `json:"put,omitzero"`
	// Quiet says that the host had changed nothing in the directory that holds Path.
	Quiet bool `json:"quiet,omitzero"`
	// Moved says that a rollback found Old under its temporary name.
	Moved bool `json:"moved,omitzero"`

	// node is known only to the process that made the plan.
	node *node
}

// An openStep is a step with its parent directory open. fresh and retired are the temporary names of the new file
// and the old one. They lie in the same directory, so that renames stay on one filesystem, and new files inherit the
// directory's group and default ACL.
type openStep struct {
	*step
	parent               *dir
	name, fresh, retired string
}

func (j *journal) tempName(index int, role string) string {
	return fmt.Sprintf(".cordon-%s-%d.%s", j.Token, index, role)
}

func (s *step) parentPath() string { return path.Dir(string(s.Path)) }

// phase returns "" when no apply is under way.
func (s *Set) phase() (phase, error) {
	for _, p := range []phase{preparing, swapping, undoing, finishing} {
		found, err := s.dir.stat(string(p))
		if err != nil {
			return "", err
		}
		if found.exists() {
			return p, nil
		}
	}
	return "", nil
}

// readJournal returns nil when no apply is under way.
func (s *Set) readJournal() (*journal, error) {
	p, err := s.phase()
	if p == "" {
		return nil, err
	}
	j, err := load[journal](s.dir, string(p))
	if err != nil {
		return nil, err
	}
	if len(j.Steps) != len(s.layers) {
		return nil, fmt.Errorf("the journal of the staged set %s does not match its layers", s.id)
	}
	for i, o := range j.Result.LeftOut {
		j.Result.LeftOut[i].Protected = o.Reason == reasonProtected
	}
	j.phase = p
	return &j, nil
}

func (s *Set) advance(j *journal, to phase) error {
	if err := s.dir.act(opRename, string(j.phase), string(to)); err != nil {
		return err
	}
	j.phase = to
	return s.dir.sync()
}

func (s *Set) endJournal(j *journal) error {
	if err := s.dir.unlink(string(j.phase), stamp{}); err != nil {
		return err
	}
	return s.dir.sync()
}

// A pass goes over all steps of a journal.
type pass struct {
	visit func(*layer, openStep) error
	// lost is called for a step whose directory the host has removed. If it is nil, such steps are skipped.
	lost func(*layer, *step) error
	// durable asks for the directories to be synced before the pass ends.
	durable bool
}

func (s *Set) run(j *journal, p pass) error {
	for _, l := range s.layers {
		if len(j.Steps[l.index]) == 0 {
			continue
		}
		if err := l.run(j, p); err != nil {
			return err
		}
	}
	return nil
}

func (l *layer) run(j *journal, p pass) error {
	if err := l.loadBaseline(); err != nil {
		return err
	}
	root, err := l.openPath(l.dir)
	if err != nil {
		return err
	}
	defer root.close()
	var flush flusher
	steps := j.Steps[l.index]
	for i := range steps {
		st := &steps[i]
		parent, name, err := root.parentOf(string(st.Path))
		switch {
		case gone(err) && p.lost == nil:
			continue
		case gone(err):
			err = p.lost(l, st)
		case err == nil:
			err = p.visit(l, openStep{st, parent, name, j.tempName(i, "new"), j.tempName(i, "old")})
			if err == nil && p.durable && (i+1 == len(steps) || steps[i+1].parentPath() != st.parentPath()) {
				err = flush.add(l.access, parent.fd)
			}
			parent.close()
		}
		if err != nil {
			return fmt.Errorf("%q: %w", l.absolute(string(st.Path)), err)
		}
	}
	return flush.finish(root)
}
