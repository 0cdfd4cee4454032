package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/overlay"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/sandbox/internal/scratch"
)

// An Image is an unpacked root filesystem under a private overlay. The sandboxes that name it see the same files, and
// the changes last until it is closed. They must belong to one Host, and have the same user and home.
//
// Deprecated: Image is exported for cordon's own use, and is not part of the stable API.
type Image struct {
	dir  string
	size int64

	// mu is held while the overlay is mounted, written to or closed. Only nsops.Namespaces.mu is taken under it.
	mu       sync.Mutex
	isClosed bool
	// root is nil until the first sandbox starts.
	root *overlay.Root
	// diskDir is overlay.RootOptions.DiskDir.
	diskDir string
}

// NewImage returns an image whose changes may take size bytes of memory. It does nothing that can block.
//
// The path dir must go through no symlink. Everything in it must belong to the caller, who must be able to read and
// write it all. No command may be able to change it.
//
// Deprecated: NewImage is exported for cordon's own use, and is not part of the stable API.
func NewImage(dir string, size int64) *Image { return &Image{dir: dir, size: size} }

// A Root says that a sandbox has an image as its root directory.
//
// Deprecated: Root is exported for cordon's own use, and is not part of the stable API.
type Root struct {
	Image *Image
	// Writable lets commands change the image's files. Commands that see themselves as root can then install packages:
	// their calls to change ids, and to set setuid bits there, succeed and have no effect.
	Writable bool
	// HasHome says that Spec.Home is the image's own directory, and is not to be covered.
	HasHome bool
	// Hidden lists files of the image that can be neither read nor run. One that goes through a symlink is skipped.
	Hidden []string
}

var errImageClosed = errors.New("the image has been closed")

// Close discards the changes. Close the sandboxes first.
func (i *Image) Close() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.isClosed = true
	if i.root == nil {
		return nil
	}
	i.root.Close()
	i.root = nil
	return scratch.RemoveAll(i.diskDir)
}

// Lstat describes a file of the image as commands have left it, without their mounts. It fails before the first start.
func (i *Image) Lstat(path string) (stat unix.Stat_t, _ error) {
	err := i.use(func(o *overlay.Root) (err error) {
		stat, err = rootfs.Tree(o.Path()).Lstat(path)
		return err
	})
	return stat, err
}

// mountOnce mounts the overlay and adapts its /etc to the spec, unless an earlier sandbox has.
func (i *Image) mountOnce(h *Host, user rootfs.User, etc map[string]string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.isClosed:
		return errImageClosed
	case i.root != nil:
		return nil
	case i.size <= 0:
		return errors.New("an image needs a size")
	}
	file, err := h.stat(i.dir)
	if err != nil {
		return err
	}
	lower := overlay.Lower{Path: i.dir, Dev: file.Dev, Ino: file.Ino}
	if isRoot() {
		lower.IDMap = &nsops.IDMap{Owner: file.Owner, Sandbox: h.outside}
	}
	i.diskDir = filepath.Join(h.scratch.Path, "image-"+strconv.FormatInt(h.sandboxes.Add(1), 10))
	root, err := overlay.MountRoot(overlay.RootOptions{
		Lower: lower, Size: i.size, Owner: h.outside, DiskDir: i.diskDir, Binary: h.binary,
	})
	if err != nil {
		return namespaceError{fmt.Errorf("mounting the image: %w", err)}
	}
	files, err := rootfs.OpenImage(root.Path(), h.outside)
	if err == nil {
		defer files.Close()
		err = files.AdaptImage(user, etc)
	}
	if err != nil {
		root.Close()
		return fmt.Errorf("adding cordon's files to the image: %w", err)
	}
	i.root = root
	return nil
}

// use calls do with the overlay, which mountOnce has mounted.
func (i *Image) use(do func(*overlay.Root) error) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.root == nil {
		return errImageClosed
	}
	return do(i.root)
}
