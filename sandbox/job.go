package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// The operations that Sandbox.Start names in an *fs.PathError when the command, and not the sandbox, is at fault.
const (
	OpChdir = "chdir"
	OpExec  = "exec"
)

// A Job is one command with all the processes that it starts.
type Job struct {
	sandbox *Sandbox
	id      uint64
	// group is nil on a host without cgroups. The job then has a keeper in the sandbox.
	group cgroup.Job
	// next, if set, is the limits of the job to expect after this one.
	next    *Limits
	streams streams

	// One for each thing that the init may report, which it reports once.
	started, exited, emptied chan wire.Event
	stopped                  chan wire.Event

	// outlived is closed, once firstExit is set, if processes are left to go on after the first.
	outlived  chan struct{}
	firstExit Exit

	// done is closed once exit and err are set.
	done chan struct{}
	exit Exit
	err  error
}

// Start runs a command. When ctx ends, every process of the job gets SIGTERM and
// then SIGKILL, and Wait returns within a second. So do processes that outlive the first,
// unless the command keeps them.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Job, error) {
	c = c.withCurrentNames()
	if c.Path == "" || len(c.Args) == 0 || c.Stdout == nil {
		return nil, errors.New("a command needs a Path, Args and a Stdout")
	}
	body, err := wire.Program{Dir: c.Dir, Path: c.Path, Args: c.Args, Env: c.Env}.Encode()
	if err != nil {
		return nil, err
	}
	if len(body) > wire.MaxBody {
		return nil, &fs.PathError{Op: OpExec, Path: c.Path, Err: syscall.E2BIG}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.Check(); err != nil {
		return nil, err
	}
	j, err := s.newJob()
	if err != nil {
		return nil, err
	}
	if err := j.spawn(ctx, c, body); err != nil {
		j.streams.close()
		go j.release()
		return nil, err
	}
	if c.Terminal != nil {
		go j.attend(c.Terminal, j.streams.outputs[0].file)
	}
	j.streams.relay(c)
	go j.supervise(ctx, c.KeepOrphans)
	return j, nil
}

func (s *Sandbox) newJob() (*Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return nil, ErrGone
	}
	s.lastJob++
	j := &Job{
		sandbox: s, id: s.lastJob, done: make(chan struct{}), outlived: make(chan struct{}), stopped: make(chan wire.Event, 1),
		started: make(chan wire.Event, 1), exited: make(chan wire.Event, 1), emptied: make(chan wire.Event, 1),
	}
	if s.jobs == nil {
		s.jobs = map[uint64]*Job{}
	}
	s.jobs[j.id] = j
	s.busy.Add(1)
	return j, nil
}

func (j *Job) spawn(ctx context.Context, c Command, body []byte) error {
	s := j.sandbox
	if err := j.order(c, body); err != nil {
		j.receive(wire.Event{Kind: wire.Gone})
		return err
	}
	select {
	case event := <-j.started:
		if event.Kind == wire.Failed {
			j.receive(wire.Event{Kind: wire.Gone})
			return startError(event, c)
		}
		return nil
	case <-s.gone:
		return s.goneError()
	case <-ctx.Done():
		// It may be running all the same, so it is ended like any other job.
		return nil
	}
}

// order has the init start the job. After an error its program is not executed.
func (j *Job) order(c Command, body []byte) error {
	s := j.sandbox
	// The init does nothing else while a process waits at the latch, which must not hold up another job.
	latched := c.BeforeExec != nil && j.isAlone()
	if c.BeforeExec != nil && !latched {
		if err := c.BeforeExec(); err != nil {
			return err
		}
	}
	files, err := j.streams.open(c, s)
	if err == nil && s.host.cgroups != nil {
		b := s.takeBerth(c.Limits)
		j.group, files, err = b.group, append(files, b.entries...), b.err
		if b.ahead {
			j.next = &b.limits
		}
	}
	// The read end stays open here too, so that a process that has failed by then causes no SIGPIPE.
	var latch [2]int
	request := wire.Request{Op: wire.OpSpawn, Job: j.id, Arg: int32(len(c.Args)), Body: body, Terminal: c.Terminal != nil, Latched: latched}
	request.NoInput = c.Stdin == nil && !request.Terminal
	if err == nil && latched {
		if err = os.NewSyscallError("pipe2", unix.Pipe2(latch[:], unix.O_CLOEXEC)); err == nil {
			defer unix.Close(latch[0])
			defer unix.Close(latch[1])
			request.FDs = []int{latch[0]}
		}
	}
	if err == nil {
		for _, f := range files {
			request.FDs = append(request.FDs, int(f.Fd()))
		}
		err = s.send(request)
	}
	closeAll(files)
	if err == nil && latched {
		if err = c.BeforeExec(); err == nil {
			_, err = unix.Write(latch[1], []byte{1})
		}
	}
	return err
}

// isAlone reports whether every other job of the sandbox has ended.
func (j *Job) isAlone() bool {
	j.sandbox.mu.Lock()
	defer j.sandbox.mu.Unlock()
	for _, other := range j.sandbox.jobs {
		select {
		case <-other.done:
		default:
			if other != j {
				return false
			}
		}
	}
	return true
}

func startError(event wire.Event, c Command) error {
	errno := syscall.Errno(event.Code)
	switch event.Step {
	case wire.StepChdir:
		return &fs.PathError{Op: OpChdir, Path: c.Dir, Err: errno}
	case wire.StepExec:
		return &fs.PathError{Op: OpExec, Path: c.Path, Err: errno}
	case wire.StepCgroup:
		return fmt.Errorf("joining the job's cgroup: %w", errno)
	}
	return fmt.Errorf("starting a process: %w", errno)
}

func (j *Job) receive(event wire.Event) {
	var slot chan wire.Event
	switch event.Kind {
	case wire.Started, wire.Failed:
		slot = j.started
	case wire.Exited:
		slot = j.exited
	case wire.Gone:
		slot = j.emptied
	case wire.Stopped:
		slot = j.stopped
	}
	select {
	case slot <- event:
	default:
	}
}

// Signal sends sig to the process group of the job's first process, as a terminal
// would. SIGSTOP and SIGCONT go to all its processes.
func (j *Job) Signal(sig syscall.Signal) error {
	if sig == syscall.SIGSTOP || sig == syscall.SIGCONT {
		j.signalAll(sig)
		return nil
	}
	return j.sandbox.send(wire.Request{Op: wire.OpSignalGroup, Job: j.id, Arg: int32(sig)})
}

// Wait returns when the job has ended and its output has been written. The error
// is not nil if the sandbox or the caller's writers failed; the Exit then holds what is known.
func (j *Job) Wait() (Exit, error) {
	<-j.done
	return j.exit, j.err
}

// Outlived calls WaitMain.
//
// Deprecated: Use [Job.WaitMain].
func (j *Job) Outlived() (Exit, bool) { return j.WaitMain() }

// WaitMain waits for the job's main process to exit. If other processes go on, as Command.KeepOrphans
// allows, it returns what is known so far and true. Otherwise it waits for the end of the job and
// returns false, and the result is that of [Job.Wait].
func (j *Job) WaitMain() (Exit, bool) {
	select {
	case <-j.outlived:
		return j.firstExit, true
	case <-j.done:
		return Exit{}, false
	}
}
