package cgroup

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	runccgroups "github.com/opencontainers/cgroups"
)

// A noLimitsTree is the Tree of a process that cannot give its jobs cgroups.
//
// libcontainer has no mode without cgroups. The nearest is the configuration of rootless runc: Rootless,
// no limits and no Path. With that it creates a cgroup for pid 1 where it has permission, and goes on
// without one where it has not. This type directs any such cgroup beneath our own, and removes it.
type noLimitsTree struct {
	reason error
	name   string
	// parent is our own cgroup on v2. It is empty on v1, where libcontainer resolves a relative name
	// against our own cgroup in each hierarchy. On v2 it would resolve one against our cgroup's parent.
	parent string
	// dirs lists where libcontainer would create the tree.
	dirs []string
}

func (t *noLimitsTree) Unavailable() error { return t.reason }

func (t *noLimitsTree) Version() string { return "none" }

func (t *noLimitsTree) CanLimitCPU() bool { return false }

func (t *noLimitsTree) AddSandbox(sandbox string, _ int64) (*runccgroups.Cgroup, error) {
	return &runccgroups.Cgroup{
		Parent:    t.parent,
		Name:      filepath.Join(t.name, sandbox, initGroup),
		Rootless:  true,
		Resources: &runccgroups.Resources{},
	}, nil
}

func (t *noLimitsTree) AddJob(string, string, Limits) (Job, error) { return nil, t.reason }

func (t *noLimitsTree) RemoveSandbox(sandbox string) error { return removeFromEach(t.dirs, sandbox) }

func (t *noLimitsTree) Close() error {
	if err := removeFromEach(t.dirs, ""); err != nil || t.parent == "" {
		return err
	}
	return leaveThreadedMode(filepath.Join(mountPoint, t.parent))
}

// leaveThreadedMode undoes a side effect of libcontainer's on the v2 cgroup dir.
//
// libcontainer enables every controller that it can in each ancestor of the cgroup that it creates.
// In a cgroup that has processes, only threaded controllers such as cpu and pids can be enabled, and that
// changes its type to "domain threaded". No ordinary child could be used there until they are disabled.
func leaveThreadedMode(dir string) error {
	kind, err := readWords(filepath.Join(dir, "cgroup.type"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // dir is a v1 cgroup or the root, or has been removed
	}
	if err != nil || !slices.Equal(kind, []string{"domain", "threaded"}) {
		return err
	}
	if writable(dir) != nil {
		return nil // then libcontainer could not have changed it either
	}
	return disableControllers(dir)
}
