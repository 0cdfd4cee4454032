package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// relayBuffer is the default capacity of a pipe.
type relayBuffer [64 << 10]byte

var relayBuffers = sync.Pool{New: func() any { return new(relayBuffer) }}

// streams are our ends of a job's pipes.
type streams struct {
	input   *os.File
	outputs []*os.File
	// unread is a copy of the job's end of input, kept where Stdin is a file that can be wound back.
	unread *os.File
	// rewind, if set, gives back to that file what the job did not read.
	rewind func()
	// results gets one value for each output, when it has all been passed on.
	results chan error
}

// open makes the pipes, and returns the job's ends in the order of its descriptors.
func (s *streams) open(c Command, owner safefile.Owner) (theirs []*os.File, err error) {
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

	if c.Stdin != nil {
		if s.input, err = add(writeEnd); err != nil {
			return theirs, err
		}
		if seekable(c.Stdin) != nil {
			if s.unread, err = duplicate(theirs[0]); err != nil {
				return theirs, err
			}
		}
	}
	for _, w := range []io.Writer{c.Stdout, c.Stderr} {
		if w == nil {
			copied, err := duplicate(theirs[len(theirs)-1])
			return append(theirs, copied), err
		}
		ours, err := add(readEnd)
		s.outputs = append(s.outputs, ours)
		if err != nil {
			return theirs, err
		}
	}
	return theirs, nil
}

func duplicate(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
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
		n, _ := io.Copy(s.input, stdin)
		s.input.Close()
		written <- n
	}()
}

func (s *streams) relay(c Command) {
	if s.input != nil {
		s.feed(c.Stdin)
	}
	s.results = make(chan error, len(s.outputs))
	for i, pipe := range s.outputs {
		go func() {
			err := pump([]io.Writer{c.Stdout, c.Stderr}[i], pipe)
			// If the reader has gone away, this gives the job the SIGPIPE that it would get outside.
			pipe.Close()
			if err != nil && !errors.Is(err, syscall.EPIPE) {
				s.results <- fmt.Errorf("passing on the output: %w", err)
			} else {
				s.results <- nil
			}
		}()
	}
}

// pump copies until the pipe ends. Once the pipe's deadline has passed, it copies
// what is there and stops: another job may hold the pipe open for ever.
func pump(w io.Writer, pipe *os.File) error {
	buffer, _ := relayBuffers.Get().(*relayBuffer)
	defer relayBuffers.Put(buffer)
	// The wrappers keep io from bypassing the buffer.
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{pipe}, buffer[:])
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}

	raw, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	var waiting int
	if err := raw.Control(func(fd uintptr) { waiting, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) }); err != nil {
		return err
	}
	for waiting > 0 {
		var n int
		if err := raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer[:]) }); err != nil || n <= 0 {
			return err
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		waiting -= n
	}
	return nil
}

// finish waits for the output of a job that has ended. A slow reader may take as
// long as it likes, until ctx ends or the sandbox does; flushed is false if that cut it short.
func (s *streams) finish(ctx context.Context, gone <-chan struct{}) (flushed bool, err error) {
	defer s.close()
	for _, pipe := range s.outputs {
		_ = pipe.SetReadDeadline(time.Now()) // it fails on a pipe that has reached its end
	}
	var giveUp <-chan time.Time
	cancelled := ctx.Done()
	for pending := len(s.outputs); pending > 0; {
		select {
		case result := <-s.results:
			err = errors.Join(err, result)
			pending--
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
	closeAll(s.outputs)
}
