package overlay

import (
	"errors"
	"sync"
)

// mounted lists the overlays that this process has mounted or is mounting, by layer.
var mounted = struct {
	// mu guards byLayer and every Shared.users. It is held only briefly, and no other lock is taken under it.
	mu      sync.Mutex
	byLayer map[string]*Shared
}{byLayer: map[string]*Shared{}}

// A Shared is the one overlay that all sandboxes of this process use for a layer. Its Overlay and Lower do not
// change between Acquire and Release.
type Shared struct {
	layer string
	users int

	// mu is held while the overlay is mounted or unmounted. Each layer has its own, so that a hung filesystem
	// delays only the sandboxes that use that layer.
	mu      sync.Mutex
	Overlay *Overlay
	Lower   Lower
}

// Acquire returns the layer's overlay. If this process has none, it mounts one over what describeLower returns.
// Pair each successful call with Release.
func Acquire(layer string, describeLower func() (Lower, error)) (*Shared, error) {
	mounted.mu.Lock()
	s := mounted.byLayer[layer]
	if s == nil {
		s = &Shared{layer: layer}
		mounted.byLayer[layer] = s
	}
	s.users++
	mounted.mu.Unlock()

	if err := s.mountOnce(describeLower); err != nil {
		return nil, errors.Join(err, s.Release())
	}
	return s, nil
}

func (s *Shared) mountOnce(describeLower func() (Lower, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Overlay != nil {
		return nil
	}
	lower, err := describeLower()
	if err != nil {
		return err
	}
	s.Lower = lower
	s.Overlay, err = Mount(lower, s.layer)
	return err
}

// Release unmounts the overlay if this was its last user. The caller's bind mounts must be gone by then.
func (s *Shared) Release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	mounted.mu.Lock()
	s.users--
	last := s.users == 0
	mounted.mu.Unlock()
	if !last {
		return nil
	}

	var err error
	if s.Overlay != nil {
		err = s.Overlay.Close()
		s.Overlay = nil
	}
	// The entry stays listed until now, so that an Acquire waits for mu and does not find the layer locked.
	mounted.mu.Lock()
	defer mounted.mu.Unlock()
	if s.users == 0 {
		delete(mounted.byLayer, s.layer)
	}
	return err
}
