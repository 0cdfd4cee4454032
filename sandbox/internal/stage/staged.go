package stage

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// maxRuleRead is far more than the size of any configuration file that a rule would judge.
const maxRuleRead = 1 << 20

// Staged lets a rule read what commands wrote, by absolute path, for as long as the rule runs.
// It shows only the upper layers, so it is complete only for a directory that is new.
// It never follows a symlink: a path through one is an error, but not fs.ErrNotExist.
//
// If a read fails for a reason that says nothing about the file, such as EMFILE, the call
// that asked the rule fails too, whatever the rule answers.
type Staged struct {
	set *Set
	// failure points to the first such error.
	failure *error
}

// Fail makes the call that asked the rule return err. It is for a rule that cannot decide.
func (v Staged) Fail(err error) {
	if *v.failure == nil {
		*v.failure = err
	}
}

// ReadFile returns the content of a regular file of up to 1 MiB.
func (v Staged) ReadFile(path string) (data []byte, err error) {
	err = v.at(path, false, func(parent *dir, name string) (err error) {
		data, err = parent.readFile(name, maxRuleRead)
		return err
	})
	return data, err
}

// Names returns the sorted entries of a directory.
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

// IsSymlink reports whether a symlink is staged at path. If it cannot tell, it returns true.
func (v Staged) IsSymlink(path string) bool {
	var found stamp
	err := v.at(path, false, func(parent *dir, name string) (err error) {
		found, err = parent.stat(name)
		return err
	})
	return found.is(unix.S_IFLNK) || unlessGone(err) != nil
}

// OnHost reports whether the host has anything at path. If it cannot tell, it returns true.
func (v Staged) OnHost(path string) bool {
	return !gone(v.at(path, true, func(parent *dir, name string) error {
		return parent.with(name, func(int) error { return nil })
	}))
}

// at calls use with the directory that holds path, in the upper layer or on the host.
func (v Staged) at(path string, onHost bool, use func(*dir, string) error) error {
	path = filepath.Clean(path)
	l := v.set.layerOf(path)
	if l == nil {
		return &fs.PathError{Op: "read staged", Path: path, Err: fs.ErrNotExist}
	}
	side, host, err := l.sides()
	if err != nil {
		v.Fail(err)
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
	if err == nil {
		return nil
	}
	err = &fs.PathError{Op: "read staged", Path: path, Err: err}
	answers := []error{errTooLarge, unix.EACCES, unix.EXDEV, unix.ENAMETOOLONG}
	if !gone(err) && !slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) }) {
		v.Fail(err)
	}
	return err
}
