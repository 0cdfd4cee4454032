package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
)

// A box is one of a session's sandboxes. The session's mutex guards it.
type box struct {
	*sandbox.Sandbox
	spec sandbox.Spec
	// network is that of the session which has it.
	network atomic.Pointer[network]
	// mounts includes the granted directories, which granted lists.
	mounts  []sandbox.Mount
	granted []string
	// covers is found, as the sandbox takes it.
	found  []pathguard.Restriction
	covers []sandbox.Cover
	// gate is nil where noGate says why.
	gate   *egress.Gate
	noGate error
	// published says of each host port that was tried whether it leads here.
	published map[uint16]bool
}

// Close may be called again.
func (b *box) Close() error {
	if b.gate != nil {
		b.gate.Close()
	}
	return b.Sandbox.Close()
}

// A readyBox is a sandbox with everything in place for one job.
type readyBox struct {
	*sandbox.Sandbox
	hints  []string
	covers []pathguard.Restriction
	moves  []pathguard.Move
	stage  *stage.Set
}

// closeBoxes leaves them in place, so that the next command is told of the change. It needs se.mu.
func (se *session) closeBoxes() (err error) {
	for _, b := range se.boxes {
		err = errors.Join(err, b.Close())
	}
	return err
}

// sandboxFor returns the sandbox for a command that runs in dir, and may write or not, by
// a decision made after that many revocations. Pair it with jobEnded.
func (se *session) sandboxFor(host *sandbox.Host, writable bool, revocations int, dir, command string) (ready readyBox, err error) {
	se.mu.Lock()
	defer se.mu.Unlock()
	if se.lifetime.Err() != nil {
		return ready, context.Cause(se.lifetime)
	}
	if se.revocations != revocations {
		return ready, errors.New("an approval was revoked while it waited; repeat the call")
	}
	if se.isStaged() {
		if err := se.openStage(command); err != nil {
			return ready, fmt.Errorf("its changes cannot be staged: %w", err)
		}
		ready.stage = se.stage
	}
	b := se.boxes[writable]
	if b != nil && b.Check() != nil {
		_ = b.Close() // closing the host removes what is left, and reports it
		b, ready.hints = nil, []string{"The session has a new sandbox, so /tmp is empty."}
	}
	if len(se.boxes) == 0 && !se.isStaged() {
		if sp := se.supervisor.takeSpare(se.caller, writable); sp != nil {
			b = se.adopt(sp, writable)
		}
	}
	if b == nil {
		if b, ready.moves, err = se.build(host, writable); err != nil {
			return ready, fmt.Errorf("the sandbox could not be built: %w", err)
		}
	}
	se.boxes[writable], ready.Sandbox = b, b.Sandbox
	if b.noGate != nil && len(se.settle().Hosts) > 0 {
		ready.hints = append(ready.hints, fmt.Sprintf("The approved hosts cannot be reached: %v.", b.noGate))
	}
	// A port can lead to one sandbox only, and a server is likelier in the one that can write.
	if b.gate != nil && (writable || !se.caller.mayWrite()) {
		ready.hints = append(ready.hints, se.network.publish(b)...)
	}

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

	covers, moves, err := se.watch.Refresh(dir)
	ready.covers, ready.moves = covers, append(ready.moves, moves...)
	if err != nil {
		return ready, err
	}
	if err := b.cover(covers); err != nil {
		return ready, fmt.Errorf("the masked and protected paths could not be covered: %w", err)
	}
	se.running++
	return ready, nil
}

func (se *session) jobEnded() {
	se.mu.Lock()
	defer se.mu.Unlock()
	se.running--
}

func (se *session) build(host *sandbox.Host, writable bool) (*box, []pathguard.Move, error) {
	spec := se.caller.spec(writable)
	if se.isPreview {
		spec.HomeStore = ""
	}
	if se.stage != nil {
		all := se.caller.mounts(true, nil)
		if err := se.layer(spec.Mounts, func(path string) bool {
			return slices.ContainsFunc(all, func(m sandbox.Mount) bool { return m.Path == path && m.Writable })
		}); err != nil {
			return nil, nil, err
		}
	}
	// The scan takes less time than the start, and passes with it.
	var scanErr error
	scanned := make(chan []pathguard.Move)
	go func() {
		_ = se.supervisor.log.Sync() // so does the disk; the command's own Sync reports a failure
		var moves []pathguard.Move
		if scanErr = se.watch.Add(se.caller.roots()...); scanErr == nil {
			moves, scanErr = se.watch.Sweep()
		}
		scanned <- moves
	}()
	b := &box{spec: spec, mounts: slices.Clip(spec.Mounts), published: map[uint16]bool{}}
	b.network.Store(se.network)
	spec.Meanwhile = func(starting *sandbox.Sandbox) error {
		b.Sandbox = starting
		if starting.Expect(se.caller.limits()); se.isPreview {
			return nil
		}
		return se.network.open(b)
	}
	_, err := host.Start(spec)
	if err != nil && b.gate != nil {
		b.gate.Close()
	}
	moves := <-scanned
	if err == nil && scanErr != nil {
		err = errors.Join(scanErr, b.Close())
	}
	return b, moves, err
}

func (se *session) mountGranted(b *box, dir string, writable bool) ([]pathguard.Move, error) {
	root := pathguard.Root{Path: dir, Writable: se.caller.grantedMount(dir, true).Writable, Scan: true}
	if err := se.watch.Add(root); err != nil {
		return nil, err
	}
	covers, moves, err := se.watch.Refresh(dir)
	if err != nil {
		return moves, err
	}
	var masked []string
	for _, c := range covers {
		if c.Kind == pathguard.Masked && safefile.Within(c.Path, dir) {
			masked = append(masked, c.Path)
		}
	}
	m := se.caller.grantedMount(dir, writable)
	if se.stage != nil && root.Writable {
		var err error
		if m.Layer, err = se.stage.Layer(dir); err != nil {
			return moves, err
		}
	}
	if err := b.MountMasked(m, masked); err != nil {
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
