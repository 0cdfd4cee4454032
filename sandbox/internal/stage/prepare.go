package stage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// prepare makes every new file under its temporary name. Everything that needs disk space happens here.
func (s *Set) prepare(j *journal) error {
	if err := save(s.dir, string(preparing), j); err != nil {
		return err
	}
	for _, l := range s.layers {
		if err := l.prepare(j); err != nil {
			return err
		}
	}
	j.Prepared = fence()
	if err := save(s.dir, string(preparing), j); err != nil {
		return err
	}
	return s.advance(j, swapping)
}

// A builder copies staged files to the host. Only contents, modes, mtimes and owners are copied.
type builder struct {
	host                *dir
	upperRoot, hostRoot stamp
	flush               flusher
	// made maps the inode of a staged file with several hard links to the path of its first copy. The other names
	// become hard links to that copy, or each would take the space again.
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
	err = l.run(j, pass{lost: lostConflict, durable: true, visit: func(_ *layer, at openStep) error {
		if !at.Put {
			return nil
		}
		err := upper.at(string(at.Path), func(from *dir, _ string) error {
			return b.build(at.node, from, at.parent, at.fresh, join(at.parentPath(), at.fresh))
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

// build copies n out of the directory from, to name in the directory to. path is the new file's path from the staged
// directory.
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
		return b.buildDir(n, from, to, name, path)
	case unix.S_IFREG:
		return b.buildFile(n, from, to, name)
	case unix.S_IFLNK:
		var target string
		target, err = from.readlink(n.name)
		if err == nil {
			err = to.act(opSymlink, name, target)
		}
	default:
		err = to.act(opMkfifo, name, "")
	}
	if err != nil {
		return err
	}
	return to.with(name, func(fd int) error { return b.setAttributes(fd, n.staged) })
}

func (b *builder) buildDir(n *node, from, to *dir, name, path string) error {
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
	if err := b.setAttributes(target.fd, n.staged); err != nil {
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
		err = b.setAttributes(fd, n.staged)
	}
	if err == nil {
		err = b.flush.add(to.access, fd)
	}
	return errors.Join(err, target.Close())
}

// setAttributes gives a new file the owner, mode and mtime of the staged file.
func (b *builder) setAttributes(fd int, staged stamp) error {
	made, err := fstat(fd)
	if err != nil {
		return err
	}
	if made.kind() != staged.kind() {
		return errReplaced
	}
	if os.Geteuid() == 0 {
		// The upper layer's root has the ids under which commands see the owner of the staged directory. Those ids
		// are mapped back.
		uid, gid := staged.uid, staged.gid
		if uid == b.upperRoot.uid {
			uid = b.hostRoot.uid
		}
		if gid == b.upperRoot.gid {
			gid = b.hostRoot.gid
		}
		chown := func() error { return unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH) }
		if err := b.host.change(chown); err != nil {
			return err
		}
	}
	if !staged.is(unix.S_IFLNK) {
		// A new directory keeps the setgid bit that it inherited from the host's parent directory.
		if err := b.host.chmod(fd, staged.bits()|made.Mode&unix.S_ISGID); err != nil {
			return err
		}
	}
	return b.host.setMtime(fd, unix.NsecToTimespec(staged.Mtime))
}
