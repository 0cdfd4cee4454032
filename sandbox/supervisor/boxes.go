package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/guard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A box is one of a session's sandboxes. The session's mutex guards it.
type box struct {
	*sandbox.Sandbox
	// mounts includes the granted directories, which granted lists.
	mounts  []sandbox.Mount
	granted []string
	// covers is found, as the sandbox takes it.
	found  []guard.Cover
	covers []sandbox.Cover
}

// A readyBox is a sandbox with everything in place for one job.
type readyBox struct {
	*sandbox.Sandbox
	// replaced says that the session's last one has gone.
	replaced bool
	covers   []guard.Cover
	moves    []guard.Move
}

// closeBoxes leaves them in place, so that the next command is told of the change. It needs se.mu.
func (se *session) closeBoxes() (err error) {
	for _, b := range se.boxes {
		err = errors.Join(err, b.Close())
	}
	return err
}

// sandboxFor returns the sandbox for a command that runs in dir, and may write or not.
func (se *session) sandboxFor(host *sandbox.Host, writable bool, dir string) (ready readyBox, err error) {
	se.mu.Lock()
	defer se.mu.Unlock()
	if se.lifetime.Err() != nil {
		return ready, context.Cause(se.lifetime)
	}
	b := se.boxes[writable]
	if b != nil && b.Check() != nil {
		_ = b.Close() // closing the host removes what is left, and reports it
		b, ready.replaced = nil, true
	}
	if b == nil {
		if b, ready.moves, err = se.build(host, writable); err != nil {
			return ready, fmt.Errorf("the sandbox could not be built: %w", err)
		}
		se.boxes[writable] = b
	}
	ready.Sandbox = b.Sandbox

	for i, g := range se.grants {
		if g.About != policy.AboutDirectory || slices.Contains(b.granted, g.Name) {
			continue
		}
		moves, err := se.mountGranted(b, g.Name, writable)
		if ready.moves = append(ready.moves, moves...); err != nil {
			// Otherwise it would fail every later command too.
			se.grants = slices.Delete(se.grants, i, i+1)
			return ready, fmt.Errorf("an approved directory could not be mounted, and is no longer granted: %w", err)
		}
	}

	covers, moves := se.watch.Look(dir)
	ready.covers, ready.moves = covers, append(ready.moves, moves...)
	if err := b.cover(covers); err != nil {
		return ready, fmt.Errorf("the masked and protected paths could not be covered: %w", err)
	}
	return ready, nil
}

func (se *session) build(host *sandbox.Host, writable bool) (*box, []guard.Move, error) {
	// The scan takes less time than the start, and passes with it.
	scanned := make(chan []guard.Move)
	go func() {
		se.watch.Add(se.caller.roots()...)
		scanned <- se.watch.Sweep()
	}()
	spec := se.caller.spec(writable)
	started, err := host.Start(spec)
	return &box{Sandbox: started, mounts: spec.Mounts}, <-scanned, err
}

func (se *session) mountGranted(b *box, dir string, writable bool) ([]guard.Move, error) {
	se.watch.Add(guard.Root{Path: dir, Writable: se.caller.grantedMount(dir, true).Writable, Scan: true})
	covers, moves := se.watch.Look(dir)
	var masked []string
	for _, c := range covers {
		if c.Kind == guard.Masked && safefile.Within(c.Path, dir) {
			masked = append(masked, c.Path)
		}
	}
	m := se.caller.grantedMount(dir, writable)
	if err := b.Mount(m, masked...); err != nil {
		return moves, err
	}
	b.mounts, b.granted = append(b.mounts, m), append(b.granted, dir)
	return moves, nil
}

// renewCovers puts back the covers of files that the host has replaced under a running job.
func (se *session) renewCovers() {
	se.mu.Lock()
	defer se.mu.Unlock()
	for _, b := range se.boxes {
		_ = b.Cover(b.covers) // the next command tries again, and reports it
	}
}
