package sandbox

import (
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
)

// addCgroup makes the sandbox's own cgroup, and returns it as libcontainer's configuration takes it.
func (s *Sandbox) addCgroup(memory int64) (*cgroups.Cgroup, error) {
	tree := s.host.cgroups
	if tree == nil {
		return cgroup.None(), nil
	}
	s.isolation.Cgroup = tree.Version()
	return tree.AddSandbox(s.name, memory)
}

// startInCgroup has libcontainer start the init in the sandbox's cgroup.
func (s *Sandbox) startInCgroup(process *libcontainer.Process) error {
	start := func() error { return s.container.Start(process) }
	if tree := s.host.cgroups; tree != nil {
		return tree.Launch(s.name, start)
	}
	return start()
}

// removeCgroup removes the sandbox's cgroup, which must have no process left.
func (s *Sandbox) removeCgroup() error {
	if s.host.cgroups == nil {
		return nil
	}
	return s.host.cgroups.RemoveSandbox(s.name)
}
