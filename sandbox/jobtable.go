package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

// releaseTimeout bounds the wait for a dead sandbox's jobs to remove their cgroups, which takes milliseconds.
const releaseTimeout = 5 * time.Second

// jobState is the part of a Sandbox that tracks its jobs. Its zero value has none.
// Only spare.mu is held with another of its locks, which is jobs.mu. Only forks.mu is held across anything that blocks.
type jobState struct {
	jobs    jobTable
	spare   spareSlot
	helpers helperSlot
	forks   forkState
}

// A jobTable holds each job of a sandbox from its start until its processes and its cgroup are gone.
// The zero value is an empty table.
type jobTable struct {
	mu     sync.Mutex
	byID   map[uint64]*Job
	lastID uint64
	// drained is nil until close is called. It is closed once the table is then empty.
	drained chan struct{}
}

// add gives j its id. It fails after close.
func (t *jobTable) add(j *Job) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drained != nil {
		return ErrGone
	}
	if t.byID == nil {
		t.byID = map[uint64]*Job{}
	}
	t.lastID++
	j.id = t.lastID
	t.byID[j.id] = j
	return nil
}

// get returns the job with that id, or nil.
func (t *jobTable) get(id uint64) *Job {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// remove must be called exactly once for each job that was added.
func (t *jobTable) remove(j *Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, j.id)
	if t.drained != nil && len(t.byID) == 0 {
		close(t.drained)
	}
}

// isOnlyRunning reports whether every job but j and the helpers has ended.
func (t *jobTable) isOnlyRunning(j *Job) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.byID {
		if other != j && !other.isHelper && !isClosed(other.done) {
			return false
		}
	}
	return true
}

// close refuses further jobs. It returns a channel that is closed when the last job has been removed.
func (t *jobTable) close() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drained == nil {
		t.drained = make(chan struct{})
		if len(t.byID) == 0 {
			close(t.drained)
		}
	}
	return t.drained
}

// dispatch passes pid 1's events to their jobs, and kills the sandbox when the control socket fails.
// Nothing that pid 1 sends can make it block.
func (s *Sandbox) dispatch() {
	defer s.kill()
	for {
		event, err := s.conn.NextEvent()
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, net.ErrClosed) {
			return // pid 1 has exited, and its jobs report that
		}
		if err != nil {
			s.logger.Error("the control socket failed; killing the sandbox", "error", err)
			return
		}
		if job := s.jobs.get(event.Job); job != nil {
			job.receive(event)
		}
	}
}

// refuseJobs makes every later Start fail.
func (s *Sandbox) refuseJobs() { s.jobs.close() }

// releaseJobs waits until the jobs of a sandbox whose pid 1 was killed have removed their cgroups.
// It gives up after releaseTimeout.
func (s *Sandbox) releaseJobs() error {
	s.spare.close()
	s.helpers.close()
	s.forks.close()
	select {
	case <-s.jobs.close():
		return nil
	case <-time.After(releaseTimeout):
		return fmt.Errorf("the sandbox's jobs had not ended after %v", releaseTimeout)
	}
}
