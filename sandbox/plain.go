package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/visit"
)

// Most mounts are plain: read-only, with no id mapping and nothing inside them, like the few dozen
// of /etc. libcontainer takes some forty system calls for each, so they are made by visits, when
// it has done the rest. So are the devices.

func plainDevices() []string {
	return []string{"/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
}

// split returns the entries that libcontainer is to mount, and the plain ones.
func (p plan) split() (rest, plain plan) {
	for i, e := range p {
		cover := p[:i].innermost(e.Path)
		holdsMore := slices.ContainsFunc(p[i+1:], func(inner entry) bool { return safefile.Within(inner.Path, e.Path) })
		// libcontainer has mounts of its own in /dev.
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

// makePlainMountPoints may run beside libcontainer.
func (l layout) makePlainMountPoints(plain plan) error {
	err := l.makeTopMountPoints(plain)
	for _, path := range plainDevices() {
		err = errors.Join(err, safefile.MakeMountPoint(l.root(), path[1:], false, l.owner))
	}
	return err
}

// execWithPlain has the init executed, and makes meanwhile those mounts that the dynamic loader has no use for.
func (s *Sandbox) execWithPlain(plain plan) error {
	bind := func(path string, readOnly bool) visit.Bind {
		return visit.Bind{From: visit.Place{Dir: unix.AT_FDCWD, Path: path}, Onto: s.covers.place(path), ReadOnly: readOnly}
	}
	var before, meanwhile []visit.Bind
	for _, e := range plain {
		if name, inEtc := strings.CutPrefix(e.Path, "/etc/"); inEtc && !strings.HasPrefix(name, "ld") && name != "alternatives" {
			meanwhile = append(meanwhile, bind(e.Path, true))
		} else {
			before = append(before, bind(e.Path, true))
		}
	}
	for _, path := range plainDevices() {
		meanwhile = append(meanwhile, bind(path, false))
	}
	if err := s.importAll(before); err != nil {
		return err
	}
	if err := s.container.Exec(); err != nil {
		return err
	}
	return s.importAll(meanwhile)
}

func (s *Sandbox) importAll(binds []visit.Bind) error {
	outcomes, err := s.door.Import(binds)
	for i, failure := range outcomes {
		if failure != nil {
			return fmt.Errorf("mounting %s: %w", binds[i].From.Path, failure)
		}
	}
	return err
}
