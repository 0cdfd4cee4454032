package graft

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/graft/errand"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	// UpperDir and WorkDir are the two folders in a layer's folder.
	UpperDir, WorkDir = "upper", "work"
	// LowerFile, beside them, holds the path of the folder whose changes they are.
	LowerFile = "lower"

	keeperRole = "cordon-overlay"
)

// ErrLayerInUse says that an overlay is mounted on a layer.
var ErrLayerInUse = errors.New("a sandbox still has it mounted: close that first")

// An Overlay shows a host folder with a layer's changes, and sends writes to the layer.
//
// Two overlays may not share a layer, so it is mounted once, in the namespace of
// a helper, and sandboxes get copies of that mount. They come and go in any order.
type Overlay struct {
	keeper *errand.Helper[keeperRequest]
	unlock func()
}

// The first request mounts the overlay. Each later one gets a copy of the path Inside it.
type keeperRequest struct {
	Lower         Mount
	Layer, Inside string
}

// LowerOf returns the folder that a layer belongs to.
func LowerOf(layer string) (string, error) {
	path, err := os.ReadFile(filepath.Join(layer, LowerFile))
	return string(path), err
}

// NewOverlay mounts layer over lower.Source, of which it takes the identity and the id mapping too.
func NewOverlay(lower Mount, layer string) (*Overlay, error) {
	unlock, err := LockLayer(layer)
	if err != nil {
		return nil, err
	}
	keeper, err := errand.Start[keeperRequest](keeperRole)
	if err != nil {
		unlock()
		return nil, err
	}
	o := &Overlay{keeper, unlock}
	if _, err := keeper.Ask(keeperRequest{Lower: lower, Layer: layer}); err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// Copy returns a mount of a relative path in the overlay, which is attached nowhere yet.
func (o *Overlay) Copy(inside string) (*os.File, error) {
	answer, err := o.keeper.Ask(keeperRequest{Inside: inside})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(answer.FDs[0]), "overlay"), nil
}

// Close frees the layer. The copies must be gone by then.
func (o *Overlay) Close() {
	o.keeper.Close()
	o.unlock()
}

// LockLayer keeps overlays off a layer, or fails with ErrLayerInUse.
func LockLayer(layer string) (unlock func(), err error) {
	fd, err := unix.Open(layer, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
			unix.Close(fd)
		}
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLayerInUse
	}
	if err != nil {
		return nil, fmt.Errorf("the layer %s: %w", layer, err)
	}
	return func() {
		// A child that is between fork and exec shares the descriptor.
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
		return errors.New("an overlay needs a folder, and this is a single file: make its folder writable instead, or make it read-only")
	}
	inner, err := mountBeneath(dir)
	if inner != "" {
		return fmt.Errorf("another filesystem is mounted at %s, and an overlay cannot show it: "+
			"unmount it, or make writable only folders that have no mount beneath them", inner)
	}
	return err
}
