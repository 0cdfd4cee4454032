package overlay

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// The contents of a layer's directory.
const (
	// UpperDir and WorkDir are overlayfs's upperdir and workdir.
	UpperDir, WorkDir = "upper", "work"
	// LowerFile holds the path of the host directory whose changes the layer keeps.
	LowerFile = "lower"
)

// ErrLayerInUse says that an overlay is mounted on a layer.
var ErrLayerInUse = errors.New("a sandbox still has it mounted: close that first")

// LowerOf returns the host directory that a layer belongs to.
func LowerOf(layer string) (string, error) {
	path, err := os.ReadFile(filepath.Join(layer, LowerFile))
	return string(path), err
}

// LockLayer keeps overlays off a layer. It does not wait: if the layer is locked, it fails with ErrLayerInUse.
func LockLayer(layer string) (unlock func(), err error) {
	fd, err := unix.Open(layer, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("the layer %s: %w", layer, err)
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		unix.Close(fd)
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLayerInUse
		}
		return nil, fmt.Errorf("the layer %s: %w", layer, err)
	}
	return func() {
		// close alone would leave the lock held while a child that is between fork and exec has a copy of the
		// descriptor. If LOCK_UN fails, the lock goes when that child executes.
		_ = unix.Flock(fd, unix.LOCK_UN)
		unix.Close(fd)
	}, nil
}

// CheckLower returns an error if an overlay could not show all of dir.
func CheckLower(dir string) error {
	stat, err := safefile.Stat(dir)
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return errors.New("an overlay needs a directory, and this is a single file: " +
			"make its directory writable instead, or make it read-only")
	}
	beneath, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := m.Mountpoint != dir && safefile.Within(m.Mountpoint, dir)
		return !found, found
	})
	if err != nil {
		return fmt.Errorf("looking for mounts beneath %s: %w", dir, err)
	}
	if len(beneath) > 0 {
		return fmt.Errorf("another filesystem is mounted at %s, and an overlay cannot show it: "+
			"unmount it, or make writable only directories that have no mount beneath them", beneath[0].Mountpoint)
	}
	return nil
}
