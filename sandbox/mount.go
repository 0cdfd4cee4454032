package sandbox

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/graft"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// Mount adds a folder to the sandbox while it runs. Whatever the Spec hides or
// makes read-only inside it stays so. Jobs that are already running go on; they
// can read the folder, and Landlock may keep them from writing to it.
func (s *Sandbox) Mount(m Mount) error { return s.MountMasked(m, nil) }

// MountMasked is Mount for a folder with paths that running jobs must never see. Restrict should then be given them too.
//
// Deprecated: MountMasked is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) MountMasked(m Mount, masked []string) error {
	s.mounting.Lock()
	defer s.mounting.Unlock()
	if s.covers.made == nil {
		return ErrGone
	}
	old := s.mounted
	cover := old.innermost(m.Path)
	if cover != nil && cover.kind == hostEntry && cover.Writable == m.Writable && (m.Layer == "" || m.Layer == cover.Layer) {
		return nil
	}

	next := old
	next.spec.Mounts = append(slices.Clone(old.spec.Mounts), m)
	var err error
	if next.plan, err = makePlan(next.spec, s.host.binary); err != nil {
		return err
	}
	// The masks stay out of the plan, whose guards end the sandbox when they are lost.
	shown := next
	shown.plan = slices.Clone(next.plan)
	for _, path := range slices.Sorted(slices.Values(masked)) {
		if err := shown.hide(path); err != nil {
			return err
		}
	}
	top := shown.innermost(m.Path)
	switch {
	case top == nil || top.Path != m.Path || !top.isDir() || cover != nil && cover.kind != homeEntry && cover.kind != tmpEntry:
		return fmt.Errorf("%s is not a folder outside the sandbox's mounts", m.Path)
	case old.holdsPrivate(m.Path):
		return fmt.Errorf("%s would cover the sandbox's private home or /tmp", m.Path)
	}
	if err := s.graft(shown, *top, cover); err != nil {
		if refused := next.refusedIDMap(err); refused != nil {
			return idMapError(refused.Path)
		}
		return err
	}

	s.mounted, s.guarded = next, next.guards()
	body, err := json.Marshal(next.access())
	if err != nil {
		return err
	}
	return s.send(wire.Request{Op: wire.OpAccess, Body: body})
}

func (p plan) holdsPrivate(dir string) bool {
	return slices.ContainsFunc(p, func(e entry) bool { return (e.kind == homeEntry || e.kind == tmpEntry) && safefile.Within(e.Path, dir) })
}

// graft mounts the part of l at and beneath top, whose mount point lies in cover, or else on the root.
func (s *Sandbox) graft(l layout, top entry, cover *entry) error {
	if l.holdsPrivate(top.Path) {
		return fmt.Errorf("%s would cover the sandbox's private home or /tmp", top.Path)
	}
	tree := graft.Tree{Owner: safefile.Owner{}} // an ordinary user is root in the helper's namespace
	if isRoot() {
		tree.Owner = l.owner
	}
	var copies []*os.File
	defer func() { closeAll(copies) }()
	for _, e := range l.plan {
		if !safefile.Within(e.Path, top.Path) {
			continue
		}
		stat, err := l.prepareSource(e)
		if err != nil {
			return err
		}
		m := l.graftMount(e, stat)
		if e.Layer != "" {
			staged, err := s.stagedCopy(e)
			if err != nil {
				return err
			}
			copies = append(copies, staged)
			m = graft.Mount{Path: e.Path, Attributes: m.Attributes, Copy: len(copies)}
		}
		tree.Mounts = append(tree.Mounts, m)
	}

	var err error
	switch {
	case cover == nil:
		// The root is read-only inside, and an ordinary folder out here.
		err = safefile.MakeMountPoint(l.root(), strings.TrimPrefix(top.Path, "/"), top.isDir(), l.owner)
	case cover.kind == tmpEntry:
		tree.Tmpfs = cover.Path
	default:
		err = l.prepareMountPoint(top, cover)
	}
	if err != nil {
		return err
	}
	pid, err := s.init.Pid()
	if err != nil {
		return err
	}
	if err := graft.Attach(pid, tree, copies); err != nil {
		return fmt.Errorf("mounting %s: %w", top.Path, err)
	}
	return nil
}

// graftMount describes e, whose source is the file stat, to the helper.
func (l layout) graftMount(e entry, stat unix.Stat_t) graft.Mount {
	described := l.mount(e)
	m := graft.Mount{Source: described.Source, Path: e.Path, Dev: stat.Dev, Ino: stat.Ino, Attributes: described.RecAttr.Attr_set}
	if mapping := described.IDMapping; mapping != nil {
		m.UIDs, m.GIDs = processMapping(mapping.UIDMappings), processMapping(mapping.GIDMappings)
	}
	return m
}

func processMapping(mapping []configs.IDMap) []syscall.SysProcIDMap {
	converted := make([]syscall.SysProcIDMap, len(mapping))
	for i, m := range mapping {
		converted[i] = syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)}
	}
	return converted
}
