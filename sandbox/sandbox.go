package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/runc/libcontainer"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/visit"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// ErrGone says that a sandbox was closed or that its init died, which ends all
// its jobs. Close it and start another.
var ErrGone = errors.New("the sandbox is gone")

// A Sandbox is one set of namespaces with a resident init. Its jobs share /tmp,
// the home and the loopback interface, so it must serve one caller only. It is
// safe for concurrent use.
type Sandbox struct {
	host      *Host
	name      string
	layout    layout
	isolation Isolation

	container *libcontainer.Container
	init      *libcontainer.Process
	conn      *wire.Conn
	door      *visit.Door
	// complaint is what the init wrote to standard error. Read it only after gone is closed.
	complaint headBuffer
	// gone is closed once the init, and so every process of the sandbox, has ended.
	gone chan struct{}

	close func() error

	// mounted is the layout with what Mount has added.
	mounting sync.Mutex
	mounted  layout
	// guarded is its guards.
	guarded []string
	covers  covers

	jobState
}

// lastWords needs s.gone to be closed.
func (s *Sandbox) lastWords() string {
	if text, _, _ := strings.Cut(string(s.complaint), "\n"); text != "" {
		return text
	}
	return "it was killed"
}

func (s *Sandbox) send(r wire.Request) error {
	if err := s.conn.Send(r); err != nil {
		s.kill()
		return s.goneError()
	}
	return nil
}

// goneError waits for an init that is known to be ending.
func (s *Sandbox) goneError() error {
	<-s.gone
	return fmt.Errorf("%w: its init ended (%s)", ErrGone, s.lastWords())
}

// kill ends the init, whereupon the kernel ends everything else in its PID namespace.
func (s *Sandbox) kill() {
	_ = s.init.Signal(unix.SIGKILL) // it may be dead already
}

// Kill sends SIGKILL to pid 1, which ends every process in the sandbox, and returns at once. It does not wait
// for a mount that is under way, and may be called any number of times. Close must still be called.
func (s *Sandbox) Kill() { s.kill() }

// Isolation says which layers hold.
func (s *Sandbox) Isolation() Isolation { return s.isolation }

// Socket returns a new, non-blocking socket in the sandbox's network namespace.
// Its holder has every capability there.
//
// Deprecated: Socket is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) Socket(domain, kind, protocol int) (*os.File, error) {
	return s.door.Socket(domain, kind, protocol)
}

// Close kills every process in the sandbox and removes all trace of it, except the stored home.
// If that takes longer than 15 seconds, Close returns an error and the removal goes on in the background.
func (s *Sandbox) Close() error { return s.close() }

func (s *Sandbox) closeInTime() error {
	const timeout = 15 * time.Second
	done := make(chan error, 1)
	go func() { done <- s.tearDown() }()
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("the sandbox was killed, but has not ended after %v", timeout)
	}
}

func (s *Sandbox) tearDown() (err error) {
	s.refuseJobs()
	if s.init != nil {
		s.kill()
		<-s.gone
	}
	err = s.releaseJobs()
	s.closeDoor()
	s.releaseOverlays()
	// This takes as long as all the rest. A failure shows again below.
	var removal sync.WaitGroup
	removal.Go(func() { _ = os.RemoveAll(s.layout.root()) })
	if s.conn != nil {
		err = errors.Join(err, s.conn.Close())
	}
	if s.container != nil {
		err = errors.Join(err, s.container.Destroy())
	}
	err = errors.Join(err, s.removeCgroup())
	removal.Wait()
	return errors.Join(err, s.layout.remove())
}

// A headBuffer keeps the start of what is written to it.
type headBuffer []byte

func (b *headBuffer) Write(p []byte) (int, error) {
	const size = 1024
	*b = append(*b, p[:min(len(p), size-len(*b))]...)
	return len(p), nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
