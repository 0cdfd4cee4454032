package sandbox

import (
	"fmt"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
)

// A Group is a cgroup above those of some sandboxes. It bounds their sum, and when the CPUs are busy, each group gets
// as much time as any other. It exists for as long as it has a sandbox.
//
// Deprecated: Group is exported for cordon's own use, and is not part of the stable API.
type Group struct {
	// Name has only letters and digits. The zero Group is none.
	Name string
	// Limits apply if the sandbox is the group's first. After that, only Host.LimitGroup changes them.
	Limits Limits
}

// A groupTable holds a host's groups.
type groupTable struct {
	// mu is held across writes to the groups' cgroups. No other lock is taken under it.
	mu     sync.Mutex
	groups map[string]*groupState
	// memory is the limit of all the host's sandboxes together.
	memory int64
}

type groupState struct {
	limits    Limits
	sandboxes int
}

func groupDir(name string) string { return "group-" + name }

// joinGroup counts one more sandbox in a group, and creates the group if need be.
func (h *Host) joinGroup(g Group) error {
	h.groups.mu.Lock()
	defer h.groups.mu.Unlock()
	if state := h.groups.groups[g.Name]; state != nil {
		state.sandboxes++
		return nil
	}
	if err := h.cgroups.SetGroup(groupDir(g.Name), cgroup.Limits(g.Limits)); err != nil {
		// The cgroup is empty. If it stays, the next sandbox uses it, and closing the host removes it.
		_ = h.cgroups.RemoveSandbox(groupDir(g.Name))
		return fmt.Errorf("making the cgroup of a group of sandboxes: %w", err)
	}
	h.groups.groups[g.Name] = &groupState{limits: g.Limits, sandboxes: 1}
	return nil
}

// leaveGroup undoes a joinGroup that succeeded, and removes the group with its last sandbox.
func (h *Host) leaveGroup(name string) error {
	h.groups.mu.Lock()
	defer h.groups.mu.Unlock()
	state := h.groups.groups[name]
	state.sandboxes--
	if state.sandboxes > 0 {
		return nil
	}
	delete(h.groups.groups, name)
	return h.cgroups.RemoveSandbox(groupDir(name))
}

// LimitGroup changes the limits of a group, if it has a sandbox. If the group uses more memory than the new limit,
// cgroup v2 kills processes, and on v1 that is an error.
//
// Deprecated: LimitGroup is exported for cordon's own use, and is not part of the stable API.
func (h *Host) LimitGroup(g Group) error {
	h.groups.mu.Lock()
	defer h.groups.mu.Unlock()
	state := h.groups.groups[g.Name]
	if state == nil || state.limits == g.Limits {
		return nil
	}
	if err := h.cgroups.SetGroup(groupDir(g.Name), cgroup.Limits(g.Limits)); err != nil {
		return err
	}
	state.limits = g.Limits
	return nil
}

// LimitMemory bounds all the host's sandboxes together, as LimitGroup does some. Zero, as at first, is no bound.
//
// Deprecated: LimitMemory is exported for cordon's own use, and is not part of the stable API.
func (h *Host) LimitMemory(bytes int64) error {
	h.groups.mu.Lock()
	defer h.groups.mu.Unlock()
	if bytes == h.groups.memory {
		return nil
	}
	if err := h.cgroups.SetGroup("", cgroup.Limits{Memory: bytes}); err != nil {
		return fmt.Errorf("limiting the memory of all sandboxes: %w", err)
	}
	h.groups.memory = bytes
	return nil
}

// GroupUsage returns the memory that a group has now, and the CPU time that it has used since it was created.
// It fails for a group without a sandbox, and where there are no cgroups.
//
// Deprecated: GroupUsage is exported for cordon's own use, and is not part of the stable API.
func (h *Host) GroupUsage(name string) (memory int64, cpu time.Duration, _ error) {
	usage, err := h.cgroups.GroupUsage(groupDir(name))
	return usage.Memory, usage.CPU, err
}
