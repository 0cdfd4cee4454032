package stage

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	rootPath = "."
	// maxDepth bounds the descriptors, the stack and the length of paths. What lies deeper is left out.
	maxDepth = 256
)

// A node is a path that the upper layer holds, or that it hides.
type node struct {
	name, path   string
	host, staged stamp
	children     []*node
	// inUpper is false for a file of the host that is deleted only because a directory above it was deleted or
	// replaced. opaque says that the directory has overlayfs's mark that hides the host's entries.
	inUpper, opaque bool
	// differs says that the path itself is a change, and dirty that it or anything beneath it is.
	differs, dirty bool
	// conflict says what the host did to the path, or is empty.
	conflict string
	// moved says that the host may have renamed another directory to this path. Its files may then not be those that
	// commands saw, however old their ctimes are.
	moved bool
	// leftOut says why neither the path nor anything beneath it is applied.
	leftOut string
	// held marks a directory that cannot be deleted, since something in it is left out.
	held bool
	// chosen marks the nodes that an apply was asked for.
	chosen bool
}

// merges reports whether the path is a directory on both sides.
func (n *node) merges() bool { return n.host.isDir() && n.staged.isDir() }

type scanMode int

const (
	// quick trusts that a file whose times are unchanged is unchanged.
	quick scanMode = iota
	// exact compares contents again, since a write through mmap(2) can leave the times unchanged.
	exact
	// afterApply is for the scan after an apply. Paths are then new to the baseline because of the apply, and not of
	// the host.
	afterApply
)

type scanner struct {
	*layer
	mode scanMode
	// seen replaces the baseline's map of that name, and learned says that it differs enough to be saved.
	seen    map[string]sighting
	learned bool

	// orphans are new paths that were copied up from a file which the host does not have there.
	orphans []orphan
	// vacated counts the host's files that a command may have renamed.
	vacated int
}

type orphan struct {
	*node
	// suspect says that the host has changed the orphan's directory.
	suspect bool
}

// A place is a directory that a scan is passing through. upper or lower is nil if that side has no directory there.
type place struct {
	*node
	upper, lower *dir
	// hides says that the overlay shows none of the host's entries here.
	hides bool
	depth int
}

// scan compares the layer with the host, and brings the baseline up to date. If keep is set, it also saves the
// baseline.
func (l *layer) scan(mode scanMode, keep bool) (*node, error) {
	if err := l.loadBaseline(); err != nil {
		return nil, err
	}
	upper, host, err := l.sides()
	if err != nil {
		return nil, err
	}
	defer upper.close()
	defer host.close()

	s := scanner{layer: l, mode: mode, seen: make(map[string]sighting, len(l.base.seen))}
	root, err := s.visit(place{node: &node{path: rootPath}, upper: upper, lower: host}, rootPath, true)
	if err != nil {
		return nil, err
	}
	s.judgeOrphans()
	s.learned = s.learned || len(s.seen) != len(l.base.seen)
	old := l.base.seen
	l.base.seen = s.seen
	if keep && s.learned {
		if err := l.saveBaseline(); err != nil {
			l.base.seen = old
			return nil, err
		}
	}
	return root, nil
}

func join(parent, name string) string {
	if parent == rootPath {
		return name
	}
	return parent + "/" + name
}

// visit returns the node for an entry of a directory, or nil if a running job has removed the entry meanwhile.
func (s *scanner) visit(in place, name string, inUpper bool) (*node, error) {
	n := &node{name: name, path: join(in.path, name), inUpper: inUpper}
	err := s.examine(in, n)
	switch {
	case gone(err) && n.path != rootPath:
		if first, found := s.base.seen[n.path]; found {
			s.seen[n.path] = first
		}
		return nil, nil
	case errors.Is(err, unix.EXDEV):
		n.leftOut = reasonMount
	case errors.Is(err, unix.EACCES):
		n.leftOut = reasonUnreadable
	case err != nil:
		return nil, fmt.Errorf("%q: %w", name, err)
	}
	if n.leftOut != "" {
		n.differs, n.children = true, nil
	}
	n.dirty = n.differs || slices.ContainsFunc(n.children, isDirty)
	return n, nil
}

func isDirty(n *node) bool { return n.dirty }

// examine fills in a node and its children.
func (s *scanner) examine(in place, n *node) (err error) {
	if n.inUpper {
		if n.staged, err = in.upper.stat(n.name); err != nil {
			return err
		}
		if !n.staged.exists() {
			return errReplaced
		}
		if n.staged.whiteout {
			n.staged = stamp{}
		}
	}
	if n.host, err = in.lower.stat(n.name); err != nil {
		return err
	}
	if n.host.is(unix.S_IFREG) && (!n.staged.is(unix.S_IFREG) || in.hides) {
		s.vacated++
	}
	if n.staged.isDir() || n.host.isDir() {
		if err := s.enter(in, n); err != nil {
			return err
		}
	}

	first, known := s.base.seen[n.path]
	if !known {
		if first, err = s.firstSight(in, n); err != nil {
			return err
		}
	}
	before := first
	first.Inode = n.staged.Ino
	err = s.compare(in, n, &first)
	if n.inUpper {
		s.seen[n.path] = first
		s.learned = s.learned || !known || first != before
	}
	return err
}

// enter visits the entries of a path that is a directory on either side.
func (s *scanner) enter(in place, n *node) (err error) {
	if in.depth > maxDepth {
		n.leftOut = reasonDeep
		return nil
	}
	here := place{node: n, hides: in.hides || !n.staged.isDir(), depth: in.depth + 1}
	var staged, hidden []string
	if n.staged.isDir() {
		if here.upper, err = in.upper.sub(n.name); err != nil {
			return err
		}
		defer here.upper.close()
		mark, _, err := s.xattr(here.upper.fd, opaqueXattr)
		if err != nil {
			return err
		}
		// The kernel ignores the mark on the root, and any other value.
		n.opaque = mark == "y" && n.path != rootPath
		here.hides = here.hides || n.opaque
		if staged, err = here.upper.names(); err != nil {
			return err
		}
		slices.Sort(staged)
	}
	if n.host.isDir() {
		if here.lower, err = in.lower.sub(n.name); err != nil {
			return err
		}
		defer here.lower.close()
		if here.hides {
			if hidden, err = here.lower.names(); err != nil {
				return err
			}
		}
	}

	names := slices.Concat(staged, hidden)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		_, inUpper := slices.BinarySearch(staged, name)
		child, err := s.visit(here, name, inUpper)
		if err != nil {
			return err
		}
		if child != nil {
			n.children = append(n.children, child)
		}
	}
	return nil
}
