// Package overlay mounts the overlayfs through which a sandbox sees a staged directory.
//
// Two overlays may not share an upper directory, but several sandboxes can show the same staged changes. So each
// overlay is mounted once, in the mount namespace of a helper process (the holder), and every sandbox gets a
// bind mount of it. The sandboxes can then start and end in any order.
package overlay

import (
	"errors"
	"os"

	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/reexec"
)

// An Overlay shows a host directory with a layer's changes, and sends writes to the layer.
type Overlay struct {
	holder *reexec.Helper[request]
	unlock func()
}

// A Lower is the host directory under an overlay.
type Lower struct {
	// Path must still be the file Dev and Ino.
	Path     string
	Dev, Ino uint64
	// IDMap is set when the caller is root and commands act as the directory's owner.
	IDMap *nsops.IDMap
}

// Mount mounts a layer over lower. It fails with ErrLayerInUse if the layer has an overlay already, and with an
// *nsops.IDMapError if lower cannot be id-mapped.
func Mount(lower Lower, layer string) (*Overlay, error) {
	// The holder would fail too, but the type of its error does not cross the process boundary.
	if lower.IDMap != nil {
		if err := lower.IDMap.Check(lower.Path); err != nil {
			return nil, err
		}
	}
	unlock, err := LockLayer(layer)
	if err != nil {
		return nil, err
	}
	holder, err := reexec.Start[request](holderName, 0)
	if err != nil {
		unlock()
		return nil, err
	}
	o := &Overlay{holder, unlock}
	if _, err := holder.Call(request{Lower: lower, Layer: layer}); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

// DetachedMount returns a bind mount of a relative path in the overlay, which is attached nowhere yet.
func (o *Overlay) DetachedMount(path string) (*os.File, error) {
	reply, err := o.holder.Call(request{Clone: path})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(reply.FDs[0]), "overlay"), nil
}

// Close unmounts the overlay and unlocks the layer. The bind mounts must be gone by then.
func (o *Overlay) Close() error {
	if err := o.holder.Close(); err != nil {
		// The overlay is still mounted, so the layer stays locked until the holder is gone.
		go func() {
			<-o.holder.Exited()
			o.unlock()
		}()
		return err
	}
	o.unlock()
	return nil
}
