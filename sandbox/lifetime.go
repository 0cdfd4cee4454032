package sandbox

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// After a job's context ends, termGrace, killWait and flushWait pass at most, which is under a second.
const (
	// lingerTime lets a process substitution or a last child finish writing.
	lingerTime = 100 * time.Millisecond
	termGrace  = 400 * time.Millisecond
	killWait   = 350 * time.Millisecond
	// flushWait is how long a stalled reader of the output may hold up an interrupted job.
	flushWait = 100 * time.Millisecond
	// killPatience is how long processes may take to die before the whole sandbox is
	// killed. Freeing gigabytes takes seconds, and a keeper may have been tampered with.
	killPatience = 10 * time.Second
	// leftoverPoll is how soon the end of processes that outlived the first is seen.
	leftoverPoll = 100 * time.Millisecond
)

// supervise sees a started job to its end. The clock is ours: nothing here waits on the init for long.
func (j *Job) supervise(ctx context.Context, keepLeftovers bool) {
	defer close(j.done)
	defer j.sandbox.later(j.release)
	j.exit.Code = -1

	var last *wire.Event
	select {
	case event := <-j.exited:
		last = &event
		j.exit.Orphans = !j.awaitEmpty(lingerTime, nil)
		if j.exit.Orphans && keepLeftovers {
			j.exit.Orphans = false
			j.followLeftovers(ctx, last)
		}
	case <-ctx.Done():
		j.exit.Interrupted = true
	case <-j.sandbox.gone:
		j.err = j.sandbox.goneError()
	}
	if j.exit.Interrupted || j.exit.Orphans {
		j.signalAll(syscall.SIGTERM)
		// A stopped process would not see the SIGTERM.
		j.signalAll(syscall.SIGCONT)
		if !j.awaitEmpty(termGrace, nil) {
			j.awaitEmpty(killWait, j.killAll)
		}
	}

	flushed, err := j.streams.finish(ctx, j.sandbox.gone)
	j.err = errors.Join(j.err, err)
	j.exit.Interrupted = j.exit.Interrupted || !flushed
	if last == nil {
		select {
		case event := <-j.exited:
			last = &event
		case <-j.sandbox.gone:
		case <-time.After(flushWait / 2):
		}
	}
	j.err = errors.Join(j.err, j.account(&j.exit, last))
}

// followLeftovers lets Outlived return, and waits for the job's last process or for ctx.
func (j *Job) followLeftovers(ctx context.Context, last *wire.Event) {
	j.streams.catchUp(ctx.Done(), j.sandbox.gone)
	j.firstExit.Orphans = true
	_ = j.account(&j.firstExit, last) // the end of the job tries again, and reports it
	close(j.outlived)

	ticker := time.NewTicker(leftoverPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			j.exit.Interrupted = true
			return
		case <-j.sandbox.gone:
			j.err = j.sandbox.goneError()
			return
		case <-ticker.C:
			if j.isEmpty() {
				return
			}
		}
	}
}

// account fills in the status and the usage. last is nil if the init never reported the exit.
func (j *Job) account(exit *Exit, last *wire.Event) (err error) {
	exit.Leftovers = exit.Orphans
	var filled bool
	if last != nil {
		status := syscall.WaitStatus(last.Code)
		exit.Code = status.ExitStatus()
		if status.Signaled() {
			exit.Signal = status.Signal()
			exit.Code = 128 + int(status.Signal())
		}
		exit.CPU, exit.PeakMemory = time.Duration(last.CPUMicros)*time.Microsecond, last.MaxRSS
		filled = last.Filled
	}

	var usage cgroup.Usage
	if j.group != nil {
		usage, err = j.group.Usage()
		exit.CPU = usage.CPU
		if usage.PeakMemory > 0 {
			exit.PeakMemory = usage.PeakMemory
		}
	}
	for _, limit := range []struct {
		name Limit
		hit  bool
	}{{LimitMemory, usage.OOMKilled}, {LimitPids, usage.PidsRefused}, {LimitTmp, filled}, {LimitCPU, usage.Throttled}} {
		if limit.hit {
			exit.LimitsHit = append(exit.LimitsHit, limit.name)
		}
	}
	return err
}

func (j *Job) signalAll(sig syscall.Signal) {
	// A failure shows as a job that does not empty, and release deals with that.
	if j.group != nil {
		_ = cgroup.Signal(j.group, sig)
	} else {
		// The send could block on an init that has stopped reading.
		go j.sandbox.send(wire.Request{Op: wire.OpSignalAll, Job: j.id, Arg: int32(sig)}) //nolint:errcheck // see above
	}
}

func (j *Job) killAll() {
	if j.group != nil {
		_ = j.group.Kill() // as in signalAll
	} else {
		j.signalAll(syscall.SIGKILL)
	}
}

func (j *Job) isEmpty() bool {
	select {
	case <-j.sandbox.gone:
		return true
	default:
	}
	if j.group == nil {
		return len(j.emptied) > 0
	}
	return j.group.IsEmpty()
}

// awaitEmpty waits until the job has no process, calling each before every look after the first.
func (j *Job) awaitEmpty(limit time.Duration, each func()) bool {
	const firstPause, longestPause = 100 * time.Microsecond, 20 * time.Millisecond
	deadline := time.Now().Add(limit)
	for pause := firstPause; !j.isEmpty(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			return false
		}
		if each != nil {
			each()
		}
		time.Sleep(pause)
	}
	return true
}

// release makes sure that nothing of the job is left. Wait does not wait for it.
func (j *Job) release() {
	s := j.sandbox
	defer s.busy.Done()
	if !j.awaitEmpty(killPatience, j.killAll) {
		s.kill()
		<-s.gone
	}
	if j.next != nil {
		s.PreallocCgroup(*j.next)
	}
	if j.group != nil {
		_ = j.group.Remove() // closing the sandbox tries again, and reports it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, j.id)
}
