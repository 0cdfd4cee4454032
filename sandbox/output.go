package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relayBuffer is the default capacity of a pipe.
type relayBuffer [64 << 10]byte

var relayBuffers = sync.Pool{New: func() any { return new(relayBuffer) }}

// An outlet is our end of one of a job's outputs.
//
// Its reader never waits for the end of the file, since another job may hold it
// open for ever. A deadline that has passed tells the reader to copy what is there.
type outlet struct {
	// Only the reader replaces file, and so only others need mu to use it.
	mu     sync.Mutex
	file   *os.File
	closed bool

	// ending makes that copy the last. After any other, caughtUp gets a value.
	ending, woken atomic.Bool
	caughtUp      chan struct{}
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func newOutlet(f *os.File) *outlet {
	return &outlet{file: f, caughtUp: make(chan struct{}, 1), done: make(chan struct{})}
}

func (o *outlet) wake() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.woken.Store(true)
	_ = o.file.SetReadDeadline(time.Now()) // it fails on a pipe that has reached its end
}

func (o *outlet) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.woken.Store(true)
	o.closed = true
	o.file.Close()
}

func (o *outlet) relay(w io.Writer) {
	defer close(o.done)
	// If the reader has gone away, this gives the job the SIGPIPE that it would get outside.
	defer o.close()
	if err := o.pump(w); err != nil && !errors.Is(err, syscall.EPIPE) {
		o.err = fmt.Errorf("passing on the output: %w", err)
	}
}

func (o *outlet) pump(w io.Writer) error {
	buffer, _ := relayBuffers.Get().(*relayBuffer)
	defer relayBuffers.Put(buffer)
	for {
		n, err := o.file.Read(buffer[:])
		if err == nil {
			if _, err = w.Write(buffer[:n]); err != nil {
				return err
			}
			if tap, ok := w.(SpliceSink); ok && n >= bulkSign {
				o.bulk(tap)
			}
			continue
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		// In this order, no wake is lost.
		o.woken.Store(false)
		_ = o.file.SetReadDeadline(time.Time{})
		last := o.ending.Load()
		if err := o.drain(w, buffer[:]); err != nil || last {
			return err
		}
		select {
		case o.caughtUp <- struct{}{}:
		default:
		}
	}
}

// drain copies what is waiting, and not much more, however fast the job writes.
func (o *outlet) drain(w io.Writer, buffer []byte) error {
	// A terminal holds up to this much besides what it admits to.
	const uncounted = 128 << 10
	var waiting int
	_ = control(o.file, func(fd int) (err error) { waiting, err = unix.IoctlGetInt(fd, unix.TIOCINQ); return err })
	for waiting += uncounted; waiting > 0; {
		var n int
		if control(o.file, func(fd int) (err error) { n, err = unix.Read(fd, buffer); return err }) != nil || n <= 0 {
			return nil
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		waiting -= n
	}
	return nil
}
