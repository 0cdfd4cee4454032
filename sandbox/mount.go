package sandbox

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runc/libcontainer/configs"

	"github.com/cordon/cordon/sandbox/internal/graft"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// Mount adds a folder to the sandbox while it runs. Whatever the Spec hides or
// makes read-only inside it stays so. Jobs that are already running go on; they
// can read the folder, and Landlock may keep them from writing to it. They never
// see the masked paths in it, which Cover should then be given too.
func (s *Sandbox) Mount(m Mount, masked ...string) error {
	s.mounting.Lock()
	defer s.mounting.Unlock()
	old := s.mounted
	if cover := old.innermost(m.Path); cover != nil && cover.kind == hostEntry && cover.Writable == m.Writable {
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
	tree, err := shown.tree(m.Path, old.plan)
	if err != nil {
		return err
	}
	pid, err := s.init.Pid()
	if err != nil {
		return err
	}
	if err := graft.Attach(pid, tree); err != nil {
		if refused := next.refusedIDMap(err); refused != nil {
			return idMapError(refused.Path)
		}
		return fmt.Errorf("mounting %s: %w", m.Path, err)
	}

	s.mounted = next
	body, err := json.Marshal(next.access())
	if err != nil {
		return err
	}
	return s.send(wire.Request{Op: wire.OpAccess, Body: body})
}

// tree describes the part of the plan at and beneath dir, and prepares its mount point in the plan old.
func (l layout) tree(dir string, old plan) (graft.Tree, error) {
	tree := graft.Tree{Owner: safefile.Owner{}} // an ordinary user is root in the helper's namespace
	if isRoot() {
		tree.Owner = l.owner
	}
	cover := old.innermost(dir)
	top := l.innermost(dir)
	switch {
	case top == nil || top.Path != dir || !top.isDir() || cover != nil && cover.kind != homeEntry && cover.kind != tmpEntry:
		return tree, fmt.Errorf("%s is not a folder outside the sandbox's mounts", dir)
	case slices.ContainsFunc(old, func(e entry) bool { return (e.kind == homeEntry || e.kind == tmpEntry) && safefile.Within(e.Path, dir) }):
		return tree, fmt.Errorf("%s would cover the sandbox's private home or /tmp", dir)
	}

	for _, e := range l.plan {
		if !safefile.Within(e.Path, dir) {
			continue
		}
		stat, err := l.prepareSource(e)
		if err != nil {
			return tree, err
		}
		described := l.mount(e)
		m := graft.Mount{Source: described.Source, Path: e.Path, Dev: stat.Dev, Ino: stat.Ino, Attributes: described.RecAttr.Attr_set}
		if mapping := described.IDMapping; mapping != nil {
			m.UIDs, m.GIDs = processMapping(mapping.UIDMappings), processMapping(mapping.GIDMappings)
		}
		tree.Mounts = append(tree.Mounts, m)
	}

	switch {
	case cover == nil:
		// The root is read-only inside, and an ordinary folder out here.
		return tree, safefile.MakeMountPoint(l.root(), strings.TrimPrefix(dir, "/"), true, l.owner)
	case cover.kind == tmpEntry:
		tree.Tmpfs = cover.Path
	}
	return tree, l.prepareMountPoint(*top, cover)
}

func processMapping(mapping []configs.IDMap) []syscall.SysProcIDMap {
	converted := make([]syscall.SysProcIDMap, len(mapping))
	for i, m := range mapping {
		converted[i] = syscall.SysProcIDMap{ContainerID: int(m.ContainerID), HostID: int(m.HostID), Size: int(m.Size)}
	}
	return converted
}
