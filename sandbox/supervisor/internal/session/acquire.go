package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/filelock"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/remedy"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

var errRevoked = failure.New(failure.Conflict, "an approval was revoked while it waited; repeat the call")

// Needs say which sandbox a job is to have.
type Needs struct {
	Writable bool
	// ForAgent asks for the sandbox of the session's agent.
	ForAgent bool
	// Epoch is that of the grants which the job's decision rests on.
	Epoch int
	// Dir is the job's working directory. Command, which must be redacted, is noted in a staged set.
	Dir, Command string
}

// News is what happened while a sandbox was made ready, for the caller and the log. It can come with an error.
type News struct {
	Notes []string
	Moves []pathguard.Move
}

// Prepare builds the sandbox that Acquire will return, if it is not there yet. A caller
// uses it to meet the likely failures before doing something that cannot be undone.
func (s *Session) Prepare(ctx context.Context, needs Needs) (News, error) {
	var news News
	if err := s.lock(ctx); err != nil {
		return news, err
	}
	defer s.unlock()
	_, _, err := s.ready(ctx, needs, &news)
	return news, err
}

// Acquire returns a sandbox with everything in place for one job: the approved
// directories, the published ports, and the masked and protected paths.
func (s *Session) Acquire(ctx context.Context, needs Needs) (*Lease, News, error) {
	var news News
	if err := s.lock(ctx); err != nil {
		return nil, news, err
	}
	defer s.unlock()
	sb, restrictions, err := s.ready(ctx, needs, &news)
	if err != nil {
		return nil, news, err
	}

	lease := &Lease{Sandbox: sb.Sandbox, Restrictions: restrictions, session: s, tracker: s.tracker}
	// An error costs only a hint, or gives one too many.
	lease.opens, _ = sb.StandInOpens()
	switch {
	case s.stage.IsEnabled():
		if err := s.stage.NoteCommand(needs.Command); err != nil {
			return nil, news, fmt.Errorf("its changes cannot be staged: %w", err)
		}
		lease.Stage = s.stage.Use(changeset.Rules(s.tracker), needs.Writable)
	case needs.Writable:
		lease.doneWriting, err = s.tracker.Writing()
		if err != nil {
			return nil, news, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leases++
	return lease, news, nil
}

// ready does the work of Prepare and Acquire, in order. s.busy must be held.
func (s *Session) ready(
	ctx context.Context, needs Needs, news *News,
) (*sessionSandbox, []pathguard.Restriction, error) {
	if s.lifetime.Err() != nil {
		return nil, nil, context.Cause(s.lifetime)
	}
	if s.Grants.Snapshot().Epoch != needs.Epoch {
		return nil, nil, errRevoked
	}
	if s.stage.IsEnabled() {
		if err := s.stage.Open(ctx); err != nil {
			return nil, nil, fmt.Errorf("its changes cannot be staged: %w", err)
		}
	}
	ready := s.readyForCommand
	if needs.ForAgent {
		ready = s.readyAgent
	}
	sb, err := ready(ctx, needs, news)
	if err != nil {
		return nil, nil, s.abandonUnusedStage(ctx, err)
	}

	restrictions, err := s.refresh(needs.Dir, news)
	if err != nil {
		return nil, nil, err
	}
	if needs.ForAgent {
		if err := s.agent.Load().copyLocalSettings(sb, restrictions); err != nil {
			return nil, nil, fmt.Errorf("the agent's local settings could not be copied: %w", err)
		}
	}
	if err := sb.restrict(restrictions, s.tracker); err != nil {
		return nil, nil, fmt.Errorf("the masked and protected paths could not be mounted: %w", err)
	}
	return sb, restrictions, nil
}

// readyForCommand returns a command's sandbox, with what the session has been granted. s.busy must be held.
func (s *Session) readyForCommand(ctx context.Context, needs Needs, news *News) (*sessionSandbox, error) {
	sb, err := s.sandboxFor(ctx, needs, news)
	if err != nil {
		return nil, err
	}

	// A revocation changes the epoch and then kills the session's sandboxes, of which this is one
	// by now. So either it is seen here, or it kills this sandbox with whatever gets mounted below.
	granted := s.Grants.Snapshot()
	if granted.Epoch != needs.Epoch {
		return nil, errRevoked
	}
	for _, dir := range granted.Directories {
		if err := s.mountGranted(sb, dir, needs.Writable, news); err != nil {
			return nil, s.giveUpDirectory(dir, err)
		}
	}
	if err := sb.writeSecretFiles(s.Secrets()); err != nil {
		return nil, err
	}
	if err := sb.relaySSHAgent(s.sshAgent.Load()); err != nil {
		return nil, err
	}
	if sb.gateErr != nil && len(granted.Hosts) > 0 {
		news.Notes = append(news.Notes, fmt.Sprintf("The approved hosts cannot be reached: %v.", sb.gateErr))
	}
	// A port can lead to only one of the two sandboxes, and a server is likelier in the one that can write.
	if sb.gate != nil && (needs.Writable || !s.Principal.MayWrite()) {
		news.Notes = append(news.Notes, sb.publish()...)
	}
	return sb, nil
}

// giveUpDirectory returns the error for an approved directory that could not be mounted. Unless
// the cause may pass, it takes the grant back, or the directory would fail every later command too.
func (s *Session) giveUpDirectory(dir string, err error) error {
	for _, passing := range []error{sandbox.ErrGone, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, filelock.ErrTimeout} {
		if errors.Is(err, passing) {
			return fmt.Errorf("an approved directory could not be mounted: %w", err)
		}
	}
	isMounted := slices.ContainsFunc(s.sandboxes(), func(sb *sessionSandbox) bool {
		return !sb.isClosed && slices.Contains(sb.granted, dir)
	})
	err = errors.Join(err, s.Grants.DropDirectory(dir, isMounted))
	s.killStaleSandboxes()
	return fmt.Errorf("an approved directory could not be mounted, and is no longer granted: %w", err)
}

// abandonUnusedStage adds to err the release of a set that no sandbox has, so that a failed start holds nothing.
func (s *Session) abandonUnusedStage(ctx context.Context, err error) error {
	if len(s.sandboxes()) > 0 {
		return err
	}
	return errors.Join(err, s.releaseStage(context.WithoutCancel(ctx)))
}

// slot returns the field that holds the sandbox for commands that may write, or not.
func (s *Session) slot(writable bool) **sessionSandbox {
	if writable {
		return &s.rw
	}
	return &s.ro
}

// sandboxFor returns the session's sandbox if that still works. Otherwise it claims a warm one, or builds one.
func (s *Session) sandboxFor(ctx context.Context, needs Needs, news *News) (*sessionSandbox, error) {
	old := *s.slot(needs.Writable)
	if old != nil {
		works, err := s.stillWorks(old, needs.Epoch)
		if err != nil {
			return nil, err
		}
		if works {
			return old, s.ensureScanned(ctx, old)
		}
	}

	sb := s.claimWarm(ctx, needs.Writable)
	var scanning <-chan error
	if sb == nil {
		planned, err := s.planFor(needs)
		if err != nil {
			return nil, fmt.Errorf("the sandbox could not be built: %w", remedy.For(err))
		}
		// The scan is quicker than the start, and runs beside it.
		scanning = s.startScan(planned)
		sb, err = s.build(ctx, s.Principal.Policy, planned)
		if err != nil {
			return nil, fmt.Errorf("the sandbox could not be built: %w", err)
		}
	}
	s.takeOverlay(sb)
	sb.epoch = needs.Epoch
	sb.network.Store(s.Network)
	s.mu.Lock()
	*s.slot(needs.Writable) = sb
	s.mu.Unlock()
	if old != nil && s.agent.Load() == nil {
		news.Notes = append(news.Notes, "The session has a new sandbox, so /tmp is empty.")
	}
	if scanning != nil {
		return sb, awaitScan(ctx, sb, scanning)
	}
	return sb, s.ensureScanned(ctx, sb)
}

// stillWorks reports whether a sandbox can run another job. If it never will, stillWorks closes it.
func (s *Session) stillWorks(sb *sessionSandbox, epoch int) (bool, error) {
	if !sb.isClosed && sb.epoch == epoch {
		if err := sb.Check(); !errors.Is(err, sandbox.ErrGone) {
			return err == nil, err
		}
	}
	if err := sb.close(); err != nil {
		s.logger.Warn("a dead sandbox was not removed whole; closing the host tries again", "error", err)
	}
	return false, nil
}

func (s *Session) build(ctx context.Context, p *policy.Policy, planned plan) (*sessionSandbox, error) {
	connections := s.connections
	planned.sessionImage = s.image.Load()
	if s.IsPreview {
		planned.spec.HomeStore, connections = "", nil
	}
	if s.stage.IsEnabled() {
		// Only an agent has copies then, which are not of git's controls.
		if a := s.agent.Load(); a == nil || p != a.Policy {
			planned.spec.CopyStore = ""
		}
		// The read-only sandbox gets the layers too, so that it sees what was staged.
		err := s.stage.AddLayers(planned.spec.Mounts, func(path string) bool {
			return slices.ContainsFunc(planned.roots,
				func(root pathguard.Root) bool { return root.Path == path && root.Writable })
		})
		if err != nil {
			return nil, err
		}
	}
	return s.manager.build(ctx, p, planned, connections)
}

// startScan gives the tracker the plan's roots that it lacks. That is done on a goroutine
// of its own, so that a hung filesystem cannot hold up awaitScan past its context.
func (s *Session) startScan(planned plan) <-chan error {
	tracker, isFirst, done := s.tracker, len(s.sandboxes()) == 0, make(chan error, 1)
	go func() {
		tracker.SetHostSettings(planned.hostSettings)
		err := tracker.Add(planned.roots...)
		// This does the work of the first Refresh early. No job has run, so there is nothing to move.
		if err == nil && isFirst {
			_, err = tracker.Sweep()
		}
		done <- err
	}()
	return done
}

func awaitScan(ctx context.Context, sb *sessionSandbox, scanning <-chan error) error {
	select {
	case err := <-scanning:
		sb.isScanned = err == nil
		return err
	case <-ctx.Done():
		return fmt.Errorf("the search for masked and protected paths has not ended: %w", context.Cause(ctx))
	}
}

func (s *Session) ensureScanned(ctx context.Context, sb *sessionSandbox) error {
	if sb.isScanned {
		return nil
	}
	return awaitScan(ctx, sb, s.startScan(sb.plan))
}

func (s *Session) refresh(dir string, news *News) ([]pathguard.Restriction, error) {
	restrictions, moves, err := s.tracker.Refresh(dir)
	news.Moves = append(news.Moves, s.takeLocalSettings(moves)...)
	return restrictions, err
}

// mountGranted mounts an approved directory, unless the sandbox has it. Its masks are
// part of the mount from the first moment, because the sandbox may have running jobs.
func (s *Session) mountGranted(sb *sessionSandbox, dir string, writable bool, news *News) error {
	if slices.Contains(sb.granted, dir) {
		return nil
	}
	mount, err := grantedMount(s.Principal.Policy, dir)
	if err != nil {
		return err
	}
	if err := s.tracker.Add(pathguard.Root{Path: dir, Writable: mount.Writable, Scan: true}); err != nil {
		return err
	}
	restrictions, err := s.refresh(dir, news)
	if err != nil {
		return err
	}
	var masked []string
	for _, r := range restrictions {
		if r.Kind == pathguard.Masked && safefile.Within(r.Path, dir) {
			masked = append(masked, r.Path)
		}
	}
	if s.stage.IsEnabled() && mount.Writable {
		if mount.Layer, err = s.stage.Layer(dir); err != nil {
			return err
		}
	}
	mount.Writable = mount.Writable && writable
	if err := sb.MountMasked(mount, masked); err != nil {
		return err
	}
	sb.mounts, sb.granted = append(sb.mounts, mount), append(sb.granted, dir)
	return nil
}
