package stage

import (
	"errors"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// finish removes the old files, and takes what was applied out of the set. Any part of it can be repeated.
func (s *Set) finish(j *journal) error {
	if err := s.run(j, pass{visit: clearUp, durable: true}); err != nil {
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
	if err := s.claim(j); err != nil {
		return err
	}
	for _, l := range s.layers {
		if err := l.prune(); err != nil {
			return err
		}
	}
	return s.endJournal(j)
}

func clearUp(l *layer, at site) error {
	if at.Action == setTime {
		err := at.parent.with(at.name, func(fd int) error {
			if now, err := fstat(fd); err != nil || !now.equals(at.Old) {
				return err
			}
			return l.setMtime(fd, unix.NsecToTimespec(at.New.Mtime))
		})
		if errors.Is(err, unix.EPERM) {
			return nil // only its owner may, and the file is otherwise right
		}
		return unlessGone(err)
	}
	return at.parent.walk(at.retired, func(parent *dir, name string, old stamp) error {
		if !old.shared {
			return parent.unlink(name, old)
		}
		// This moves the ctime of its other names, which may be staged too.
		return parent.with(name, func(fd int) error {
			if err := parent.unlink(name, old); err != nil {
				return err
			}
			now, err := fstat(fd)
			if err == nil && (now.resembles(at.Old) || !l.touched(old)) {
				l.base.ours[now.Ino] = now.Ctime
			}
			return err
		})
	})
}

// forget drops what the host had at the paths that were applied.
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

// claim notes the ctimes that an apply or its roll-back left, lest they pass for the host's changes.
func (s *Set) claim(j *journal) error {
	err := s.run(j, pass{visit: func(l *layer, at site) error {
		note := func(s stamp) { l.base.ours[s.Ino] = s.Ctime }
		folder, errFolder := fstat(at.parent.fd)
		now, err := at.parent.stat(at.name)
		if err := errors.Join(errFolder, err); err != nil {
			return err
		}
		if at.Quiet {
			note(folder)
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
	// What the host does from now on must get another ctime.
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

// prune removes what no longer differs from the host, so that commands see the host's file again.
// No step of it changes what the overlay shows, except for the host's own later changes.
func (l *layer) prune() error {
	root, err := l.scan(settling, true)
	if err != nil {
		return err
	}
	upper, host, err := l.sides()
	if err != nil {
		return err
	}
	defer upper.close()
	defer host.close()
	if err := pruneFolder(upper, root); err != nil {
		return err
	}
	_, err = l.scan(settling, true)
	return err
}

func pruneFolder(d *dir, folder *node) error {
	if folder.opaque {
		// What a folder hides can be uncovered only once the host has none of it.
		if folder.hidesAny() {
			return nil
		}
		if err := d.act(opRemoveXattr, opaqueXattr, ""); err != nil {
			return err
		}
	}
	for _, n := range folder.children {
		if !n.staged.isDir() && n.dirty || n.leftOut != "" {
			continue
		}
		if n.staged.isDir() {
			sub, err := d.sub(n.name)
			if err != nil {
				return err
			}
			err = pruneFolder(sub, n)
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

// hidesAny reports whether a file of the host is deleted only by an opaque folder at or above n.
func (n *node) hidesAny() bool {
	return slices.ContainsFunc(n.children, func(c *node) bool {
		return !c.inUpper || c.staged.isDir() && (c.leftOut != "" || c.hidesAny())
	})
}
