package sandbox

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/stdio"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// A Job is one command with all the processes that it starts.
type Job struct {
	sandbox *Sandbox
	id      uint64
	limits  Limits
	// hasSubreaper and isHelper say how pid 1 is asked for the process. At most one is true.
	hasSubreaper, isHelper bool
	// spareErr is nil unless the process is created ahead of the command. It then gets the result of createProcess.
	spareErr chan error

	// refills says that the job took the spare, and so has another created when it has ended.
	refills bool

	// createProcess sets these four. execSync is nil if it failed early.
	execSync *wire.ExecSync
	// group is nil on a host without cgroups.
	group cgroup.Job
	// accessVersion is that of the process's Landlock rules.
	accessVersion uint64
	// sent says that pid 1 has been asked for the process.
	sent bool
	// execTarget is nil unless the sandbox's execs are watched.
	execTarget atomic.Pointer[execTarget]

	// prepare sets these two. childStreams are the job's ends, which are closed once they have been sent.
	streams      *stdio.Streams
	childStreams []*os.File

	// background counts the goroutines that Start or Wait may have stopped waiting for.
	background sync.WaitGroup

	// These hold what pid 1 reports. answer is wire.Started or wire.Failed.
	answer, exited, orphaned, emptied eventSlot
	stopped                           chan struct{}

	// mainDone is closed, once mainExit is set, if orphans go on after the main process.
	mainDone chan struct{}
	mainExit Exit

	// done is closed once exit and err are set.
	done chan struct{}
	exit Exit
	err  error
}

func newJob(s *Sandbox, limits Limits) *Job {
	return &Job{
		sandbox: s, limits: limits,
		answer: newEventSlot(), exited: newEventSlot(), orphaned: newEventSlot(), emptied: newEventSlot(),
		stopped: make(chan struct{}, 1), mainDone: make(chan struct{}), done: make(chan struct{}),
	}
}

func (j *Job) logger() *slog.Logger {
	return j.sandbox.logger.With("job", j.id)
}

// An eventSlot holds an event that pid 1 reports at most once for a job.
type eventSlot struct {
	// arrived is closed once event is set.
	arrived chan struct{}
	event   wire.Event
}

func newEventSlot() eventSlot { return eventSlot{arrived: make(chan struct{})} }

func (s *eventSlot) hasArrived() bool { return isClosed(s.arrived) }

// set ignores a second event, since pid 1 is not trusted. Only the dispatch goroutine may call it.
func (s *eventSlot) set(event wire.Event) {
	if !s.hasArrived() {
		s.event = event
		close(s.arrived)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// receive records an event from pid 1. It never blocks.
func (j *Job) receive(event wire.Event) {
	switch event.Kind {
	case wire.Started, wire.Failed:
		j.answer.set(event)
	case wire.Exited:
		j.exited.set(event)
	case wire.Orphans:
		j.orphaned.set(event)
	case wire.Empty:
		j.emptied.set(event)
	case wire.Stopped:
		select {
		case j.stopped <- struct{}{}:
		default:
		}
	}
}

// failedToStart reports whether pid 1 has said that the job's program could not be executed.
func (j *Job) failedToStart() bool {
	return j.answer.hasArrived() && j.answer.event.Kind == wire.Failed
}

// Signal sends sig to the process group of the job's main process, as a terminal would.
// SIGSTOP and SIGCONT go to all of the job's processes.
func (j *Job) Signal(sig syscall.Signal) error {
	if sig == syscall.SIGSTOP || sig == syscall.SIGCONT {
		return j.signalAll(sig)
	}
	return j.sandbox.send(wire.Request{Op: wire.OpSignalGroup, Job: j.id, Arg: int32(sig)})
}

// signalAll sends sig to every process of the job. Without a cgroup that takes a request to pid 1,
// which blocks for as long as wire.Conn.Send allows if pid 1 has stopped reading.
func (j *Job) signalAll(sig syscall.Signal) error {
	if j.group != nil {
		return cgroup.Signal(j.group, sig)
	}
	return j.sandbox.send(wire.Request{Op: wire.OpSignalAll, Job: j.id, Arg: int32(sig)})
}

func (j *Job) signalAllOrLog(sig syscall.Signal) {
	if err := j.signalAll(sig); err != nil && !isClosed(j.sandbox.gone) {
		j.logger().Warn("a job's processes could not be signalled", "signal", sig, "error", err)
	}
}

// Wait returns when the job has ended and its output has been written. If the sandbox or
// one of the caller's writers failed, Wait returns an error, and the Exit holds what is known.
func (j *Job) Wait() (Exit, error) {
	<-j.done
	return j.exit, j.err
}

// WaitMain waits for the job's main process to exit. If other processes go on, as Command.KeepOrphans
// allows, it returns what is known so far and true. Otherwise it waits for the end of the job and
// returns false, and the result is that of [Job.Wait].
func (j *Job) WaitMain() (Exit, bool) {
	select {
	case <-j.mainDone:
		return j.mainExit, true
	case <-j.done:
		return Exit{}, false
	}
}

// Outlived calls WaitMain.
//
// Deprecated: Use [Job.WaitMain].
func (j *Job) Outlived() (Exit, bool) { return j.WaitMain() }
