package sandbox

import "github.com/opencontainers/cgroups"

// addCgroup creates the sandbox's own cgroup, and returns the cgroup configuration for libcontainer.
func (s *Sandbox) addCgroup(memory int64) (*cgroups.Cgroup, error) {
	s.isolation.Cgroup = s.host.cgroups.Version()
	return s.host.cgroups.AddSandbox(s.name, memory)
}

// removeCgroup removes the sandbox's cgroup, which must have no process left.
func (s *Sandbox) removeCgroup() error { return s.host.cgroups.RemoveSandbox(s.name) }
