package sandbox

import (
	"fmt"
	"os"
	"strconv"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
)

// A berth is a new cgroup, with the files by which a job joins it.
type berth struct {
	limits  Limits
	group   cgroup.Job
	entries []*os.File
	err     error
	// made is closed once the three above are set.
	made chan struct{}
}

// Expect has the cgroup for a job with these limits made ahead of time, which is most of the cost of starting one.
func (s *Sandbox) Expect(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host.cgroups != nil && s.standby == nil && !s.closing {
		b := &berth{limits: limits, made: make(chan struct{})}
		s.standby = b
		s.busy.Go(func() { s.build(b) })
	}
}

// takeBerth returns a cgroup that no job has used. Even after an error, the caller removes it.
func (s *Sandbox) takeBerth(limits Limits) *berth {
	s.mu.Lock()
	b := s.standby
	ready := b != nil && b.limits == limits
	if ready {
		s.standby = nil
	}
	s.mu.Unlock()
	if ready {
		<-b.made
		return b
	}
	b = &berth{limits: limits, made: make(chan struct{})}
	s.build(b)
	return b
}

func (s *Sandbox) build(b *berth) {
	defer close(b.made)
	tree, limits := s.host.cgroups, b.limits
	if !tree.CanLimitCPU() {
		limits.CPUs = 0
	}
	if b.group, b.err = tree.AddJob(s.name, "job-"+strconv.FormatInt(s.groups.Add(1), 10), cgroup.Limits(limits)); b.err != nil {
		b.err = fmt.Errorf("making the job's cgroup: %w", b.err)
		return
	}
	b.entries, b.err = b.group.Entries()
}
