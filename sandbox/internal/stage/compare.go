package stage

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// compare decides whether a path differs, and whether the host is in the way.
func (s *scanner) compare(in place, n *node, first *sighting) (err error) {
	if n.merges() {
		compareFolders(n, *first)
		return nil
	}
	n.conflict = s.interference(*first, n.host)
	switch {
	case n.staged.isDir() && n.conflict == hostDeleted:
		// A command may only have passed through it.
		n.differs = slices.ContainsFunc(n.children, isDirty)
	case n.staged.kind() != n.host.kind():
		n.differs = !first.Same || !first.Compared.equals(n.staged)
	case n.staged.exists():
		err = s.compareFiles(in, n, first)
	}
	switch n.staged.kind() {
	case unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK:
		n.leftOut = reasonSpecial
	}
	return err
}

// compareFolders goes by identity and mode, since any change to an entry moves a folder's times.
func compareFolders(n *node, first sighting) {
	n.moved = first.Moved
	switch {
	case !first.Host.isDir():
		n.differs, n.conflict = true, hostCreated
	case first.Host.Ino != n.host.Ino:
		n.conflict = hostChanged
	case n.staged.bits() != first.Host.bits() && n.staged.bits() != n.host.bits():
		n.differs = true
		if first.Late || n.host.bits() != first.Host.bits() {
			n.conflict = hostChanged
		}
	}
}

// compareFiles keeps its verdict for as long as the staged file stays as it is. So
// one that was only copied up does not turn into a change when the host edits its own.
func (s *scanner) compareFiles(in place, n *node, first *sighting) (err error) {
	if first.Compared.equals(n.staged) && (s.mode == quick || n.conflict != "") {
		n.differs = !first.Same
		return nil
	}
	dropsBit := n.host.Mode&^n.staged.Mode&setIDBits != 0
	if n.staged.bits() != n.host.bits() || dropsBit || n.staged.Size != n.host.Size {
		n.differs = true
		return nil
	}

	// A write within the same tick would otherwise leave the stamp as it is.
	awaitTick(n.staged.Ctime)
	same := true
	switch n.staged.kind() {
	case unix.S_IFREG:
		same, err = sameContent(in.upper, in.lower, n.name, n.staged.Size)
	case unix.S_IFLNK:
		staged, errStaged := in.upper.readlink(n.name)
		host, errHost := in.lower.readlink(n.name)
		same, err = staged == host, errors.Join(errStaged, errHost)
	}
	// Someone else's file can be replaced without being read.
	if errors.Is(err, unix.EACCES) {
		same, err = false, nil
	}
	if err == nil {
		n.differs = !same
		if !first.Compared.equals(n.staged) || first.Same != same {
			first.Compared, first.Same = n.staged, same
		}
	}
	return err
}

// firstSight notes the host's side of a path. The command that staged it may have
// run for long, so it also looks for signs that the host got there in between.
func (s *scanner) firstSight(in place, n *node) (sighting, error) {
	first := sighting{Path: rawPath(n.path), Host: n.host}
	switch {
	case s.mode == settling || in.hides:
	case n.merges():
		// A change of entries sets both times. Being renamed, like chmod, sets only the one.
		itself := s.touched(n.host) && n.host.Ctime != n.host.Mtime
		first.Late, first.Moved = itself && n.staged.bits() != n.host.bits(), itself && s.touched(in.host)
	case n.host.exists() || in.lower == nil:
	case n.staged.isDir() || n.staged.is(unix.S_IFREG) && !n.staged.shared:
		copied, err := copiedUp(in.upper, n.name)
		if err != nil || !copied {
			return first, err
		}
		// An overlay cannot rename a folder that it copied up, so the host had this one.
		if first.Late = n.staged.isDir(); !first.Late {
			s.orphans = append(s.orphans, orphan{n, s.touched(in.host)})
		}
	}
	return first, nil
}

func copiedUp(upper *dir, name string) (bool, error) {
	fd, err := upper.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	_, found, err := upper.xattr(fd, originXattr)
	return found, err
}

// judgeOrphans tells files that a command renamed from those that the host deleted.
// The kernel does not tell an ordinary user where a copy came from, so this counts:
// each rename either moves a file that was staged before, or vacates one of the host's.
func (s *scanner) judgeOrphans() {
	if len(s.orphans) <= s.vacated {
		return
	}
	staged := map[uint64]bool{}
	for _, before := range s.base.seen {
		staged[before.Inode] = true
	}
	orphans := slices.DeleteFunc(s.orphans, func(o orphan) bool { return staged[o.staged.Ino] })
	if len(orphans) <= s.vacated {
		return
	}
	for _, o := range orphans {
		if o.suspect {
			first := s.seen[o.path]
			first.Late, o.conflict = true, hostDeleted
			s.seen[o.path] = first
		}
	}
}
