package sandbox

import (
	"context"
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

// Start is StartContext with a context that never ends.
func (h *Host) Start(spec Spec) (*Sandbox, error) { return h.StartContext(context.Background(), spec) }

// StartContext builds a sandbox. If the host is the cause of a failure, the error says how to fix the host.
//
// If ctx ends first, StartContext returns context.Cause(ctx) at once, and what it had built is removed in the
// background. Once the sandbox has started, ctx has no effect on it.
func (h *Host) StartContext(ctx context.Context, spec Spec) (*Sandbox, error) {
	if spec.TmpSize <= 0 || spec.User == "" {
		return nil, errors.New("a sandbox needs a User and a TmpSize")
	}
	spec.Hidden = append(slices.Clip(spec.Hidden), filepath.Dir(h.scratch.Path))
	var p plan
	var step sync.WaitGroup
	await := func(work func() error) error {
		done := make(chan error, 1)
		step.Go(func() { done <- work() })
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err := await(func() (err error) {
		p, err = makePlan(spec, h.binary)
		return err
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, withRemedy(err)
	}
	for {
		s := h.newSandbox(spec, p)
		var setup wire.Setup
		err := await(func() (err error) {
			if setup, err = s.layout.prepare(); err != nil {
				return err
			}
			return s.launchInCgroup()
		})
		if err == nil {
			err = s.namespacesReady()
		}
		if err == nil {
			err = await(func() error { return s.finishBoot(setup) })
		}
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil {
			go func() {
				step.Wait()
				if err := s.Close(); err != nil {
					h.logger.Warn("removing a sandbox whose start was cancelled", "error", err)
				}
			}()
			return nil, context.Cause(ctx)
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
	s.mounted, s.guarded, s.close = s.layout, p.guards(), sync.OnceValue(s.closeInTime)
	return s
}

func (s *Sandbox) boot(setup wire.Setup) error {
	if err := s.launchInCgroup(); err != nil {
		return err
	}
	if err := s.namespacesReady(); err != nil {
		return err
	}
	return s.finishBoot(setup)
}

func (s *Sandbox) launchInCgroup() error {
	group, err := s.addCgroup(s.layout.spec.Memory)
	if err != nil {
		return err
	}
	return s.launch(group)
}

func (s *Sandbox) namespacesReady() error {
	switch spec := s.layout.spec; {
	case spec.OnNamespacesReady != nil:
		return spec.OnNamespacesReady(s)
	case spec.Meanwhile != nil:
		return spec.Meanwhile(s)
	}
	return nil
}

func (s *Sandbox) finishBoot(setup wire.Setup) error {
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
