package sandbox

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
)

// housekeepingPause is how long work that no caller waits for keeps out of the way of a result.
const housekeepingPause = time.Millisecond

// later calls work soon, and at once if the sandbox has gone.
func (s *Sandbox) later(work func()) {
	go func() {
		select {
		case <-time.After(housekeepingPause):
		case <-s.gone:
		}
		work()
	}()
}

// A berth is a new cgroup, with the files by which a job joins it.
type berth struct {
	limits  Limits
	group   cgroup.Job
	entries []*os.File
	err     error
	// ahead marks one that Expect made.
	ahead bool
	// made is closed once group, entries and err are set.
	made chan struct{}
}

// Expect calls PreallocCgroup.
//
// Deprecated: Use [Sandbox.PreallocCgroup].
func (s *Sandbox) Expect(limits Limits) { s.PreallocCgroup(limits) }

// PreallocCgroup has the cgroup for a job with these limits made ahead of time, which is most of the
// cost of starting one. Another is made after each job that takes it.
func (s *Sandbox) PreallocCgroup(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host.cgroups != nil && len(s.standby) <= s.reserve && !s.closing {
		b := &berth{limits: limits, ahead: true, made: make(chan struct{})}
		s.standby = append(s.standby, b)
		s.busy.Go(func() { s.build(b) })
	}
}

// takeBerth returns a cgroup that no job has used. Even after an error, the caller removes it.
func (s *Sandbox) takeBerth(limits Limits) *berth {
	if b := s.takeStandby(limits); b != nil {
		<-b.made
		return b
	}
	b := &berth{limits: limits, made: make(chan struct{})}
	s.build(b)
	return b
}

func (s *Sandbox) takeStandby(limits Limits) *berth {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.standby) == 0 || s.standby[0].limits != limits {
		return nil
	}
	b := s.standby[0]
	s.standby = s.standby[1:]
	select {
	case <-b.made:
	default:
		// Jobs come faster than one can be made, so there will be two.
		s.reserve = 1
	}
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
