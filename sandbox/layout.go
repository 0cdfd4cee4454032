package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// A layout says which host files back a sandbox's mounts. It never changes.
type layout struct {
	// dir is the sandbox's part of the scratch directory. It holds the root directory and libcontainer's state.
	dir       string
	homeStore string
	copyStore string
	tmpSize   int64
	// owner is who commands are, as the host sees them, and ids is who they take themselves to be.
	owner safefile.Owner
	ids   IDs
	// links are the symlinks that the sandbox started with.
	links []mountplan.Symlink
	root  Root
}

func (l layout) user(spec Spec) rootfs.User {
	return rootfs.User{Name: spec.User, Home: spec.Home, UID: l.ids.UID, GID: l.ids.GID}
}

func (l layout) rootPath() string { return filepath.Join(l.dir, "root") }

// openRoot opens cordon's own root directory. A sandbox on an image keeps only some directories of that.
func (l layout) openRoot() (*rootfs.Root, error) {
	root, err := rootfs.Open(l.rootPath(), l.owner)
	if err == nil {
		root.Etc = l.etcDir()
	}
	return root, err
}

func (l layout) etcDir() string {
	if l.root.Image != nil {
		return rootfs.OwnEtcDir
	}
	return "/etc"
}

// source returns the host path that is bound at e.Path. A tmpfs has none.
func (l layout) source(e mountplan.Entry) string {
	switch {
	case e.Source != "":
		return e.Source
	case e.Kind == mountplan.Home:
		return l.homeStore
	case e.Kind == mountplan.Copies:
		return l.copyStore
	case e.Kind == mountplan.Hidden && e.File.IsDir:
		return l.rootPath() + rootfs.PlaceholderDir
	case e.Kind == mountplan.Hidden:
		return l.rootPath() + rootfs.PlaceholderFile
	}
	return e.Path
}

// sourceFile identifies the file at source(e).
func (l layout) sourceFile(e mountplan.Entry) (mountplan.File, error) {
	if e.Kind == mountplan.Host {
		return e.File, nil
	}
	return statHostFile(l.source(e))
}

// idMap returns the entry's id mapping, or nil. An unprivileged user's commands keep that user's ids, and need none.
func (l layout) idMap(e mountplan.Entry) *nsops.IDMap {
	if !e.IDMapped || !isRoot() {
		return nil
	}
	return &nsops.IDMap{Owner: e.File.Owner, Sandbox: l.owner}
}

// statHostFile is the mountplan.StatFunc of the real host.
func statHostFile(path string) (mountplan.File, error) {
	stat, err := safefile.Stat(path)
	return mountplan.File{
		Dev: stat.Dev, Ino: stat.Ino, IsDir: stat.Mode&unix.S_IFMT == unix.S_IFDIR,
		Owner: safefile.Owner{UID: int(stat.Uid), GID: int(stat.Gid)},
	}, err
}

// prepare creates on the host what libcontainer needs in order to mount the plan. It returns what pid 1 is to
// check and apply.
func (l layout) prepare(plan mountplan.Plan, spec Spec) (wire.Setup, error) {
	root, err := l.createRoot(spec)
	if err != nil {
		return wire.Setup{}, err
	}
	defer root.Close()

	setup := wire.Setup{Access: l.landlockAccess(plan)}
	if l.root.Writable {
		setup.Sized = append(setup.Sized, "/")
	}
	if spec.SocketDir != "" {
		// Landlock's right to connect would extend to the host's sockets in a mount above or beneath the directory.
		overlaps := func(e mountplan.Entry) bool {
			return safefile.Within(e.Path, spec.SocketDir) || safefile.Within(spec.SocketDir, e.Path)
		}
		if slices.ContainsFunc(plan, overlaps) {
			return wire.Setup{}, fmt.Errorf("%s is for cordon's sockets, and cannot be mounted", spec.SocketDir)
		}
		if err := root.MakeMountPoint(spec.SocketDir, true); err != nil {
			return wire.Setup{}, err
		}
		setup.Sockets = append(setup.Sockets, spec.SocketDir)
	}
	if setup.Links, err = makeSymlinks(root, plan, spec); err != nil {
		return wire.Setup{}, err
	}
	for _, e := range plan.Unstaged() {
		if err := l.prepareEntry(root, e, plan.Parent(e.Path)); err != nil {
			return wire.Setup{}, err
		}
		if e.Kind == mountplan.Tmpfs {
			setup.Sized = append(setup.Sized, e.Path)
			continue
		}
		file, err := l.sourceFile(e)
		if err != nil {
			return wire.Setup{}, err
		}
		identity := wire.Identity{Path: e.Path, Dev: file.Dev, Ino: file.Ino, ReadOnly: !e.Writable}
		setup.Mounts = append(setup.Mounts, identity)
	}
	return setup, nil
}

func (l layout) createRoot(spec Spec) (*rootfs.Root, error) {
	if err := os.Mkdir(l.dir, 0o700); err != nil {
		return nil, err
	}
	// The sandbox's uid has to pass through, whatever the umask.
	if err := os.Chmod(l.dir, 0o711); err != nil {
		return nil, err
	}
	root, err := rootfs.Create(l.rootPath(), l.owner)
	if err != nil {
		return nil, err
	}
	root.Etc = l.etcDir()
	err = root.WriteEtc(l.user(spec), spec.Etc)
	if err == nil && l.root.Image != nil {
		err = prepareForImage(root)
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	return root, nil
}

// prepareEntry makes an entry's mount point, which lies in parent, and the host directory of a private entry.
func (l layout) prepareEntry(root *rootfs.Root, e mountplan.Entry, parent *mountplan.Entry) error {
	var err error
	switch {
	case parent == nil:
		err = root.MakeMountPoint(e.Path, e.File.IsDir)
	case parent.IsStored():
		// This clears the way, where an earlier command may have left a symlink.
		rel := strings.TrimPrefix(e.Path, parent.Path+"/")
		err = safefile.MakeMountPoint(l.source(*parent), rel, e.File.IsDir, l.owner)
	}
	// In a host mount the mount point is the host's own file. In a tmpfs libcontainer creates it.
	if err != nil || !e.IsStored() {
		return err
	}
	return safefile.MakeStore(l.source(e), l.owner)
}

// makeSymlinks creates the symlinks that lie on the root filesystem. It returns those that lie where commands can
// write, which pid 1 creates from inside.
func makeSymlinks(root *rootfs.Root, plan mountplan.Plan, spec Spec) ([]wire.Link, error) {
	onRoot, private, err := plan.PlaceSymlinks(plannedLinks(spec.Links), spec.Home)
	if err != nil {
		return nil, err
	}
	for _, link := range onRoot {
		if err := root.Symlink(link.Target, link.Path); err != nil {
			return nil, err
		}
	}
	var forInit []wire.Link
	for _, link := range private {
		forInit = append(forInit, wire.Link(link))
	}
	return forInit, nil
}

func (l layout) landlockAccess(plan mountplan.Plan) wire.Access {
	writable, sockets := plan.Access()
	if l.root.Writable {
		// A right applies beneath a directory across mounts, so only their own flag then keeps mounts read-only.
		writable = append(writable, "/")
	}
	return wire.Access{Writable: writable, Sockets: sockets}
}
