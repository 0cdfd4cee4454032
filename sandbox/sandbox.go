package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/visit"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// readyTimeout bounds the init's own set-up, which takes milliseconds on a healthy host.
const readyTimeout = time.Minute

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

	// busy counts jobs that may still have a cgroup.
	busy   sync.WaitGroup
	close  func() error
	groups atomic.Int64

	// mounted is the layout with what Mount has added.
	mounting sync.Mutex
	mounted  layout
	covers   covers

	mu      sync.Mutex
	closing bool
	lastJob uint64
	standby *berth
	jobs    map[uint64]*Job
}

// Start builds a sandbox. Where the host is why that fails, the error says what would mend it.
func (h *Host) Start(spec Spec) (*Sandbox, error) {
	if spec.TmpSize <= 0 || spec.User == "" {
		return nil, errors.New("a sandbox needs a User and a TmpSize")
	}
	spec.Hidden = append(slices.Clip(spec.Hidden), filepath.Dir(h.scratch.Path))
	p, err := makePlan(spec, h.binary)
	if err != nil {
		return nil, withRemedy(err)
	}
	for {
		s := h.newSandbox(spec, p)
		setup, err := s.layout.prepare()
		if err == nil {
			err = s.boot(setup)
		}
		if err == nil {
			return s, nil
		}
		err = errors.Join(err, s.Close())
		refused := p.refusedIDMap(err)
		if refused == nil {
			return nil, withRemedy(err)
		}
		if refused.Writable || refused.Layer != "" {
			return nil, idMapError(refused.Path)
		}
		// Without the mapping, commands can read what everyone can: less, never more.
		refused.AsOwner = false
	}
}

func (h *Host) newSandbox(spec Spec, p plan) *Sandbox {
	s := &Sandbox{
		host: h, name: "sandbox-" + strconv.FormatInt(h.sandboxes.Add(1), 10),
		isolation: Isolation{Cgroup: NoCgroup},
		gone:      make(chan struct{}), jobs: map[uint64]*Job{},
	}
	s.layout = layout{plan: p, spec: spec, dir: filepath.Join(h.scratch.Path, s.name), owner: h.outside}
	s.mounted, s.close = s.layout, sync.OnceValue(s.tearDown)
	return s
}

func (s *Sandbox) boot(setup wire.Setup) (err error) {
	group := cgroup.None()
	if tree := s.host.cgroups; tree != nil {
		s.isolation.Cgroup = tree.Version()
		if group, err = tree.AddSandbox(s.name, s.layout.spec.Memory); err != nil {
			return err
		}
	}
	if err := s.launch(group); err != nil {
		return err
	}
	if err := s.graftStaged(); err != nil {
		return err
	}
	if err := s.lockDown(setup); err != nil {
		return err
	}
	go s.dispatch()
	if pid, err := s.init.Pid(); err == nil {
		s.host.keepSealedCopy(pid)
	}
	return nil
}

// launch has libcontainer make the namespaces and mounts, and start the init in them.
func (s *Sandbox) launch(group *cgroups.Cgroup) error {
	conn, control, err := wire.Pair()
	if err != nil {
		return err
	}
	s.conn = conn
	process, err := s.layout.initProcess(control, s.host.sealedCopy(), &s.complaint)
	defer closeAll(process.ExtraFiles)
	if err != nil {
		return err
	}
	mounts, plain := s.layout.unstaged().split()
	// These come first, so that libcontainer never meets a folder that is made and not yet its own.
	if err := s.layout.makeTopMountPoints(mounts); err != nil {
		return err
	}
	made := make(chan error, 1)
	go func() { made <- s.layout.makeTopMountPoints(plain) }()
	if s.container, err = libcontainer.Create(s.layout.dir, "state", s.layout.config(group, mounts)); err == nil {
		err = s.container.Start(process)
	}
	unmade := <-made
	if err != nil {
		return err
	}
	s.init = process
	pid, err := process.Pid()
	if err == nil {
		s.isolation.Namespaces, err = checkNamespaces(pid)
	}
	go func() {
		_, _ = process.Wait() // that it ended is all that matters
		close(s.gone)
	}()
	if err := errors.Join(err, unmade, s.openDoor()); err != nil {
		return err
	}
	if err := s.mountPlain(plain); err != nil {
		return err
	}
	return s.container.Exec()
}

func (s *Sandbox) lockDown(setup wire.Setup) (err error) {
	if setup.Filters, err = seccompPrograms(); err != nil {
		return err
	}
	body, err := json.Marshal(setup)
	if err != nil {
		return err
	}
	watchdog := time.AfterFunc(readyTimeout, s.kill)
	defer watchdog.Stop()

	var ready wire.Event
	if err = s.conn.Send(wire.Request{Op: wire.OpSetup, Body: body}); err == nil {
		ready, err = s.conn.NextEvent()
	}
	if err != nil || ready.Kind != wire.Ready {
		s.kill()
		<-s.gone
		return fmt.Errorf("the sandbox's init failed: %s", s.lastWords())
	}
	s.isolation.Seccomp, s.isolation.LandlockABI = true, int(ready.Code)
	return nil
}

// lastWords needs s.gone to be closed.
func (s *Sandbox) lastWords() string {
	if text, _, _ := strings.Cut(string(s.complaint), "\n"); text != "" {
		return text
	}
	return "it was killed"
}

// dispatch passes the init's events to their jobs. Nothing that the init says can block it.
func (s *Sandbox) dispatch() {
	defer s.kill()
	for {
		event, err := s.conn.NextEvent()
		if err != nil {
			return
		}
		s.mu.Lock()
		job := s.jobs[event.Job]
		s.mu.Unlock()
		if job != nil {
			job.receive(event)
		}
	}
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

// Isolation says which layers hold.
func (s *Sandbox) Isolation() Isolation { return s.isolation }

// Socket returns a new, non-blocking socket in the sandbox's network namespace.
// Its holder has every capability there.
func (s *Sandbox) Socket(domain, kind, protocol int) (*os.File, error) {
	return s.door.Socket(domain, kind, protocol)
}

// Close kills every process in the sandbox and removes all trace of it, except the stored home.
func (s *Sandbox) Close() error { return s.close() }

func (s *Sandbox) tearDown() (err error) {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	if s.init != nil {
		s.kill()
		<-s.gone
	}
	s.busy.Wait()
	if b := s.standby; b != nil && b.group != nil {
		closeAll(b.entries)
		err = b.group.Remove()
	}
	s.closeDoor()
	s.releaseOverlays()
	if s.conn != nil {
		err = errors.Join(err, s.conn.Close())
	}
	if s.container != nil {
		err = errors.Join(err, s.container.Destroy())
	}
	if s.host.cgroups != nil {
		err = errors.Join(err, s.host.cgroups.RemoveSandbox(s.name))
	}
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
