package stage

import (
	"errors"
	"fmt"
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
	// dir is the staged directory, and path the layer's own folder.
	dir, path string
	began     int64
	// base is nil until it is read.
	base *baseline
}

func (s *Set) newLayer(index int, r layerRecord) *layer {
	return &layer{access: s.access, index: index, dir: string(r.Dir), path: filepath.Join(s.path, strconv.Itoa(index)), began: r.Began}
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

// Layer returns the folder for the Layer of a sandbox.Mount at path. It adds a
// layer, which is when staging begins there, unless path lies in one already.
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
		return errors.New("it lies in cordon's state folder")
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
	// A crash may have left one that the manifest never named.
	name := filepath.Base(l.path)
	if err := errors.Join(s.folder.removeAll(name), s.folder.act(opMkdir, name, "")); err != nil {
		return err
	}
	if err := l.fill(stampOf(&root)); err != nil {
		return err
	}
	m := s.manifest
	m.Layers = append(slices.Clip(m.Layers), record)
	return s.saveManifest(m)
}

func (l *layer) fill(root stamp) error {
	folder, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer folder.close()
	// Without these the kernel would mount all the same, and fail when a folder is replaced.
	const probe = "user.cordon"
	if err := errors.Join(unix.Fsetxattr(folder.fd, probe, nil, 0), unix.Fremovexattr(folder.fd, probe)); errors.Is(err, unix.ENOTSUP) {
		return fmt.Errorf("the filesystem of %s has no user xattrs, which an overlay needs: set CORDON_STATE_DIR to a folder on ext4, XFS or Btrfs", l.path)
	}
	if err := errors.Join(folder.act(opMkdir, overlay.UpperDir, ""), folder.act(opMkdir, overlay.WorkDir, "")); err != nil {
		return err
	}
	lower, err := folder.create(overlay.LowerFile)
	if err != nil {
		return err
	}
	_, err = lower.WriteString(l.dir)
	if err := errors.Join(err, lower.Sync(), lower.Close()); err != nil {
		return err
	}
	// The overlay's root takes its mode from the upper layer.
	if err := folder.with(overlay.UpperDir, func(fd int) error { return l.chmod(fd, root.Mode&^unix.S_IFMT) }); err != nil {
		return err
	}
	l.base = &baseline{seen: map[string]sighting{rootPath: {Path: rootPath, Host: root}}}
	return l.saveBaseline()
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
