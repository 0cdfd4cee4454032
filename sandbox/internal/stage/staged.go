package stage

import (
	"io/fs"
	"path/filepath"
	"slices"
)

// maxRuleRead is far more than any configuration that a rule would judge.
const maxRuleRead = 1 << 20

// Staged lets a rule read what commands wrote, by absolute path, for as long as the
// rule runs. It shows the layers alone, so it is complete only for a folder that is new.
// A link is never followed: a path through one is an error, but not fs.ErrNotExist.
type Staged struct{ set *Set }

// ReadFile returns a regular file of up to 1 MiB.
func (v Staged) ReadFile(path string) (data []byte, err error) {
	err = v.at(path, false, func(parent *dir, name string) (err error) {
		data, err = parent.readFile(name, maxRuleRead)
		return err
	})
	return data, err
}

// Names lists a folder, in order.
func (v Staged) Names(path string) (names []string, err error) {
	err = v.at(path, false, func(parent *dir, name string) error {
		d, err := parent.sub(name)
		if err != nil {
			return err
		}
		defer d.close()
		names, err = d.names()
		return err
	})
	slices.Sort(names)
	return names, err
}

// IsLink reports whether a symbolic link is staged at path.
func (v Staged) IsLink(path string) bool {
	return v.at(path, false, func(parent *dir, name string) error {
		_, err := parent.readlink(name)
		return err
	}) == nil
}

// OnHost reports whether the host has anything at path. If it cannot tell, it says yes.
func (v Staged) OnHost(path string) bool {
	return !gone(v.at(path, true, func(parent *dir, name string) error {
		return parent.with(name, func(int) error { return nil })
	}))
}

func (v Staged) at(path string, onHost bool, use func(*dir, string) error) error {
	path = filepath.Clean(path)
	l := v.set.layerOf(path)
	if l == nil {
		return &fs.PathError{Op: "read staged", Path: path, Err: fs.ErrNotExist}
	}
	side, host, err := l.sides()
	if err != nil {
		return err
	}
	defer side.close()
	defer host.close()
	if onHost {
		side = host
	}
	relative, err := filepath.Rel(l.dir, path)
	if err == nil {
		err = side.at(relative, use)
	}
	if err != nil {
		return &fs.PathError{Op: "read staged", Path: path, Err: err}
	}
	return nil
}
