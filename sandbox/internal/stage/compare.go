package stage

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// compare sets n.differs and n.conflict: whether the staged path differs from the host's, and whether the host has
// changed it too.
func (s *scanner) compare(in place, n *node, first *sighting) (err error) {
	if n.merges() {
		compareDirs(n, *first)
		return nil
	}
	n.conflict = s.interference(*first, n.host)
	switch {
	case n.staged.isDir() && n.conflict == hostDeleted:
		// The directory may have been copied up only because a command wrote beneath it.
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

// compareDirs compares inodes and modes. It ignores times, which change with every change to an entry.
func compareDirs(n *node, first sighting) {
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

// compareFiles compares two files of the same type. It keeps its result for as long as the staged file is unchanged,
// so a file that was only copied up does not become a change when the host edits the original.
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

	// Wait for the clock to tick, so that a write after the comparison is sure to change the stamp.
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
	// Another user's file that cannot be read can still be replaced, so it counts as different.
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

// firstSight records the host's side of a path that is new in the layer. The command that staged the path may have
// run for long, so it also looks for signs that the host changed the path meanwhile.
func (s *scanner) firstSight(in place, n *node) (sighting, error) {
	first := sighting{Path: rawPath(n.path), Host: n.host}
	switch {
	case s.mode == afterApply || in.hides:
	case n.merges():
		// A change to the entries sets both the mtime and the ctime. A rename or a chmod of the directory sets only
		// the ctime.
		itself := s.touched(n.host) && n.host.Ctime != n.host.Mtime
		first.Late, first.Moved = itself && n.staged.bits() != n.host.bits(), itself && s.touched(in.host)
	case n.host.exists() || in.lower == nil:
	case n.staged.isDir() || n.staged.is(unix.S_IFREG) && !n.staged.shared:
		copied, err := copiedUp(in.upper, n.name)
		if err != nil || !copied {
			return first, err
		}
		// Overlayfs cannot rename a directory that it copied up, so the host had a directory at this path. A file
		// may have been renamed here, which judgeOrphans decides.
		first.Late = n.staged.isDir()
		if !first.Late {
			s.orphans = append(s.orphans, orphan{n, s.touched(in.host)})
		}
	}
	return first, nil
}

// copiedUp reports whether overlayfs made a file by copying one of the host's.
func copiedUp(upper *dir, name string) (bool, error) {
	fd, err := upper.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	_, found, err := upper.xattr(fd, originXattr)
	return found, err
}

// judgeOrphans tells the files that a command renamed from those that the host deleted. The kernel does not tell an
// unprivileged user where a copy came from, so this counts: each rename either moves a file that was staged before,
// or vacates the path of one of the host's files.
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
