package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/overlay"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A layer holds the changes to one directory.
type layer struct {
	*access
	index int
	// dir is the staged directory on the host, and path is the layer's own directory in the set.
	dir, path string
	// began is layerRecord.Began.
	began int64
	// base is nil until it is read.
	base *baseline
}

func (s *Set) newLayer(index int, r layerRecord) *layer {
	path := filepath.Join(s.path, strconv.Itoa(index))
	return &layer{access: s.access, index: index, dir: string(r.Dir), path: path, began: r.Began}
}

func (s *Set) stateDir() string { return filepath.Dir(filepath.Dir(s.path)) }

// layerOf returns the innermost layer that holds path, or nil.
func (s *Set) layerOf(path string) (found *layer) {
	for _, l := range s.layers {
		if safefile.Within(path, l.dir) && (found == nil || len(l.dir) > len(found.dir)) {
			found = l
		}
	}
	return found
}

// Layer returns the value for the Layer field of a sandbox.Mount at path. Unless path lies in a layer already, it
// adds one, and staging begins there at that moment.
func (s *Set) Layer(path string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ownWhole(); err != nil {
		return "", err
	}
	if s.layerOf(path) == nil {
		if err := s.addLayer(path); err != nil {
			return "", fmt.Errorf("cannot stage %s: %w", path, err)
		}
	}
	return s.layerOf(path).path, nil
}

func (s *Set) addLayer(path string) error {
	switch {
	case !filepath.IsAbs(path) || filepath.Clean(path) != path || path == "/":
		return errors.New("it is not a clean, absolute path beneath /")
	case safefile.Within(path, s.stateDir()):
		return errors.New("it lies in cordon's state directory")
	}
	if err := overlay.CheckLower(path); err != nil {
		return err
	}
	record := layerRecord{Dir: rawPath(path), Began: fence()}
	root, err := safefile.Stat(path)
	if err != nil {
		return err
	}
	l := s.newLayer(len(s.layers), record)
	// A crash may have left a directory of this name that the manifest never listed.
	name := filepath.Base(l.path)
	if err := errors.Join(s.dir.removeAll(name), s.dir.act(opMkdir, name, "")); err != nil {
		return err
	}
	if err := l.fill(stampOf(&root)); err != nil {
		return err
	}
	m := s.manifest
	m.Layers = append(slices.Clip(m.Layers), record)
	return s.saveManifest(m)
}

// fill creates the files of a new layer. root describes the staged directory.
func (l *layer) fill(root stamp) error {
	d, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer d.close()
	if err := checkUserXattrs(d, l.path); err != nil {
		return err
	}
	err = errors.Join(d.act(opMkdir, overlay.UpperDir, ""), d.act(opMkdir, overlay.WorkDir, ""))
	if err != nil {
		return err
	}
	lower, err := d.create(overlay.LowerFile)
	if err != nil {
		return err
	}
	_, err = lower.WriteString(l.dir)
	if err := errors.Join(err, lower.Sync(), lower.Close()); err != nil {
		return err
	}
	// The overlay's root takes its mode from the upper layer.
	err = d.with(overlay.UpperDir, func(fd int) error { return l.chmod(fd, root.Mode&^unix.S_IFMT) })
	if err != nil {
		return err
	}
	l.base = &baseline{seen: map[string]sighting{rootPath: {Path: rootPath, Host: root}}}
	return l.saveBaseline()
}

// checkUserXattrs returns an error unless the filesystem has extended attributes in the user namespace. Without
// them overlayfs would still mount, and fail later when a command replaces a directory.
func checkUserXattrs(d *dir, path string) error {
	const probe = "user.cordon"
	err := unix.Fsetxattr(d.fd, probe, nil, 0)
	if err == nil {
		err = unix.Fremovexattr(d.fd, probe)
	}
	switch {
	case errors.Is(err, unix.ENOTSUP):
		return fmt.Errorf("the filesystem of %s has no user xattrs, which an overlay needs: "+
			"set CORDON_STATE_DIR to a directory on ext4, XFS or Btrfs", path)
	// A strict umask can make the directory read-only. Overlayfs writes with capabilities, and is not hindered.
	case err == nil || errors.Is(err, unix.EACCES):
		return nil
	}
	return &fs.PathError{Op: "setxattr", Path: path, Err: err}
}

// sides opens the upper layer and the staged directory.
func (l *layer) sides() (upper, host *dir, err error) {
	if upper, err = l.openPath(filepath.Join(l.path, overlay.UpperDir)); err != nil {
		return nil, nil, err
	}
	if host, err = l.openPath(l.dir); err != nil {
		upper.close()
		return nil, nil, fmt.Errorf("the staged directory: %w", err)
	}
	return upper, host, nil
}

func (l *layer) absolute(path string) string { return filepath.Join(l.dir, path) }
