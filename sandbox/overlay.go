package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/overlay"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// stagedMount returns a detached mount of the entry's part of its overlay. mounts.mu must be held.
func (s *Sandbox) stagedMount(e mountplan.Entry) (*os.File, error) {
	shared, err := s.useOverlay(e)
	if err != nil {
		return nil, err
	}
	lower := shared.Lower
	if !safefile.Within(e.Path, lower.Path) {
		return nil, fmt.Errorf("its layer is that of %s", lower.Path)
	}
	// The whole overlay has one id mapping.
	idMap := s.layout.idMap(e)
	if (idMap == nil) != (lower.IDMap == nil) ||
		idMap != nil && e.Writable && idMap.Owner.UID != lower.IDMap.Owner.UID {
		return nil, fmt.Errorf("it is staged as a part of %s, where commands act as another user: "+
			"give both one owner, or stage only one", lower.Path)
	}
	rel, err := filepath.Rel(lower.Path, e.Path)
	if err != nil {
		return nil, err
	}
	return shared.Overlay.DetachedMount(rel)
}

// useOverlay returns the overlay of the entry's layer, which the sandbox then holds until it is closed.
// mounts.mu must be held.
func (s *Sandbox) useOverlay(e mountplan.Entry) (*overlay.Shared, error) {
	if shared := s.mounts.overlays[e.Layer]; shared != nil {
		return shared, nil
	}
	// The overlay itself is writable, whoever asks first. A read-only sandbox gets a read-only bind mount of it.
	shared, err := overlay.Acquire(e.Layer, func() (overlay.Lower, error) {
		path, err := overlay.LowerOf(e.Layer)
		if err != nil {
			return overlay.Lower{}, err
		}
		file, err := s.host.stat(path)
		idMap := s.layout.idMap(mountplan.Entry{Mount: e.Mount, File: file})
		return overlay.Lower{Path: path, Dev: file.Dev, Ino: file.Ino, IDMap: idMap}, err
	})
	if err != nil {
		return nil, err
	}
	if s.mounts.overlays == nil {
		s.mounts.overlays = map[string]*overlay.Shared{}
	}
	s.mounts.overlays[e.Layer] = shared
	return shared, nil
}
