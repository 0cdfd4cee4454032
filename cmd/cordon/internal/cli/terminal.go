package cli

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// A console is the user's terminal while it stands in for a job's private one.
// It is put in raw mode only once the job runs, so that a prompt before that works.
type console struct {
	cooked unix.Termios
	screen screenModes
	sizes  chan supervisor.WindowSize
	// These say that the user asked for it. A job must not be able to stop or interrupt its caller by itself.
	suspending, interrupting atomic.Bool

	mu          sync.Mutex
	raw, closed bool
}

// attachConsole gives the request a terminal if ours is both its input and its output, and otherwise returns nil.
func attachConsole(request *supervisor.Request) *console {
	cooked, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil || !isTerminal(os.Stdout) || !isForeground() {
		return nil
	}
	c := &console{cooked: *cooked, sizes: make(chan supervisor.WindowSize, 1)}
	request.Stdin, request.Stdout = c, c
	request.MergeOutput = isTerminal(os.Stderr)
	request.Terminal = &supervisor.Terminal{Size: windowSize(), Resized: c.sizes, Modes: cooked, Suspended: c.suspend}

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			c.sizes <- windowSize()
		}
	}()
	return c
}

func isForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	// A terminal that is not our controlling one has no background.
	return errors.Is(err, unix.ENOTTY) || err == nil && group == unix.Getpgrp()
}

func windowSize() supervisor.WindowSize {
	size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	if err != nil {
		return supervisor.WindowSize{}
	}
	return supervisor.WindowSize{Rows: size.Row, Columns: size.Col}
}

// take makes the terminal raw, unless that is another program's turn, and reports whether it is.
func (c *console) take() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.raw || c.closed || !isForeground() {
		return c.raw
	}
	raw := c.cooked
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Oflag &^= unix.OPOST
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	c.raw = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &raw) == nil
	// The window may have changed while it was not ours.
	_ = unix.Kill(os.Getpid(), unix.SIGWINCH)
	return c.raw
}

// restore needs c.mu.
func (c *console) restore() {
	if c.raw {
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &c.cooked) // it fails only on a terminal that has hung up
		c.raw = false
	}
}

func (c *console) Read(p []byte) (int, error) {
	// No signal says that "fg" has brought a running program forward.
	const poll = 100 * time.Millisecond
	for {
		c.take()
		// A read that was pending when the job ended would take what is typed for the shell.
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1)
		if c.isClosed() {
			return 0, io.EOF
		} else if errors.Is(err, unix.EINTR) {
			continue
		}
		c.take()
		n, err := os.Stdin.Read(p)
		if _, gone := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); errors.Is(err, unix.EIO) && gone == nil {
			time.Sleep(poll)
			continue
		}
		if n > 0 {
			c.suspending.Store(bytes.IndexByte(p[:n], c.cooked.Cc[unix.VSUSP]) >= 0)
			c.interrupting.Store(bytes.IndexByte(p[:n], c.cooked.Cc[unix.VINTR]) >= 0)
		}
		return n, err
	}
}

func (c *console) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

func (c *console) Write(p []byte) (int, error) {
	c.take()
	c.screen.note(p)
	return os.Stdout.Write(p)
}

// suspend stops our process group, as Ctrl-Z would have, until the shell continues it.
func (c *console) suspend() {
	// With no shell above us, nothing would.
	if session, _ := unix.Getsid(0); !c.suspending.Swap(false) || session == unix.Getpgrp() {
		return
	}
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	c.mu.Lock()
	c.restore()
	if unix.Kill(0, unix.SIGSTOP) == nil {
		<-continued
	}
	c.mu.Unlock()
	c.take()
}

// close gives the terminal back. A job that was cut short had no chance to put the screen right.
func (c *console) close(cutShort bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cutShort {
		_, _ = os.Stdout.WriteString(c.screen.undo())
	}
	c.restore()
	c.closed = true
}
