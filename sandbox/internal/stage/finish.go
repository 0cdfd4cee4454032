package stage

import (
	"errors"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// finish removes the host's old files, and takes what was applied out of the set. Any part of it can be repeated
// after a crash.
func (s *Set) finish(j *journal) error {
	if err := s.run(j, pass{visit: cleanUp, durable: true}); err != nil {
		return err
	}
	if j.Result.Remaining == (Counts{}) {
		return s.remove()
	}
	for _, l := range s.layers {
		if err := l.forget(j.Steps[l.index]); err != nil {
			return err
		}
	}
	if err := s.recordOwnCtimes(j); err != nil {
		return err
	}
	for _, l := range s.layers {
		if err := l.prune(); err != nil {
			return err
		}
	}
	return s.endJournal(j)
}

// cleanUp does the last part of one step: it sets an mtime, or deletes the file that was moved aside.
func cleanUp(l *layer, at openStep) error {
	if at.Action == setTime {
		err := at.parent.with(at.name, func(fd int) error {
			if now, err := fstat(fd); err != nil || !now.equals(at.Old) {
				return err
			}
			return l.setMtime(fd, unix.NsecToTimespec(at.New.Mtime))
		})
		if errors.Is(err, unix.EPERM) {
			return nil // Only the file's owner may set its mtime, and its content is right anyway.
		}
		return unlessGone(err)
	}
	return at.parent.walk(at.retired, func(parent *dir, name string, old stamp) error {
		if !old.shared {
			return parent.unlink(name, old)
		}
		// Removing one hard link changes the ctime of the file's other names, which may be staged too.
		return parent.with(name, func(fd int) error {
			if err := parent.unlink(name, old); err != nil {
				return err
			}
			now, err := fstat(fd)
			if err == nil && (now.resembles(at.Old) || !l.touched(old)) {
				l.base.ownCtimes[now.Ino] = now.Ctime
			}
			return err
		})
	})
}

// forget drops the sightings at and beneath the paths that were applied.
func (l *layer) forget(steps []step) error {
	if err := l.loadBaseline(); err != nil {
		return err
	}
	replaced := map[string]bool{}
	for _, st := range steps {
		delete(l.base.seen, string(st.Path))
		replaced[string(st.Path)] = st.Action == replace
	}
	maps.DeleteFunc(l.base.seen, func(p string, _ sighting) bool {
		for p != rootPath && !replaced[p] {
			p = path.Dir(p)
		}
		return p != rootPath
	})
	return nil
}

// recordOwnCtimes records the ctimes that an apply or its rollback left, so that they are not taken for the host's
// changes.
func (s *Set) recordOwnCtimes(j *journal) error {
	err := s.run(j, pass{visit: func(l *layer, at openStep) error {
		note := func(s stamp) { l.base.ownCtimes[s.Ino] = s.Ctime }
		parent, errParent := fstat(at.parent.fd)
		now, err := at.parent.stat(at.name)
		if err := errors.Join(errParent, err); err != nil {
			return err
		}
		if at.Quiet {
			note(parent)
		}
		switch {
		case !now.exists():
		case at.Action == setMode:
			if !l.touched(at.Old) {
				note(now)
			}
		case j.phase != finishing:
			// On a file that was never moved aside, a new ctime is the host's doing.
			if at.Moved && now.resembles(at.Old) {
				note(now)
			}
		case at.Action == setTime || at.Put:
			return at.parent.walk(at.name, func(_ *dir, _ string, s stamp) error {
				if j.asMade(at.step, s) {
					note(s)
				}
				return nil
			})
		}
		return nil
	}})
	if err != nil {
		return err
	}
	// Wait for the clock to tick, so that whatever the host does from now on gets a later ctime.
	fence()
	for _, l := range s.layers {
		if len(j.Steps[l.index]) > 0 {
			if err := l.saveBaseline(); err != nil {
				return err
			}
		}
	}
	return nil
}

// prune removes the staged files that no longer differ from the host's, so that commands see the host's files again.
// No step of it changes what the overlay shows, except that the host's later changes show through.
func (l *layer) prune() error {
	root, err := l.scan(afterApply, true)
	if err != nil {
		return err
	}
	upper, host, err := l.sides()
	if err != nil {
		return err
	}
	defer upper.close()
	defer host.close()
	if err := pruneDir(upper, root); err != nil {
		return err
	}
	_, err = l.scan(afterApply, true)
	return err
}

func pruneDir(d *dir, parent *node) error {
	if parent.opaque {
		// The opaque mark can be removed only when the host has none of the files that it hides.
		if parent.hidesAny() {
			return nil
		}
		if err := d.act(opRemoveXattr, opaqueXattr, ""); err != nil {
			return err
		}
	}
	for _, n := range parent.children {
		if !n.staged.isDir() && n.dirty || n.leftOut != "" {
			continue
		}
		if n.staged.isDir() {
			sub, err := d.sub(n.name)
			if err != nil {
				return err
			}
			err = pruneDir(sub, n)
			sub.close()
			if err != nil {
				return err
			}
		}
		if !n.dirty {
			if err := d.removeAll(n.name); err != nil {
				return err
			}
		}
	}
	return nil
}

// hidesAny reports whether a file of the host is deleted only by the opaque mark of a directory at or above n.
func (n *node) hidesAny() bool {
	return slices.ContainsFunc(n.children, func(c *node) bool {
		return !c.inUpper || c.staged.isDir() && (c.leftOut != "" || c.hidesAny())
	})
}
