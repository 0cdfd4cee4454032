package stage

import (
	"fmt"
	"path"
)

// A phase is the name of the journal's file. Moving on is a rename, which needs no free space.
type phase string

const (
	// preparing: new files are being made under spare names, and no path of the host has changed.
	preparing phase = "preparing.json"
	// swapping: they are complete. Which of a step's names exist says how far it has come.
	swapping phase = "swapping.json"
	// undoing: the swaps are being reversed.
	undoing phase = "undoing.json"
	// finishing: all is swapped and the old files are going, so there is no way back.
	finishing phase = "finishing.json"
)

// A journal is the whole plan of an apply.
type journal struct {
	phase phase
	// Token makes the spare names ones that no command could have guessed.
	Token string `json:"token"`
	// Paths are those that were chosen.
	Paths []rawPath `json:"paths"`
	// Steps has a list for each layer.
	Steps [][]step `json:"steps"`
	// Prepared is when the new files were complete, as fence gives it.
	Prepared int64  `json:"prepared"`
	Result   Result `json:"result"`
}

type action string

const (
	// replace moves Old aside if there is one, and New in if Put is set. Either may be a whole tree.
	replace action = "replace"
	// setMode changes a folder that stays.
	setMode action = "mode"
	// setTime gives the host's file the mtime of its identical copy.
	setTime action = "time"
)

type step struct {
	Action action  `json:"action"`
	Path   rawPath `json:"path"`
	Old    stamp   `json:"old,omitzero"`
	New    stamp   `json:"new,omitzero"`
	Put    bool    `json:"put,omitzero"`
	// Quiet says that the host had changed nothing in the folder that holds Path.
	Quiet bool `json:"quiet,omitzero"`
	// Moved says that a roll-back found Old under its spare name.
	Moved bool `json:"moved,omitzero"`

	// node is known only to the process that made the plan.
	node *node
}

// A site is a step with its folder open. The spare names lie in that folder too:
// renames then stay on one filesystem, and new files inherit what it hands down.
type site struct {
	*step
	parent               *dir
	name, fresh, retired string
}

func (j *journal) spareName(index int, role string) string {
	return fmt.Sprintf(".cordon-%s-%d.%s", j.Token, index, role)
}

func (s *step) folder() string { return path.Dir(string(s.Path)) }

// phase returns "" when no apply is under way.
func (s *Set) phase() (phase, error) {
	for _, p := range []phase{preparing, swapping, undoing, finishing} {
		if found, err := s.folder.stat(string(p)); err != nil {
			return "", err
		} else if found.exists() {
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
	j, err := load[journal](s.folder, string(p))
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
	if err := s.folder.act(opRename, string(j.phase), string(to)); err != nil {
		return err
	}
	j.phase = to
	return s.folder.sync()
}

func (s *Set) endJournal(j *journal) error {
	if err := s.folder.unlink(string(j.phase), stamp{}); err != nil {
		return err
	}
	return s.folder.sync()
}

// A pass goes over all steps of a journal.
type pass struct {
	visit func(*layer, site) error
	// lost is asked about a step whose folder the host has removed. If it is nil, such steps are skipped.
	lost func(*layer, *step) error
	// durable has the folders synced before the pass ends.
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
			err = p.visit(l, site{st, parent, name, j.spareName(i, "new"), j.spareName(i, "old")})
			if err == nil && p.durable && (i+1 == len(steps) || steps[i+1].folder() != st.folder()) {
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
