// Package execwatch holds the seccomp listeners of a sandbox whose execs are recorded. It reports each execve and
// execveat and lets it continue, and passes every other call on to pid 1, which alone acts on those.
//
// What it reports is evidence, and no boundary: another thread can change the arguments or the file between the look
// and the exec. It changes nothing in a job, trusts nothing that it reads there, and waits for no job without a
// deadline.
package execwatch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

const (
	// inspectTimeout is how long an exec waits to be looked at. A read of the caller's memory or a lookup of its
	// program can hang on a filesystem that does not answer.
	inspectTimeout = 2 * time.Second
	// maxInspections bounds the threads that one sandbox can keep hanging in that way.
	maxInspections = 4
	// maxListeners bounds the threads that wait for calls. There is a listener for each set of Landlock rules that
	// still has a process.
	maxListeners = 128
	// maxQueued bounds the calls that wait for pid 1. More fail with EAGAIN.
	maxQueued = 4096
)

// An Exec is one call of execve or execveat. Its strings are the job's own bytes.
type Exec struct {
	// Path is the program as the caller named it, made absolute. Symlinks in it are not resolved.
	Path string
	// Args are whole arguments. IsCut says that more followed.
	Args  []string
	IsCut bool
	Dir   string
	// Doubt is empty if all of this was read, and the program is an executable file. Otherwise it says what is unknown.
	Doubt string
}

// Options say where a Watcher reports to.
type Options struct {
	// ReporterFor returns the function that takes the exec of a thread, or nil if nobody wants it. ReporterFor may read
	// /proc. The function is called before the exec goes on, and must not block.
	ReporterFor func(tid int) func(Exec)
	// Fail is called when calls can no longer be answered. It must end the sandbox.
	Fail func(error)
}

// A Watcher serves the listeners of one sandbox.
type Watcher struct {
	opts      Options
	relay     *seccomp.Relay
	listeners *semaphore.Weighted
	// memories has the buffers of each inspection that could start now.
	memories chan *memory
	timeout  time.Duration
	inspect  func(seccomp.Call, *memory) (_ Exec, isMiss bool)
	queue    chan *pendingCall
	// closed is closed once pid 1 has exited.
	closed chan struct{}
}

type pendingCall struct {
	seccomp.Call
	listener *seccomp.Listener
}

// Start takes over the relay, and serves it until pid 1 exits. pid 1 must have sent its first listener. The error is
// seccomp.ErrNoListener if pid 1 has none to send.
func Start(relay *seccomp.Relay, opts Options) error { return newWatcher(relay, opts).start() }

func newWatcher(relay *seccomp.Relay, opts Options) *Watcher {
	w := &Watcher{
		opts: opts, relay: relay, listeners: semaphore.NewWeighted(maxListeners),
		memories: make(chan *memory, maxInspections), timeout: inspectTimeout, inspect: inspect,
		queue: make(chan *pendingCall, maxQueued), closed: make(chan struct{}),
	}
	for range maxInspections {
		w.memories <- &memory{}
	}
	return w
}

func (w *Watcher) start() error {
	err := w.acceptListener()
	if err != nil && !errors.Is(err, seccomp.ErrNoListener) {
		w.relay.Close()
		return err
	}
	go w.acceptListeners(err == nil)
	go w.passOn()
	return err
}

// acceptListeners runs until pid 1 exits. hadListener says whether its first filter had one.
func (w *Watcher) acceptListeners(hadListener bool) {
	defer w.relay.Close()
	defer close(w.closed)
	for {
		err := w.acceptListener()
		if err != nil && (hadListener || !errors.Is(err, seccomp.ErrNoListener)) {
			w.fail(err)
			return
		}
	}
}

func (w *Watcher) acceptListener() error {
	listener, err := w.relay.NextListener()
	if err != nil {
		return err
	}
	hasRoom := w.listeners.TryAcquire(1)
	if !hasRoom {
		return errors.Join(fmt.Errorf("pid 1 has sent more than %d seccomp listeners", maxListeners), listener.Close())
	}
	go w.receive(listener)
	return nil
}

// fail ignores the errors that only say that pid 1 has exited.
func (w *Watcher) fail(err error) {
	for _, gone := range []error{io.EOF, net.ErrClosed, unix.ECONNRESET, unix.EPIPE} {
		if errors.Is(err, gone) {
			return
		}
	}
	w.opts.Fail(err)
}

// receive takes calls, and does nothing else. A signal can interrupt a call until it has been received, and an exec
// then fails with EINTR unless the handler has SA_RESTART, so that time must be as short as it can be.
func (w *Watcher) receive(listener *seccomp.Listener) {
	restore := runPromptly()
	defer restore()
	for {
		call, err := listener.Receive()
		if err != nil {
			w.fail(errors.Join(err, listener.Close()))
			w.listeners.Release(1)
			return
		}
		pending := &pendingCall{call, listener}
		if call.IsExec() {
			go w.handleExec(pending)
			continue
		}
		select {
		case w.queue <- pending:
		default:
			w.answer(pending, unix.EAGAIN)
		}
	}
}

func (w *Watcher) answer(call *pendingCall, answer error) {
	err := call.listener.Answer(call.Call, answer)
	if err != nil {
		w.fail(fmt.Errorf("answering %s: %w", call.Name, err))
	}
}

// handleExec reports an exec and lets it continue, within w.timeout. It may itself return much later.
func (w *Watcher) handleExec(call *pendingCall) {
	report := w.opts.ReporterFor(call.TID)
	if report == nil {
		w.answer(call, seccomp.ErrContinue)
		return
	}
	var once sync.Once
	finish := func(exec Exec, isMiss bool) {
		once.Do(func() {
			// If the thread has gone it executes nothing, and what was read may be another process's.
			if !isMiss && call.IsWaiting() {
				report(exec)
			}
			w.answer(call, seccomp.ErrContinue)
		})
	}
	expired := make(chan struct{})
	timer := time.AfterFunc(w.timeout, func() {
		close(expired)
		finish(Exec{Doubt: fmt.Sprintf("the call could not be read within %v", w.timeout)}, false)
	})
	defer timer.Stop()
	select {
	case memory := <-w.memories:
		exec, isMiss := w.inspect(call.Call, memory)
		w.memories <- memory
		finish(exec, isMiss)
	case <-expired:
	}
}

// passOn has pid 1 answer the calls that are not execs. A pid 1 that is stopped holds up those calls and no others.
func (w *Watcher) passOn() {
	for {
		select {
		case <-w.closed:
			return
		case call := <-w.queue:
			tid, err := innerID(call.TID)
			if err != nil || !call.IsWaiting() {
				w.answer(call, unix.EPERM)
				continue
			}
			answer, err := w.relay.Ask(call.Call, tid)
			if err != nil {
				w.fail(err)
				return
			}
			w.answer(call, answer)
		}
	}
}
