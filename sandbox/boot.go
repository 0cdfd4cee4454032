package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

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
		gone:      make(chan struct{}),
	}
	s.layout = layout{plan: p, spec: spec, dir: filepath.Join(h.scratch.Path, s.name), owner: h.outside}
	s.mounted, s.guarded, s.close = s.layout, p.guards(), sync.OnceValue(s.tearDown)
	return s
}

func (s *Sandbox) boot(setup wire.Setup) (err error) {
	group, err := s.addCgroup(s.layout.spec.Memory)
	if err != nil {
		return err
	}
	if err := s.launch(group); err != nil {
		return err
	}
	if meanwhile := s.layout.spec.Meanwhile; meanwhile != nil {
		if err := meanwhile(s); err != nil {
			return err
		}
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
	config := s.layout.config(group, mounts)
	defer lendUserNamespaces(config.Mounts)()
	made := make(chan error, 1)
	go func() { made <- s.layout.makePlainMountPoints(plain) }()
	if s.container, err = libcontainer.Create(s.layout.dir, "state", config); err == nil {
		err = s.startInCgroup(process)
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
	return s.execWithPlain(plain)
}

func (s *Sandbox) lockDown(setup wire.Setup) (err error) {
	if setup.Filters, err = seccompPrograms(); err != nil {
		return err
	}
	body, err := json.Marshal(setup)
	if err != nil {
		return err
	}
	watchdog := time.AfterFunc(s.host.readyTimeout, s.kill)
	defer watchdog.Stop()

	var ready wire.Event
	if err = s.conn.Send(wire.Request{Op: wire.OpSetup, Body: body}); err == nil {
		ready, err = s.conn.NextEvent()
	}
	if err != nil || ready.Kind != wire.Ready {
		late := !watchdog.Stop()
		s.kill()
		if <-s.gone; late {
			return fmt.Errorf("the sandbox's init was not ready after %v, and was ended; nothing has run, so try again", s.host.readyTimeout)
		}
		return fmt.Errorf("the sandbox's init failed: %s", s.lastWords())
	}
	s.isolation.Seccomp, s.isolation.LandlockABI = true, int(ready.Code)
	return nil
}
