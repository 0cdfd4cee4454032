package stage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// prepare makes every new file under its spare name. All that needs space happens here.
func (s *Set) prepare(j *journal) error {
	if err := save(s.folder, string(preparing), j); err != nil {
		return err
	}
	for _, l := range s.layers {
		if err := l.prepare(j); err != nil {
			return err
		}
	}
	j.Prepared = fence()
	if err := save(s.folder, string(preparing), j); err != nil {
		return err
	}
	return s.advance(j, swapping)
}

// A builder copies staged files to the host. Only contents, modes, mtimes and owners go with them.
type builder struct {
	host                *dir
	upperRoot, hostRoot stamp
	flush               flusher
	// made has the first copy of each file with several names, each of which would otherwise take its space anew.
	made map[uint64]string
}

func (l *layer) prepare(j *journal) error {
	upper, host, err := l.sides()
	if err != nil {
		return err
	}
	defer upper.close()
	defer host.close()
	upperRoot, errUpper := fstat(upper.fd)
	hostRoot, errHost := fstat(host.fd)
	if err := errors.Join(errUpper, errHost); err != nil {
		return err
	}
	b := builder{host: host, upperRoot: upperRoot, hostRoot: hostRoot, made: map[uint64]string{}}
	err = l.run(j, pass{lost: lostConflict, durable: true, visit: func(_ *layer, at site) error {
		if !at.Put {
			return nil
		}
		err := upper.at(string(at.Path), func(from *dir, _ string) error {
			return b.build(at.node, from, at.parent, at.fresh, join(at.folder(), at.fresh))
		})
		if err == nil {
			at.New, err = at.parent.stat(at.fresh)
		}
		return err
	}})
	if err != nil {
		return err
	}
	return b.flush.finish(host)
}

// build copies n from one folder to name in another. path leads there from the host's root.
func (b *builder) build(n *node, from, to *dir, name, path string) (err error) {
	if first, found := b.made[n.staged.Ino]; found {
		err := b.host.at(first, func(parent *dir, firstName string) error {
			_, err := to.do(call{Op: opLink, Name: []byte(name), Other: []byte(firstName)}, to.fd, parent.fd)
			return err
		})
		// A filesystem without hard links gets a copy.
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EMLINK) && !errors.Is(err, unix.EXDEV) {
			return err
		}
	}
	if n.staged.shared {
		b.made[n.staged.Ino] = path
	}

	switch n.staged.kind() {
	case unix.S_IFDIR:
		return b.buildFolder(n, from, to, name, path)
	case unix.S_IFREG:
		return b.buildFile(n, from, to, name)
	case unix.S_IFLNK:
		var target string
		if target, err = from.readlink(n.name); err == nil {
			err = to.act(opSymlink, name, target)
		}
	default:
		err = to.act(opMkfifo, name, "")
	}
	if err != nil {
		return err
	}
	return to.with(name, func(fd int) error { return b.dress(fd, n.staged) })
}

func (b *builder) buildFolder(n *node, from, to *dir, name, path string) error {
	if err := to.act(opMkdir, name, ""); err != nil {
		return err
	}
	source, err := from.sub(n.name)
	if err != nil {
		return err
	}
	defer source.close()
	target, err := to.sub(name)
	if err != nil {
		return err
	}
	defer target.close()
	for _, child := range n.children {
		if child.taken() {
			if err := b.build(child, source, target, child.name, join(path, child.name)); err != nil {
				return err
			}
		}
	}
	if err := b.dress(target.fd, n.staged); err != nil {
		return err
	}
	return b.flush.add(to.access, target.fd)
}

func (b *builder) buildFile(n *node, from, to *dir, name string) error {
	source, err := from.file(n.name)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.create(name)
	if err != nil {
		return err
	}
	fd := int(target.Fd())
	err = to.change(func() error { return copyContent(target, source, n.staged.Size) })
	if err == nil {
		err = b.dress(fd, n.staged)
	}
	if err == nil {
		err = b.flush.add(to.access, fd)
	}
	return errors.Join(err, target.Close())
}

// dress gives a new file the staged one's owner, mode and mtime.
func (b *builder) dress(fd int, staged stamp) error {
	made, err := fstat(fd)
	if err != nil {
		return err
	}
	if made.kind() != staged.kind() {
		return errReplaced
	}
	if os.Geteuid() == 0 {
		// The upper layer's root has the ids under which commands see the directory's owner.
		uid, gid := staged.uid, staged.gid
		if uid == b.upperRoot.uid {
			uid = b.hostRoot.uid
		}
		if gid == b.upperRoot.gid {
			gid = b.hostRoot.gid
		}
		if err := b.host.change(func() error { return unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH) }); err != nil {
			return err
		}
	}
	if !staged.is(unix.S_IFLNK) {
		// A folder keeps the setgid bit that the host's own handed down.
		if err := b.host.chmod(fd, staged.bits()|made.Mode&unix.S_ISGID); err != nil {
			return err
		}
	}
	return b.host.setMtime(fd, unix.NsecToTimespec(staged.Mtime))
}
