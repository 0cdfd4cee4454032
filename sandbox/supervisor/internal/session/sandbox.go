package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/gitcopy"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/gitsettings"
	"github.com/cordon/cordon/sandbox/supervisor/internal/netpolicy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
)

// A sessionSandbox is a sandbox with its gate, and with what has been added since its start.
type sessionSandbox struct {
	*sandbox.Sandbox
	policy *policy.Policy
	plan
	// epoch is that of the session's grants when it got this sandbox. It is set before other goroutines can see it.
	epoch int
	// network is nil until a session has the sandbox. No command runs in it before that.
	network atomic.Pointer[netpolicy.Network]
	// openGate is gate, for a reload, which does not wait for the session's busy.
	openGate atomic.Pointer[egress.Gate]

	// The session's busy guards the rest.

	// ownImage is nil unless the sandbox has an overlay that no session has taken over.
	ownImage *sandbox.Image
	// isScanned says that the session's tracker has the roots of the plan. No job runs before it does.
	isScanned bool
	// mounts includes those of the approved directories, which granted lists.
	mounts  []sandbox.Mount
	granted []string
	// found is the last scan's result. restrictions is the same list as package sandbox takes it.
	found        []pathguard.Restriction
	restrictions []sandbox.Restriction
	// gate is nil in a preview, and where gateErr says why.
	gate    *egress.Gate
	gateErr error
	// published says, of each host port that has been tried, whether it leads to this sandbox.
	published map[uint16]bool
	// hasSecretFiles says that /etc has the files of the session's secrets.
	hasSecretFiles bool
	hasSSHAgent    bool
	isClosed       bool

	// agentCopies is nil unless this is an agent's sandbox. It names the files of spec.CopyStore that stand in for
	// protected paths. Git's controls have none there.
	agentCopies map[string]string
}

func (m *Manager) newTracker(p *auth.Principal, isStaged bool) *pathguard.Tracker {
	opts := pathguard.Options{
		Rules: authz.PathRules(p.Policy.Guarded), StateDir: m.opts.Policy.StateDir, User: p.Name, Logger: m.opts.Logger,
	}
	if !isStaged {
		opts.CopyStore = copyStoreOf(p)
	}
	keepWithJob(&opts, p.Policy)
	return pathguard.New(opts)
}

func (m *Manager) newConnectionLimit(p *auth.Principal) *egress.Limit {
	return egress.NewLimitWithin(int(p.Policy.Config.Network.MaxConnections),
		share.Quota{Ledger: m.opts.Ledger, Principal: p, Resource: share.GateConnections})
}

// build starts a sandbox. With a nil connections it gets no gate, and so no network.
func (m *Manager) build(
	ctx context.Context, p *policy.Policy, planned plan, connections *egress.Limit,
) (*sessionSandbox, error) {
	host, err := m.Host(ctx)
	if err != nil {
		return nil, err
	}
	spec, current := planned.spec, planned.principal.Current()
	spec.Group = m.opts.Ledger.Group(current)
	// The group may still have the limits from before a reload, and only sandboxes that are on their way out.
	if err := m.limitGroup(current); err != nil {
		return nil, err
	}
	sb := &sessionSandbox{policy: p, plan: planned, mounts: slices.Clip(spec.Mounts), published: map[uint16]bool{}}
	sb.addOverlay(&spec)
	// Both of these only need the namespaces, so they overlap with the start of pid 1.
	spec.OnNamespacesReady = func(starting *sandbox.Sandbox) error {
		if share.PreallocatesCgroups(p) {
			starting.PreallocCgroup(Limits(current.Policy))
		}
		if connections == nil {
			return nil
		}
		return m.openGate(sb, starting, connections)
	}
	sb.Sandbox, err = host.StartContext(ctx, spec)
	if err != nil {
		sb.closeGate()
		if failed := sb.closeOverlay(); failed != nil {
			m.opts.Logger.Warn("an image's overlay was not removed whole; closing the host tries again", "error", failed)
		}
		return nil, err
	}
	if err := labelHome(planned.principal, spec); err != nil {
		return nil, errors.Join(err, sb.close())
	}
	if spec.HomeStore != "" {
		_, _, goEnv := p.PackageFiles()
		if err := seedGoEnv(spec.HomeStore, goEnv); err != nil {
			return nil, errors.Join(err, sb.close())
		}
	}
	return sb, nil
}

// openGate gives a sandbox its gate. A failure is an error only if the policy has a use for the
// network. Otherwise the gate would just explain its refusals, and without one nothing gets out.
func (m *Manager) openGate(sb *sessionSandbox, starting *sandbox.Sandbox, connections *egress.Limit) error {
	config := sb.policy.Config.Network
	gate, err := egress.Open(egress.Options{
		Socket: starting.Socket, Rules: sb.rules, Report: sb.report, Opened: sb.opened, Logger: m.opts.Logger,
		Proxy: egress.ParseProxy(sb.policy.ProxyVariable), IsProxyPort: sb.policy.Network.IsProxyPort,
		AddressesOnly: config.DNS == "addresses", Limit: connections, IdleTimeout: time.Duration(config.IdleTimeout),
	})
	sb.gate, sb.gateErr = gate, err
	sb.openGate.Store(gate)
	if err != nil && len(config.Allow)+len(config.Publish) == 0 {
		m.opts.Logger.Debug("a sandbox has no network gate, and needs none", "error", err)
		return nil
	}
	return err
}

func (sb *sessionSandbox) rules() egress.Rules {
	if network := sb.network.Load(); network != nil {
		return network
	}
	return sb.policy.Network
}

func (sb *sessionSandbox) report(e egress.Event) {
	if network := sb.network.Load(); network != nil {
		network.Report(e)
	}
}

func (sb *sessionSandbox) opened(e egress.Event, progress egress.Progress) {
	if network := sb.network.Load(); network != nil {
		network.Opened(e, progress)
	}
}

func (sb *sessionSandbox) closeGate() {
	if sb.gate != nil {
		sb.gate.Close()
		sb.gate = nil
	}
}

// close removes the sandbox. Only the first call returns an error.
func (sb *sessionSandbox) close() error {
	if sb.isClosed {
		return nil
	}
	sb.isClosed = true
	sb.closeGate()
	return errors.Join(sb.Close(), sb.closeOverlay())
}

// publish tries the ports that do not lead to the sandbox yet. It returns a note for each that
// fails for the first time.
func (sb *sessionSandbox) publish() (notes []string) {
	ports := sb.policy.Network.Published()
	for _, hostPort := range slices.Sorted(maps.Keys(ports)) {
		isPublished, wasTried := sb.published[hostPort]
		if isPublished {
			continue
		}
		err := sb.gate.Publish(hostPort, ports[hostPort])
		sb.published[hostPort] = err == nil
		if err != nil && !wasTried {
			notes = append(notes, fmt.Sprintf(
				"Port %d is not published on the host (network.publish): %v. Each command tries again.", hostPort, err))
		}
	}
	return notes
}

// ignore adds lines to each of git's global ignore files.
func (sb *sessionSandbox) ignore(lines string) error {
	for name := range sb.spec.Etc {
		if !gitsettings.IsIgnoreFile(name) {
			continue
		}
		if err := sb.AppendEtc(name, lines); err != nil {
			return err
		}
	}
	return nil
}

// restrict masks and protects what a scan has found, and lifts what the tracker has made writable since the last one.
func (sb *sessionSandbox) restrict(found []pathguard.Restriction, tracker *pathguard.Tracker) error {
	if slices.Equal(found, sb.found) {
		return sb.Restrict(sb.withNewlyHidden(sb.restrictions))
	}
	var newlyMasked, newlyUntracked, lifted []string
	var restrictions []sandbox.Restriction
	for _, r := range found {
		if restriction, needsMount := sb.restrictionFor(r, found); needsMount {
			restrictions = append(restrictions, restriction)
		}
		if r.Kind == pathguard.Masked && !slices.Contains(sb.found, r) {
			newlyMasked = append(newlyMasked, r.Path)
		}
		if r.IsUntracked && !slices.Contains(sb.found, r) {
			newlyUntracked = append(newlyUntracked, r.Path)
		}
	}
	for _, r := range sb.found {
		if r.Kind != pathguard.Masked && tracker.IsWritable(r.Path) {
			lifted = append(lifted, r.Path)
		}
	}
	if lines := ignoreLines(newlyMasked, sb.mounts); lines != "" {
		if err := sb.ignore(lines); err != nil {
			return err
		}
	}
	if lines := ignoreLines(newlyUntracked, sb.mounts); lines != "" {
		if err := sb.AppendEtc(gitsettings.AttributesFile, gitsettings.FilterAttributes(lines)); err != nil {
			return err
		}
	}
	sb.restrictions = restrictions
	if err := sb.RestrictAndLift(sb.withNewlyHidden(restrictions), lifted); err != nil {
		// The next call must lift again, and must not take its list for the one in force.
		sb.found = append(slices.Clip(sb.found), pathguard.Restriction{})
		return err
	}
	sb.found = found
	return nil
}

func (sb *sessionSandbox) restrictionFor(
	r pathguard.Restriction, all []pathguard.Restriction,
) (_ sandbox.Restriction, needsMount bool) {
	restriction := sandbox.Restriction{
		Path: r.Path, Masked: r.Kind == pathguard.Masked, StandIn: r.IsUntracked && sb.policy.Guarded.StandIns,
	}
	if name := sb.agentCopies[r.Path]; name != "" && r.Kind == pathguard.Protected {
		restriction.Copy, restriction.CopyIsMounted = name, true
	}
	if r.Kind != pathguard.Private {
		return restriction, true
	}
	if sb.spec.CopyStore != "" && sb.agentCopies == nil {
		restriction.Copy = gitcopy.Name(r.Path, r.IsDir)
		hasHooks, hooksAreCopied := false, true
		for _, other := range all {
			if other.Path == filepath.Dir(r.Path)+"/hooks" {
				hasHooks, hooksAreCopied = true, hooksAreCopied && other.Kind == pathguard.Private
			}
		}
		if !r.IsDir && hasHooks && hooksAreCopied {
			restriction.CopyLink = gitcopy.Link(r.Path)
		}
		return restriction, true
	}
	// A staged change is judged when it is applied.
	isStaged := slices.ContainsFunc(sb.mounts, func(m sandbox.Mount) bool {
		return m.Layer != "" && safefile.Within(r.Path, m.Path)
	})
	return restriction, !isStaged
}
