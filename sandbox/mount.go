package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/overlay"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// mountTable is the part of a Sandbox that records what is mounted in it.
type mountTable struct {
	// mu guards the other fields, and is held while mounts are made or checked. Until Spec.OnNamespacesReady is
	// called only the launch can reach the table, and it does not take mu.
	mu     sync.Mutex
	closed bool

	// request and plan include what Mount has added. protective is plan.ProtectiveMounts().
	request    mountplan.Request
	plan       mountplan.Plan
	protective []string
	// overlays holds the overlays that the sandbox uses, by layer.
	overlays map[string]*overlay.Shared
	// overmounted holds a descriptor for the lower mount of each directory that overmount has mounted twice.
	overmounted map[string]int
	// lastBinds holds the last bind that Restrict made at each path. An earlier one must be forgotten, because the
	// kernel reuses mount ids, and a read-only bind with the id of a lost mask would pass for that mask.
	lastBinds map[nsops.PathAt]madeBind
	// standIns holds the stand-ins that have been made, by the path that they mask.
	standIns map[string]standIn
	// links holds the paths of the symlinks that lead to private copies, by their target.
	links map[string]string
	// imageLocks is nil without an image. It is the mount that holds the rename locks of the mount points in onImage.
	imageLocks *os.File
	onImage    []string
}

// A madeBind is a bind with its mount id, which tells it from any other mount at its path.
type madeBind struct {
	bind nsops.Bind
	id   int64
}

func (t *mountTable) setPlan(plan mountplan.Plan) {
	t.plan, t.protective = plan, plan.ProtectiveMounts()
}

// withMounts calls use with mounts.mu held, or returns ErrGone if the sandbox has been closed.
func (s *Sandbox) withMounts(use func() error) error {
	s.mounts.mu.Lock()
	defer s.mounts.mu.Unlock()
	if s.mounts.closed {
		return ErrGone
	}
	return use()
}

// releaseMounts closes every descriptor that keeps the sandbox's mounts alive. Its processes must have ended.
func (s *Sandbox) releaseMounts() (err error) {
	s.mounts.mu.Lock()
	defer s.mounts.mu.Unlock()
	s.mounts.closed = true
	for _, fd := range s.mounts.overmounted {
		unix.Close(fd)
	}
	if s.mounts.imageLocks != nil {
		s.mounts.imageLocks.Close()
	}
	if s.ns != nil {
		s.ns.Close()
	}
	for _, shared := range s.mounts.overlays {
		err = errors.Join(err, shared.Release())
	}
	return err
}

// Mount adds a directory to the sandbox while it runs. Whatever the Spec hides or makes read-only inside it stays
// so. Jobs that are already running go on. They can read the directory, but Landlock may keep them from writing to it.
func (s *Sandbox) Mount(m Mount) error { return s.MountMasked(m, nil) }

// MountMasked is Mount for a directory with paths that running jobs must never see. Pass those paths to Restrict
// from then on, so that their masks are put back when they are lost.
//
// Deprecated: MountMasked is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) MountMasked(m Mount, masked []string) error {
	return s.withMounts(func() error {
		next, err := s.mounts.plan.Extend(s.mounts.request, m.forPlan(), masked, s.host.stat)
		if err != nil || len(next.Tree) == 0 {
			return err
		}
		access, err := json.Marshal(s.layout.landlockAccess(next.Plan))
		if err != nil {
			return err
		}
		if err := s.attach(next.Tree, s.mounts.plan.Innermost(m.Path)); err != nil {
			return err
		}
		s.mounts.request = next.Request
		s.mounts.setPlan(next.Plan)
		return s.setAccess(access)
	})
}

// attach mounts a directory and the entries inside it, all in one step. Its mount point lies in parent, or on the
// root filesystem if that is nil. mounts.mu must be held.
func (s *Sandbox) attach(entries mountplan.Plan, parent *mountplan.Entry) error {
	top := entries[0]
	if entries.HoldsPrivate(top.Path) {
		return fmt.Errorf("%s would cover the sandbox's private home or /tmp", top.Path)
	}
	var tree nsops.MountTree
	for _, e := range entries {
		m, err := s.describeMount(e)
		if err != nil {
			return err
		}
		if m.Detached != nil {
			defer m.Detached.Close()
		}
		tree = append(tree, m)
	}
	if err := s.makeMountPoint(top, parent); err != nil {
		return err
	}
	if err := s.ns.Attach(tree); err != nil {
		return fmt.Errorf("mounting %s: %w", top.Path, err)
	}
	if parent != nil || !s.layout.liesOnImage(top.Path) {
		return nil
	}
	if err := s.lockRenames(top.Path); err != nil {
		// The directory is mounted, and a running job may have moved it.
		s.kill()
		return fmt.Errorf("%w: %s could not be kept in its place: %w", ErrGone, top.Path, err)
	}
	return nil
}

// describeMount converts an entry for package nsops. mounts.mu must be held.
func (s *Sandbox) describeMount(e mountplan.Entry) (nsops.Mount, error) {
	m := nsops.Mount{Path: e.Path, Writable: e.Writable}
	if e.Layer != "" {
		var err error
		if m.Detached, err = s.stagedMount(e); err != nil {
			return m, fmt.Errorf("cannot stage %s: %w", e.Path, err)
		}
		return m, nil
	}
	file, err := s.layout.sourceFile(e)
	m.Source, m.Dev, m.Ino, m.IDMap = s.layout.source(e), file.Dev, file.Ino, s.layout.idMap(e)
	return m, err
}

// makeMountPoint makes the mount point of a directory that is added to a running sandbox.
func (s *Sandbox) makeMountPoint(e mountplan.Entry, parent *mountplan.Entry) error {
	if parent != nil && parent.Kind == mountplan.Tmpfs {
		return s.ns.MakeMountPoint(parent.Path, e.Path, s.layout.owner)
	}
	return s.layout.changeRootAt(e.Path, func(root *rootfs.Root) error { return s.layout.prepareEntry(root, e, parent) })
}
