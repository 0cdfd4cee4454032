package sandbox

import (
	"errors"
	"sync"
)

// errSpareLost says that a spare process was of no use, and has not got its program. Start then creates another.
var errSpareLost = errors.New("the process that was waiting for the job has been lost")

// A spareSlot holds at most one spare: a job whose cgroup and main process were created ahead of its command.
// That process holds nothing of the command, and has made no use of the sandbox's mounts. The zero value is empty.
type spareSlot struct {
	mu     sync.Mutex
	closed bool
	job    *Job
}

// take empties the slot and returns its job, if that has these limits. Otherwise it returns nil.
func (p *spareSlot) take(limits Limits) *Job {
	p.mu.Lock()
	defer p.mu.Unlock()
	j := p.job
	if j == nil || j.limits != limits {
		return nil
	}
	p.job, j.refills = nil, true
	return j
}

// close ends the spare, and keeps the slot empty from then on.
func (p *spareSlot) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.discard()
}

// discard needs p.mu to be held.
func (p *spareSlot) discard() {
	if p.job != nil {
		go p.job.abandon()
		p.job = nil
	}
}

// PreallocCgroup creates the cgroup for a job with these limits in the background, and in it the process that will
// execute the job's program. After each job that uses them, the next are created. The sandbox holds one such pair at
// a time, for the latest limits. A job with a terminal does not use it.
func (s *Sandbox) PreallocCgroup(limits Limits) {
	if j := s.addSpare(limits); j != nil {
		go j.createSpare()
	}
}

// addSpare puts a new job in the slot, and the caller must call its createSpare. It returns nil if none is needed.
func (s *Sandbox) addSpare(limits Limits) *Job {
	if s.needsSubreaper(limits) {
		return nil
	}
	p := &s.spare
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.job != nil && p.job.limits == limits {
		return nil
	}
	p.discard()
	j := newJob(s, limits)
	if s.jobs.add(j) != nil {
		return nil // The sandbox is closing.
	}
	j.spareErr = make(chan error, 1)
	j.background.Add(1)
	p.job = j
	return j
}

func (j *Job) createSpare() {
	defer j.background.Done()
	j.spareErr <- j.createProcess(nil)
}

// Expect calls PreallocCgroup.
//
// Deprecated: Use [Sandbox.PreallocCgroup].
func (s *Sandbox) Expect(limits Limits) { s.PreallocCgroup(limits) }

func (j *Job) wasSpare() bool { return j.spareErr != nil }

// awaitSpare waits until the spare's process has been asked for, and checks that it can still run a command.
func (j *Job) awaitSpare() error {
	err := <-j.spareErr
	if err != nil && !errors.Is(err, ErrGone) {
		j.logger().Warn("a job's process could not be created ahead of time", "error", err)
	}
	if err != nil || j.answer.hasArrived() || !j.hasCurrentAccess() {
		return errSpareLost
	}
	return nil
}
