package stage

import (
	"fmt"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Rules say what may not reach the host, or a diff. Paths are absolute, and true for a directory holds for all
// beneath it. A nil function counts as false. The functions are called with Set.mu held, and must not call the Set.
type Rules struct {
	// Protected is asked from the top down: about each staged path, the directories on the way to it, and everything
	// that the host has in a directory that would be deleted or replaced.
	Protected func(path string, staged Staged) bool
	// Masked paths are applied like others, but a diff only names them.
	Masked func(path string) bool
}

// A Kind says what happened to a path.
type Kind string

// The kinds of change.
const (
	Added   Kind = "added"
	Changed Kind = "changed"
	Deleted Kind = "deleted"
)

// A Change is one file. A directory is listed only if its mode changed, or if it is added or deleted with nothing in
// it.
type Change struct {
	Path string
	Kind Kind
	Dir  bool
}

// Counts tally changes.
type Counts struct {
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Deleted int `json:"deleted"`
}

func (c *Counts) add(kind Kind) {
	switch kind {
	case Added:
		c.Added++
	case Changed:
		c.Changed++
	case Deleted:
		c.Deleted++
	}
}

// An Omission is a change that is never applied. Nor is anything beneath it.
type Omission struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Protected says that the path is left out for being protected, which the operator can lift.
	// It is not stored, since it follows from Reason.
	Protected bool `json:"-"`
}

const (
	reasonProtected  = "protected"
	reasonSpecial    = "a device or a socket"
	reasonDeep       = "nested too deeply"
	reasonMount      = "another filesystem is mounted there"
	reasonUnreadable = "not readable"
	reasonHeld       = "the directory that it replaces holds something that is left out"
)

// A Report lists what a set would do to the host.
type Report struct {
	Counts
	Changes []Change
	LeftOut []Omission
}

// A tree is a layer as one scan found it.
type tree struct {
	*layer
	root *node
}

// Changes compares the set with the host. Its cost grows with the size of the set, and not with that of the
// workspace.
func (s *Set) Changes(rules Rules) (Report, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	trees, err := s.scanLayers(quick, rules)
	var report Report
	for _, t := range trees {
		t.changes(t.root, func(_ *node, c Change) {
			report.add(c.Kind)
			report.Changes = append(report.Changes, c)
		})
		report.LeftOut = t.omissions(t.root, report.LeftOut)
	}
	return report, err
}

// scanLayers scans every layer, and marks the paths that the rules protect. s.mu must be held.
func (s *Set) scanLayers(mode scanMode, rules Rules) (trees []tree, err error) {
	if !s.locked || s.removed {
		// The process that holds the set may have added layers, or removed the set.
		if err := s.reload(); err != nil {
			return nil, err
		}
	}
	if err := s.checkWhole(); err != nil {
		return nil, err
	}
	for _, l := range s.layers {
		root, err := l.scan(mode, s.locked)
		if err != nil {
			return nil, fmt.Errorf("reading the changes to %s: %w", l.dir, err)
		}
		trees = append(trees, tree{l, root})
	}
	var failure error
	state, staged := s.stateDir(), Staged{s, &failure}
	for _, t := range trees {
		t.protect(t.root, func(path string) bool {
			return safefile.Within(path, state) || rules.Protected != nil && rules.Protected(path, staged)
		})
	}
	if failure != nil {
		return nil, failure
	}
	return trees, nil
}

// protect leaves out the protected nodes at and beneath n, and holds back the deletion of a directory that has one.
func (t tree) protect(n *node, protected func(string) bool) {
	if protected(t.absolute(n.path)) {
		n.leftOut = reasonProtected
	}
	if n.leftOut != "" {
		return
	}
	for _, child := range n.children {
		t.protect(child, protected)
	}
	stays := func(child *node) bool { return child.held || child.leftOut != "" }
	n.held = !n.staged.isDir() && slices.ContainsFunc(n.children, stays)
}

// changes yields the changes at and beneath n, and reports whether there are any. A deletion comes before the
// addition that takes its place.
func (t tree) changes(n *node, yield func(*node, Change)) (found bool) {
	if !n.dirty || n.leftOut != "" {
		return false
	}
	emit := func(kind Kind, isDir bool) {
		found = true
		yield(n, Change{t.absolute(n.path), kind, isDir})
	}
	hostFile, stagedFile := n.host.exists() && !n.host.isDir(), n.staged.exists() && !n.staged.isDir()
	switch {
	case !n.differs:
	case n.merges() || hostFile && stagedFile:
		emit(Changed, n.merges())
	case hostFile:
		emit(Deleted, false)
	}
	inner := false
	for _, child := range n.children {
		inner = t.changes(child, yield) || inner
	}
	if n.differs && !n.merges() && !n.held {
		if n.host.isDir() && !inner {
			emit(Deleted, true)
		}
		if stagedFile && !hostFile || n.staged.isDir() && !inner {
			emit(Added, n.staged.isDir())
		}
	}
	return found || inner
}

func (t tree) omissions(n *node, list []Omission) []Omission {
	switch {
	case !n.dirty:
		return list
	case n.leftOut != "":
		return append(list, Omission{t.absolute(n.path), n.leftOut, n.leftOut == reasonProtected})
	case n.held && n.staged.exists():
		list = append(list, Omission{Path: t.absolute(n.path), Reason: reasonHeld})
	}
	for _, child := range n.children {
		list = t.omissions(child, list)
	}
	return list
}
