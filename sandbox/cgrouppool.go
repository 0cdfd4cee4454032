package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
)

// A jobCgroup is a cgroup that no job has used, with the open files by which a job joins it.
type jobCgroup struct {
	group     cgroup.Job
	joinFiles []*os.File
}

// A cgroupPool holds at most one cgroup that was created ahead of its job. The zero value is an empty pool.
type cgroupPool struct {
	// lastID numbers all the job cgroups of the sandbox, including those that never enter the pool.
	lastID atomic.Int64

	mu     sync.Mutex
	closed bool
	next   *pendingCgroup
}

// A pendingCgroup is a jobCgroup that may still be being created.
type pendingCgroup struct {
	limits Limits
	// ready is closed once cgroup is set. It is nil if the creation failed.
	ready  chan struct{}
	cgroup *jobCgroup
}

// fill calls create on a new goroutine, unless the pool is full or closed. create returns nil if it fails.
func (p *cgroupPool) fill(limits Limits, create func() *jobCgroup) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.next != nil {
		return
	}
	pending := &pendingCgroup{limits: limits, ready: make(chan struct{})}
	p.next = pending
	go func() {
		defer close(pending.ready)
		pending.cgroup = create()
	}()
}

// take returns the pool's cgroup if it has these limits, and otherwise nil. It waits for a creation in progress.
func (p *cgroupPool) take(limits Limits) *jobCgroup {
	p.mu.Lock()
	pending := p.next
	if pending == nil || pending.limits != limits {
		p.mu.Unlock()
		return nil
	}
	p.next = nil
	p.mu.Unlock()
	<-pending.ready
	return pending.cgroup
}

// close removes the pool's cgroup, and keeps the pool empty from then on.
func (p *cgroupPool) close(ctx context.Context) error {
	p.mu.Lock()
	pending := p.next
	p.next, p.closed = nil, true
	p.mu.Unlock()
	if pending == nil {
		return nil
	}
	select {
	case <-pending.ready:
	case <-ctx.Done():
		return fmt.Errorf("waiting for a cgroup to be created: %w", ctx.Err())
	}
	if pending.cgroup == nil {
		return nil
	}
	closeAll(pending.cgroup.joinFiles)
	return pending.cgroup.group.Remove()
}

// PreallocCgroup creates the cgroup for a job with these limits in the background, which takes a tenth
// or more off the time of a short job. After each job that uses such a cgroup, another is created.
// The sandbox holds one at a time.
func (s *Sandbox) PreallocCgroup(limits Limits) {
	if s.host.cgroups.Unavailable() != nil {
		return
	}
	s.cgroupPool.fill(limits, func() *jobCgroup {
		created, err := s.createJobCgroup(limits)
		if err != nil {
			s.logger.Warn("a cgroup could not be preallocated", "error", err)
		}
		return created
	})
}

// Expect calls PreallocCgroup.
//
// Deprecated: Use [Sandbox.PreallocCgroup].
func (s *Sandbox) Expect(limits Limits) { s.PreallocCgroup(limits) }

// acquireCgroup sets j.group, and returns the files by which the job joins it.
// On a host without cgroups it does nothing.
func (j *Job) acquireCgroup(limits Limits) ([]*os.File, error) {
	s := j.sandbox
	if s.host.cgroups.Unavailable() != nil {
		return nil, nil
	}
	if pooled := s.cgroupPool.take(limits); pooled != nil {
		j.group, j.preallocNext = pooled.group, &limits
		return pooled.joinFiles, nil
	}
	created, err := s.createJobCgroup(limits)
	if err != nil {
		return nil, err
	}
	j.group = created.group
	return created.joinFiles, nil
}

func (s *Sandbox) createJobCgroup(limits Limits) (*jobCgroup, error) {
	tree := s.host.cgroups
	if !tree.CanLimitCPU() {
		limits.CPUs = 0 // Host.CanEnforce reports this
	}
	name := "job-" + strconv.FormatInt(s.cgroupPool.lastID.Add(1), 10)
	group, err := tree.AddJob(s.cgroupName(), name, cgroup.Limits(limits))
	if err != nil {
		return nil, fmt.Errorf("making the job's cgroup: %w", err)
	}
	joinFiles, err := group.OpenJoinFiles()
	if err != nil {
		return nil, fmt.Errorf("opening the job's cgroup: %w", errors.Join(err, group.Remove()))
	}
	return &jobCgroup{group, joinFiles}, nil
}
