package sandbox

import (
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/visit"
)

// Most mounts are plain: read-only, with no id mapping and nothing inside them, like the few dozen
// of /etc. libcontainer takes some forty system calls for each, so they are made in one visit,
// when it has done the rest and waits to start the init.

// split returns the entries that libcontainer is to mount, and the plain ones.
func (p plan) split() (rest, plain plan) {
	for i, e := range p {
		cover := p[:i].innermost(e.Path)
		holdsMore := slices.ContainsFunc(p[i+1:], func(inner entry) bool { return safefile.Within(inner.Path, e.Path) })
		// libcontainer makes /dev itself.
		if e.kind == hostEntry && !e.Writable && (!e.AsOwner || !isRoot()) && !holdsMore &&
			(cover == nil || cover.kind == homeEntry) && !safefile.Within(e.Path, "/dev") {
			plain = append(plain, e)
		} else {
			rest = append(rest, e)
		}
	}
	return rest, plain
}

// makeTopMountPoints makes those that lie on the root.
func (l layout) makeTopMountPoints(entries plan) error {
	for _, e := range entries {
		if l.innermost(filepath.Dir(e.Path)) != nil || safefile.Within(e.Path, "/dev") {
			continue
		}
		if err := safefile.MakeMountPoint(l.root(), e.Path[1:], e.kind != hostEntry || e.isDir(), l.owner); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) mountPlain(plain plan) error {
	binds := make([]visit.Bind, len(plain))
	for i, e := range plain {
		binds[i] = visit.Bind{From: visit.Place{Dir: unix.AT_FDCWD, Path: e.Path}, Onto: s.covers.place(e.Path), ReadOnly: true}
	}
	outcomes, err := s.door.Import(binds)
	for i, failure := range outcomes {
		if failure != nil {
			return fmt.Errorf("mounting %s: %w", plain[i].Path, failure)
		}
	}
	return err
}
