package sandbox

import (
	"errors"
	"sync"
	"sync/atomic"
)

// jobState is the part of a Sandbox that tracks its jobs. Its zero value has none.
type jobState struct {
	// busy counts jobs that may still have a cgroup.
	busy   sync.WaitGroup
	groups atomic.Int64

	mu      sync.Mutex
	closing bool
	lastJob uint64
	// standby has up to reserve cgroups besides the next job's.
	standby []*berth
	reserve int
	jobs    map[uint64]*Job
}

// dispatch passes the init's events to their jobs. Nothing that the init says can block it.
func (s *Sandbox) dispatch() {
	defer s.kill()
	for {
		event, err := s.conn.NextEvent()
		if err != nil {
			return
		}
		s.mu.Lock()
		job := s.jobs[event.Job]
		s.mu.Unlock()
		if job != nil {
			job.receive(event)
		}
	}
}

// refuseJobs makes every later Start fail.
func (s *Sandbox) refuseJobs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
}

// releaseJobs waits for the jobs of a sandbox whose init was killed, and removes their cgroups.
func (s *Sandbox) releaseJobs() (err error) {
	s.busy.Wait()
	for _, b := range s.standby {
		if closeAll(b.entries); b.group != nil {
			err = errors.Join(err, b.group.Remove())
		}
	}
	return err
}
