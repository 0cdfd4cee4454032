package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// streams are our ends of a job's pipes.
type streams struct {
	input   *os.File
	outputs []*outlet
	// terminal is a copy of the job's end of one. Without it, ours would fail whenever the job had closed its own.
	terminal *os.File
	// unread is a copy of the job's end of input, kept where Stdin is a file that can be wound back.
	unread *os.File
	// rewind, if set, gives back to that file what the job did not read.
	rewind func()
}

// open makes the pipes, and returns the job's ends in the order of its descriptors.
func (s *streams) open(c Command, box *Sandbox) (theirs []*os.File, err error) {
	owner := box.host.outside
	const readEnd, writeEnd = 0, 1
	add := func(ourEnd int) (*os.File, error) {
		var fds [2]int
		if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
			return nil, os.NewSyscallError("pipe2", err)
		}
		// Only our end is non-blocking. And reopening /dev/stdout takes the pipe's owner.
		err := errors.Join(unix.SetNonblock(fds[ourEnd], true), unix.Fchown(fds[ourEnd], owner.UID, owner.GID))
		theirs = append(theirs, os.NewFile(uintptr(fds[1-ourEnd]), "pipe"))
		return os.NewFile(uintptr(fds[ourEnd]), "pipe"), err
	}

	writers := []io.Writer{c.Stdout, c.Stderr}
	if c.Terminal != nil {
		if theirs, err = s.openTerminal(c.Terminal, box); err != nil {
			return theirs, err
		}
		writers = writers[1:]
	} else if c.Stdin != nil {
		if s.input, err = add(writeEnd); err != nil {
			return theirs, err
		}
		if seekable(c.Stdin) != nil {
			if s.unread, err = duplicate(theirs[0]); err != nil {
				return theirs, err
			}
		}
	}
	for _, w := range writers {
		if w == nil {
			copied, err := duplicate(theirs[len(theirs)-1])
			return append(theirs, copied), err
		}
		ours, err := add(readEnd)
		s.outputs = append(s.outputs, newOutlet(ours))
		if err != nil {
			return theirs, err
		}
	}
	return theirs, nil
}

// openTerminal returns the job's standard input and output.
func (s *streams) openTerminal(t *Terminal, box *Sandbox) ([]*os.File, error) {
	ours, theirs, err := box.openTerminal(t)
	if err != nil {
		return nil, err
	}
	s.outputs, s.terminal = []*outlet{newOutlet(ours)}, theirs
	var errs [3]error
	files := make([]*os.File, 2)
	s.input, errs[0] = duplicate(ours)
	files[0], errs[1] = duplicate(theirs)
	files[1], errs[2] = duplicate(theirs)
	return files, errors.Join(errs[:]...)
}

func duplicate(f *os.File) (copied *os.File, err error) {
	err = control(f, func(fd int) error {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			copied = os.NewFile(uintptr(fd), f.Name())
		}
		return os.NewSyscallError("dup", err)
	})
	return copied, err
}

func seekable(r io.Reader) *os.File {
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return f
		}
	}
	return nil
}

// feed relays the input. A file ends up just past what the job read, as it would
// with no relay, so that "while read line; do cordon run ...; done < list" works.
func (s *streams) feed(stdin io.Reader) {
	written := make(chan int64, 1)
	if file := seekable(stdin); file != nil && s.unread != nil {
		if from, err := file.Seek(0, io.SeekCurrent); err == nil {
			s.rewind = func() {
				n := <-written
				left, _ := unix.IoctlGetInt(int(s.unread.Fd()), unix.TIOCINQ)
				_, _ = file.Seek(from+max(n-int64(left), 0), io.SeekStart)
			}
		}
	}
	go func() {
		// A job may close its input, and an input that fails has ended.
		typed := &lineWatcher{Writer: s.input}
		n, _ := io.Copy(typed, stdin)
		if s.terminal != nil {
			typeEnd(s.input, typed.midLine)
		}
		s.input.Close()
		written <- n
	}()
}

type lineWatcher struct {
	io.Writer
	midLine bool
}

func (w *lineWatcher) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.midLine = p[len(p)-1] != '\n' && p[len(p)-1] != '\r'
	}
	return w.Writer.Write(p)
}

func (s *streams) relay(c Command) {
	switch {
	case c.Stdin != nil:
		s.feed(c.Stdin)
	case s.terminal != nil:
		typeEnd(s.input, false)
	}
	for i, o := range s.outputs {
		go o.relay([]io.Writer{c.Stdout, c.Stderr}[i])
	}
}

// catchUp waits until what the job has written so far is passed on, or either channel is closed.
func (s *streams) catchUp(cancelled, gone <-chan struct{}) {
	for _, o := range s.outputs {
		o.wake()
		select {
		case <-o.caughtUp:
		case <-o.done:
		case <-cancelled:
		case <-gone:
		}
	}
}

// finish waits for the output of a job that has ended. A slow reader may take as
// long as it likes, until ctx ends or the sandbox does; flushed is false if that cut it short.
func (s *streams) finish(ctx context.Context, gone <-chan struct{}) (flushed bool, err error) {
	defer s.close()
	for _, o := range s.outputs {
		o.ending.Store(true)
		o.wake()
	}
	var giveUp <-chan time.Time
	cancelled := ctx.Done()
	for pending := s.outputs; len(pending) > 0; {
		select {
		case <-pending[0].done:
			err, pending = errors.Join(err, pending[0].err), pending[1:]
			continue
		case <-giveUp:
			return false, err
		case <-cancelled:
		case <-gone:
		}
		giveUp, cancelled, gone = time.After(flushWait), nil, nil
	}
	return true, err
}

func (s *streams) close() {
	s.input.Close()
	if s.rewind != nil {
		s.rewind()
	}
	s.unread.Close()
	s.terminal.Close()
	for _, o := range s.outputs {
		o.close()
	}
}
