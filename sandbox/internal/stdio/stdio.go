// Package stdio connects a job's standard streams to its caller's readers and writers.
//
// A job gets only pipes or a pseudo-terminal that this package has made, never a descriptor of the
// caller's. Through /proc/self/fd, the job could reopen the file behind such a descriptor for writing.
package stdio

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// FlushTimeout is how long a stalled writer can hold up Finish once the job has been interrupted.
const FlushTimeout = 100 * time.Millisecond

// Config describes a job's streams.
type Config struct {
	// Stdin may be nil. Without a Terminal, Open then returns no file for standard input.
	Stdin io.Reader
	// If Stderr is nil, both outputs share one pipe, or the terminal, and go to Stdout.
	Stdout, Stderr io.Writer
	// Terminal, if set, replaces the pipes for standard input and output.
	Terminal *Terminal
	// UID and GID are the job's ids on the host. They own the pipes, since only the owner
	// of a pipe can reopen it, as in "echo > /dev/stdout".
	UID, GID int
	// Logger gets the failures of the input, which no method returns.
	Logger *slog.Logger
}

// Streams are cordon's ends of a job's pipes or terminal.
type Streams struct {
	// input is nil if the job reads /dev/null.
	input   *input
	outputs []*outputPipe
	// master is nil without a terminal. The first of outputs owns it.
	master *os.File
	// slave is a copy of the job's end of the terminal. Without it, reading the master
	// would fail with EIO whenever the job had closed its own copies.
	slave *os.File
}

// Open creates the pipes or the terminal. It returns the job's ends in the order of their descriptor
// numbers, and the caller must close those. After an error there is nothing to close.
func Open(c Config) (*Streams, []*os.File, error) {
	o := opener{Config: c, streams: &Streams{}}
	if err := o.open(); err != nil {
		o.streams.Close()
		for _, f := range o.child {
			f.Close()
		}
		return nil, nil, err
	}
	return o.streams, o.child, nil
}

// An opener holds what Open has created so far, so that an error can close all of it.
type opener struct {
	Config
	streams *Streams
	child   []*os.File
}

func (o *opener) open() error {
	openFirstTwo := o.openPipes
	if o.Terminal != nil {
		openFirstTwo = o.openTerminal
	}
	if err := openFirstTwo(); err != nil {
		return err
	}
	if o.Stderr == nil {
		return o.addChildCopy(o.child[len(o.child)-1])
	}
	return o.addOutput(o.Stderr)
}

// openPipes creates standard input and output.
func (o *opener) openPipes() error {
	if o.Stdin != nil {
		parent, err := o.addPipe(writeEnd)
		if err != nil {
			return err
		}
		o.streams.input = &input{from: o.Stdin, to: parent, logger: o.Logger}
		if err := o.streams.input.prepareRewind(o.child[0]); err != nil {
			return err
		}
	}
	return o.addOutput(o.Stdout)
}

func (o *opener) addOutput(w io.Writer) error {
	parent, err := o.addPipe(readEnd)
	if err != nil {
		return err
	}
	o.streams.outputs = append(o.streams.outputs, newOutputPipe(parent, w))
	return nil
}

// These index the result of pipe2.
const readEnd, writeEnd = 0, 1

// addPipe creates a pipe, returns the end parentEnd, and gives the other end to the job.
func (o *opener) addPipe(parentEnd int) (*os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	o.child = append(o.child, os.NewFile(uintptr(fds[1-parentEnd]), "pipe"))
	// Only our end is non-blocking, since programs expect blocking standard streams.
	fd := fds[parentEnd]
	err := errors.Join(
		os.NewSyscallError("fcntl", unix.SetNonblock(fd, true)),
		os.NewSyscallError("fchown", unix.Fchown(fd, o.UID, o.GID)),
	)
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "pipe"), nil
}

// addChildCopy gives the job a copy of f as its next descriptor.
func (o *opener) addChildCopy(f *os.File) error {
	copied, err := Duplicate(f)
	if err != nil {
		return err
	}
	o.child = append(o.child, copied)
	return nil
}

// Start begins to copy the input and the outputs, each on a goroutine of its own.
func (s *Streams) Start() {
	if s.input != nil {
		s.input.start()
	}
	for _, o := range s.outputs {
		go o.relay()
	}
}

// Flush waits until what the job has written so far has been passed on, or until either channel is closed.
//
// If the input stands for a file in another process, Flush ends it. A job with such an input has no terminal to be
// suspended at, so its caller is about to return, and that process must first learn how much was read.
func (s *Streams) Flush(cancelled, gone <-chan struct{}) {
	if s.input != nil && s.input.proxy != nil {
		s.input.close()
	}
	for _, o := range s.outputs {
		select {
		case <-o.flushed: // the answer to an earlier Flush that gave up
		default:
		}
		o.wake()
		select {
		case <-o.flushed:
		case <-o.done:
		case <-cancelled:
		case <-gone:
		}
	}
}

// Finish passes on the remaining output of a job that has ended, and closes the streams. It needs Start.
//
// A slow writer may take as long as it likes, until ctx ends or gone is closed. It then gets FlushTimeout
// more, and flushed is false if that was not enough. A Write may then still be in progress.
func (s *Streams) Finish(ctx context.Context, gone <-chan struct{}) (flushed bool, err error) {
	defer s.Close()
	for _, o := range s.outputs {
		o.finishing.Store(true)
		o.wake()
	}
	var timeout <-chan time.Time
	cancelled := ctx.Done()
	for pending := s.outputs; len(pending) > 0; {
		select {
		case <-pending[0].done:
			err = errors.Join(err, pending[0].err)
			pending = pending[1:]
			continue
		case <-timeout:
			return false, err
		case <-cancelled:
		case <-gone:
		}
		timeout, cancelled, gone = time.After(FlushTimeout), nil, nil
	}
	return true, err
}

// Close closes cordon's ends. Closing a pipe or a terminal cannot lose data, so there is no error to report.
func (s *Streams) Close() {
	if s.input != nil {
		s.input.close()
	}
	s.slave.Close()
	for _, o := range s.outputs {
		o.close()
	}
}
