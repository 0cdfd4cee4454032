package stage

// heldLevels is how many directories a walk keeps open. It opens the deeper ones again through "..".
const heldLevels = 64

type level struct {
	// dir is nil while the walk is beneath this level, if the level is deeper than heldLevels.
	dir     *dir
	name    string
	stamp   stamp
	pending []string
}

// walk visits name and all beneath it, each directory after its contents. No depth of tree exhausts its descriptors
// or its stack. It may miss a file that is moved meanwhile.
func (d *dir) walk(name string, visit func(parent *dir, name string, s stamp) error) error {
	stack := []level{{dir: d, pending: []string{name}}}
	defer func() {
		for _, l := range stack[1:] {
			l.dir.close()
		}
	}()
	for len(stack) > 1 || len(stack[0].pending) > 0 {
		var err error
		if top := stack[len(stack)-1]; len(top.pending) > 0 {
			stack, err = descend(stack, visit)
		} else {
			stack, err = ascend(stack, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func descend(stack []level, visit func(*dir, string, stamp) error) ([]level, error) {
	top := &stack[len(stack)-1]
	name := top.pending[0]
	top.pending = top.pending[1:]
	s, err := top.dir.stat(name)
	if err != nil || !s.exists() {
		return stack, err
	}
	if !s.isDir() {
		return stack, visit(top.dir, name, s)
	}
	sub, err := top.dir.sub(name)
	if err != nil {
		return stack, unlessGone(err)
	}
	if len(stack) > heldLevels {
		top.dir.close()
		top.dir = nil
	}
	names, err := sub.names()
	return append(stack, level{sub, name, s, names}), err
}

func ascend(stack []level, visit func(*dir, string, stamp) error) ([]level, error) {
	done, stack := stack[len(stack)-1], stack[:len(stack)-1]
	defer done.dir.close()
	parent := &stack[len(stack)-1]
	if parent.dir == nil {
		above, err := done.dir.sub("..")
		if err != nil {
			return stack[:heldLevels], unlessGone(err)
		}
		// If the directory has been moved, going further up could lead out of the tree.
		if s, err := fstat(above.fd); err != nil || s.Ino != parent.stamp.Ino {
			above.close()
			return stack[:heldLevels], err
		}
		parent.dir = above
	}
	return stack, visit(parent.dir, done.name, done.stamp)
}

func (d *dir) removeAll(name string) error { return d.walk(name, (*dir).unlink) }

// usage returns the bytes on disk of name and all beneath it.
func (d *dir) usage(name string) (size int64, err error) {
	// An empty file takes an inode, and memory in every scan. Counting leastSize for each makes a limit on the size
	// bound their number too.
	const blockSize, leastSize = 512, 1024
	counted := map[uint64]bool{}
	err = d.walk(name, func(_ *dir, _ string, s stamp) error {
		if counted[s.Ino] {
			s.blocks = 0
		}
		size += max(s.blocks*blockSize, leastSize)
		if s.shared {
			counted[s.Ino] = true
		}
		return nil
	})
	return size, err
}
