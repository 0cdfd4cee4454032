package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/cordon/cordon/sandbox/internal/stdio"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// Sandbox.Start names these operations in an *fs.PathError when the command is at fault, and not the sandbox.
const (
	OpChdir = "chdir"
	OpExec  = "exec"
)

// Start runs a command. If Start returns an error other than [ErrGone], the program has not been
// executed and never will be.
//
// If ctx ends while Start is waiting, Start returns at once, unless it is in a call of Command.BeforeExec.
// If ctx ends later, every process of the job gets SIGTERM and then SIGKILL, and [Job.Wait] waits for
// less than a second in all. Processes that outlive the main one get the same signals,
// unless Command.KeepOrphans is set.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Job, error) {
	c = s.inImage(c.withCurrentNames())
	program, err := c.encode()
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	j := newJob(s)
	if err := s.jobs.add(j); err != nil {
		return nil, err
	}
	if err := j.spawn(ctx, c, program); err != nil {
		close(j.done)
		return nil, err
	}
	if c.Terminal != nil {
		go j.serveTerminal(c.Terminal)
	}
	j.streams.Start()
	go j.supervise(ctx, c.KeepOrphans)
	return j, nil
}

// encode checks c, and returns the body of its spawn request.
func (c Command) encode() ([]byte, error) {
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
	return body, nil
}

// spawn has pid 1 start the job's main process. After an error, it releases the job in the background.
func (j *Job) spawn(ctx context.Context, c Command, program []byte) error {
	execSync, err := wire.NewExecSync()
	if err != nil {
		go j.release()
		return err
	}
	err = j.spawnWith(ctx, c, program, execSync)
	if err == nil {
		execSync.Close()
		return nil
	}
	execSync.Cancel()
	go func() {
		// sendSpawn may still be running, and using execSync.
		j.background.Wait()
		execSync.Close()
		if j.streams != nil {
			j.streams.Close()
		}
		j.release()
	}()
	return err
}

// spawnWith takes the steps of a start in order. The main process is created by the spawn request,
// but it does not call execve until execSync allows it.
func (j *Job) spawnWith(ctx context.Context, c Command, program []byte, execSync *wire.ExecSync) error {
	// Calling BeforeExec while pid 1 creates the process saves time. But pid 1 can do nothing else until
	// the process has called execve, so with other jobs running, BeforeExec is called first.
	overlap := j.sandbox.jobs.isOnlyRunning(j)
	if !overlap {
		if err := c.beforeExec(); err != nil {
			return err
		}
	}
	if err := j.runUnlessCancelled(ctx, func() error { return j.sendSpawn(c, program, execSync) }); err != nil {
		return err
	}
	if overlap {
		if err := c.beforeExec(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := execSync.Allow(); err != nil {
		return err
	}

	select {
	case <-j.answer.arrived:
		return startError(j.answer.event, c)
	case <-j.sandbox.gone:
		return j.sandbox.goneError()
	case <-ctx.Done():
		if execSync.Cancel() {
			return ctx.Err()
		}
		// The program may be running, so it is ended like any other interrupted job.
		return nil
	}
}

// runUnlessCancelled calls step, but stops waiting for it when ctx ends. j.background counts the step.
func (j *Job) runUnlessCancelled(ctx context.Context, step func() error) error {
	result := make(chan error, 1)
	j.background.Go(func() { result <- step() })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sendSpawn creates the job's streams and cgroup, and sends pid 1 the spawn request. It can block:
// on a mount in progress, on the host's filesystems, on the kernel's cgroup lock, or on a full control socket.
func (j *Job) sendSpawn(c Command, program []byte, execSync *wire.ExecSync) error {
	s := j.sandbox
	if err := s.Check(); err != nil {
		return err
	}
	s.addLinks(c.Links)
	streams, files, err := stdio.Open(stdio.Config{
		Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Terminal: s.terminalConfig(c.Terminal),
		UID: s.host.outside.UID, GID: s.host.outside.GID, Logger: s.logger,
	})
	if err != nil {
		return err
	}
	j.streams = streams
	defer closeAll(files)

	joinFiles, err := j.acquireCgroup(c.Limits)
	if err != nil {
		return err
	}
	defer closeAll(joinFiles)
	err = j.watchExecs(c.OnExec, files)
	if err != nil {
		return err
	}

	request := wire.Request{
		Op: wire.OpSpawn, Job: j.id, Arg: int32(len(c.Args)), Body: program, FDs: []int{execSync.ChildFD()},
		Terminal: c.Terminal != nil, NoInput: c.Stdin == nil && c.Terminal == nil,
	}
	for _, f := range append(files, joinFiles...) {
		request.FDs = append(request.FDs, int(f.Fd()))
	}
	err = s.send(request)
	j.sent = err == nil
	return err
}

// startError returns nil for wire.Started, and the cause for wire.Failed.
func startError(answer wire.Event, c Command) error {
	if answer.Kind == wire.Started {
		return nil
	}
	errno := syscall.Errno(answer.Code)
	switch answer.Step {
	case wire.StepChdir:
		return &fs.PathError{Op: OpChdir, Path: c.Dir, Err: errno}
	case wire.StepExec:
		return &fs.PathError{Op: OpExec, Path: c.Path, Err: errno}
	case wire.StepCgroup:
		return fmt.Errorf("joining the job's cgroup: %w", errno)
	}
	return fmt.Errorf("starting a process: %w", errno)
}
