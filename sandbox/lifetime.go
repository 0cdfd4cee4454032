package sandbox

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

const (
	// termGrace is the time between SIGTERM and SIGKILL.
	termGrace = 400 * time.Millisecond
	// killWait is how long Wait waits for processes to die after SIGKILL. Together with termGrace,
	// wire.OrphanGrace and stdio.FlushTimeout, it must stay under the second that Start promises.
	killWait = 350 * time.Millisecond
	// killTimeout is how long processes may take to die before the whole sandbox is killed. It is long
	// because freeing gigabytes takes seconds. It expires if pid 1 is stuck, or a job keeps stopping its subreaper.
	killTimeout = 10 * time.Second
	// orphanPoll is how often a cgroup with orphans is checked for having become empty.
	orphanPoll = 100 * time.Millisecond
	// releaseDelay keeps the next spare and the removal of a job's cgroup from competing with the delivery of its result.
	releaseDelay = time.Millisecond
)

// supervise follows a started job to its end, and then releases it. Once ctx has ended, every wait
// before the close of j.done has a deadline, whatever pid 1 and the job's processes do.
func (j *Job) supervise(ctx context.Context, keepOrphans bool) {
	j.awaitEnd(ctx, keepOrphans)
	if j.exit.Interrupted || j.exit.Orphans {
		j.terminate()
	}
	flushed, flushErr := j.streams.Finish(ctx, j.sandbox.gone)
	j.exit.Interrupted = j.exit.Interrupted || !flushed
	accountErr := j.account(&j.exit)
	j.err = errors.Join(j.err, flushErr, accountErr)
	close(j.done)

	select {
	case <-time.After(releaseDelay):
	case <-j.sandbox.gone:
	}
	j.release()
}

// awaitEnd returns when the job has no process left, or when the remaining ones are to be terminated.
// In the second case it has set j.exit.Interrupted or j.exit.Orphans.
func (j *Job) awaitEnd(ctx context.Context, keepOrphans bool) {
	select {
	case <-j.exited.arrived:
	case <-ctx.Done():
		j.exit.Interrupted = true
		return
	case <-j.sandbox.gone:
		j.err = j.sandbox.goneError()
		return
	}
	hasOrphans, err := j.hasOrphans(ctx)
	switch {
	case err != nil:
		j.exit.Interrupted = true
	case hasOrphans && keepOrphans:
		j.followOrphans(ctx)
	default:
		j.exit.Orphans = hasOrphans
	}
}

// hasOrphans reports whether the job still has a process wire.OrphanGrace after its main process exited.
// The answer comes from the cgroup or from the subreaper, and a late answer is not taken for a yes.
// The only error is that of ctx.
func (j *Job) hasOrphans(ctx context.Context) (bool, error) {
	if j.group != nil {
		return !j.awaitEmpty(time.Now().Add(wire.OrphanGrace), nil), nil
	}
	select {
	case <-j.emptied.arrived:
	case <-j.orphaned.arrived:
	case <-j.sandbox.gone:
	case <-time.After(killTimeout):
		// A process of the job has stopped the subreaper.
	case <-ctx.Done():
		if !j.isEmpty() {
			return false, ctx.Err()
		}
	}
	return !j.isEmpty(), nil
}

// followOrphans lets WaitMain return, and waits until the job's last process has exited or ctx ends.
func (j *Job) followOrphans(ctx context.Context) {
	j.streams.Flush(ctx.Done(), j.sandbox.gone)
	j.mainExit.Orphans = true
	if err := j.account(&j.mainExit); err != nil {
		j.logger().Warn("a job's usage could not be read", "error", err)
	}
	close(j.mainDone)

	ticker := time.NewTicker(orphanPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			j.exit.Interrupted = true
			return
		case <-j.sandbox.gone:
		case <-ticker.C:
		}
		isEmpty := j.isEmpty()
		if isClosed(j.sandbox.gone) {
			j.err = j.sandbox.goneError()
			return
		}
		if isEmpty {
			return
		}
	}
}

// terminate sends the job's processes SIGTERM, and SIGKILL after termGrace. It returns when they are gone
// and the exit status is known, or killWait after that. The killing then goes on in the background.
func (j *Job) terminate() {
	ctx, cancel := context.WithTimeout(context.Background(), termGrace+killWait)
	defer cancel()
	ended := make(chan struct{})
	j.background.Go(func() {
		defer close(ended)
		killAt := time.Now().Add(termGrace)
		j.signalAllOrLog(syscall.SIGTERM)
		// A stopped process would not act on the SIGTERM.
		j.signalAllOrLog(syscall.SIGCONT)
		j.awaitEmpty(killAt, nil)
		j.killUntilEmpty()
	})
	select {
	case <-ended:
	case <-ctx.Done():
	}
	if j.failedToStart() {
		return
	}
	select {
	case <-j.exited.arrived:
	case <-j.sandbox.gone:
	case <-ctx.Done():
	}
}

// killUntilEmpty repeats SIGKILL until the job has no process. After killTimeout it kills the sandbox instead.
func (j *Job) killUntilEmpty() {
	var lastErr error
	kill := func() {
		if j.group != nil {
			lastErr = j.group.Kill()
		} else {
			lastErr = j.signalAll(syscall.SIGKILL)
		}
	}
	if j.awaitEmpty(time.Now().Add(killTimeout), kill) {
		return
	}
	j.logger().Error("a job outlasted SIGKILL; killing its sandbox", "waited", killTimeout, "error", lastErr)
	j.sandbox.kill()
	select {
	case <-j.sandbox.gone:
	case <-time.After(killTimeout):
		j.logger().Error("a sandbox outlasted SIGKILL", "waited", killTimeout)
	}
}

// isEmpty reports whether the job is known to have no process, and to be unable to get one.
func (j *Job) isEmpty() bool {
	switch {
	case !j.sent || j.failedToStart() || isClosed(j.sandbox.gone):
		return true
	case !j.answer.hasArrived():
		return false // pid 1 may be about to create the main process
	case j.group != nil:
		return j.group.IsEmpty()
	}
	return j.emptied.hasArrived()
}

// awaitEmpty polls isEmpty until it is true or the deadline has passed, and returns its last result.
// It calls between, unless that is nil, before each pause.
func (j *Job) awaitEmpty(deadline time.Time, between func()) bool {
	const firstPause, longestPause = 100 * time.Microsecond, 20 * time.Millisecond
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		// The clock is read first, so that a result of false was observed after the deadline.
		expired := time.Now().After(deadline)
		if isEmpty := j.isEmpty(); isEmpty || expired {
			return isEmpty
		}
		if between != nil {
			between()
		}
		time.Sleep(pause)
	}
}

// account fills in the exit status and the usage.
func (j *Job) account(exit *Exit) (err error) {
	exit.Leftovers = exit.Orphans
	exit.Code = -1
	var tmpFilled bool
	if j.exited.hasArrived() {
		event := j.exited.event
		status := syscall.WaitStatus(event.Code)
		exit.Code = status.ExitStatus()
		if status.Signaled() {
			exit.Signal = status.Signal()
			exit.Code = 128 + int(status.Signal())
		}
		exit.CPU, exit.PeakMemory = time.Duration(event.CPUMicros)*time.Microsecond, event.MaxRSS
		tmpFilled = event.Filled
		exit.OwnersDropped = event.Dropped&wire.DroppedOwner != 0
		exit.ACLsDropped = event.Dropped&wire.DroppedACL != 0
		exit.SetuidRefused = event.Dropped&wire.DroppedSetID != 0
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
	}{
		{LimitMemory, usage.OOMKilled}, {LimitPids, usage.PidsRefused},
		{LimitTmp, tmpFilled}, {LimitCPU, usage.Throttled},
	} {
		if limit.hit {
			exit.LimitsHit = append(exit.LimitsHit, limit.name)
		}
	}
	return err
}

// release makes sure that the job has no process, replaces it if it was the spare, removes its cgroup, and takes it
// out of the job table. Neither Start nor Wait waits for it.
func (j *Job) release() {
	s := j.sandbox
	defer s.jobs.remove(j)
	j.background.Wait()
	j.killUntilEmpty()
	if j.refills {
		// The kernel creates and removes cgroups under one lock, so a second goroutine would only take a second CPU.
		if next := s.addSpare(j.limits); next != nil {
			next.createSpare()
		}
	}
	if j.group == nil {
		return
	}
	if err := j.group.Remove(); err != nil {
		j.logger().Warn("a job's cgroup could not be removed; closing the sandbox tries again", "error", err)
	}
}
