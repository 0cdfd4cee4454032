// Package netpolicy is a session's side of its network gates. It tells them what is
// allowed, records what they did, and asks a person about the hosts that they refused.
package netpolicy

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/egress/decrypt"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

// maxEndedJobs is how many ended jobs are remembered. A connection is reported only
// when its far end has closed too, which can be after its job has ended.
const maxEndedJobs = 256

// Options say whose network it is.
type Options struct {
	Principal *auth.Principal
	Session   string
	// Either Grants is set, or AgentRules, which no approval adds to.
	Grants     *approval.GrantSet
	AgentRules *policy.NetworkRules
	Recorder   *recorder.Recorder
	Logger     *slog.Logger
	Now        func() time.Time
}

// A span is the time in which a job could have made a connection.
type span struct {
	jobID          string
	started, ended time.Time
	// refusals is nil once the job has ended.
	refusals *Refusals
}

// A Network implements egress.Rules for one session, and takes its gates' events. It
// is safe for concurrent use. It never takes a lock of the session, which may be
// closing a gate and waiting for that gate's last event.
type Network struct {
	opts Options
	// lifetime is the session's. It ends a wait for the approvals' lock.
	lifetime context.Context
	// keyring is nil unless the session has secrets.
	keyring atomic.Pointer[decrypt.Keyring]

	// mu is never held across I/O.
	mu             sync.Mutex
	running, ended []*span
	tally          Tally
}

// New returns the network of a session with the given lifetime.
func New(lifetime context.Context, opts Options) *Network {
	return &Network{opts: opts, lifetime: lifetime}
}

// Name looks for a new approval before it refuses a name, so that a running job gets through at its next try.
func (n *Network) Name(name string, port uint16) (allowed, denied bool) {
	allowed, denied = n.rules().Name(name, port)
	if allowed || denied || n.opts.AgentRules != nil {
		return allowed, denied
	}
	if _, err := n.opts.Grants.CollectHost(n.lifetime, name); err != nil {
		n.opts.Logger.Warn("the approvals could not be read, so a host stays refused", "host", name, "error", err)
	}
	// A concurrent lookup, such as the one for the name's other address family, may have collected it.
	return n.rules().Name(name, port)
}

// Address implements egress.Rules.
func (n *Network) Address(addr netip.Addr, port uint16) (listed, denied bool) {
	return n.rules().Address(addr, port)
}

// Pinned implements egress.Rules.
func (n *Network) Pinned(name string) (netip.Addr, bool) {
	return n.rules().Pinned(name)
}

// Loopback implements egress.Rules.
func (n *Network) Loopback() []netip.AddrPort { return n.rules().Loopback() }

// Follow has the gates' refusals added to a job's list, from now until stop is called.
func (n *Network) Follow(jobID string) (_ *Refusals, stop func()) {
	refusals := newRefusals()
	s := &span{jobID: jobID, started: n.opts.Now(), refusals: refusals}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.running = append(n.running, s)
	return refusals, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.running = slices.DeleteFunc(n.running, func(other *span) bool { return other == s })
		s.ended, s.refusals = n.opts.Now(), nil
		n.ended = appendLatest(n.ended, s, maxEndedJobs)
	}
}

// spansAt returns the jobs that were running at a moment.
func (n *Network) spansAt(moment time.Time) (found []span) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range slices.Concat(n.running, n.ended) {
		if !s.started.After(moment) && (s.ended.IsZero() || s.ended.After(moment)) {
			found = append(found, *s)
		}
	}
	return found
}

// Report records an event of a gate. A gate cannot tell a sandbox's jobs apart, so
// the event is attributed to a job only if no other was running.
func (n *Network) Report(e egress.Event) {
	if n.count(e) {
		return
	}
	record := n.record(e)
	if n.opts.AgentRules != nil {
		record.Tool = "agent"
	}
	candidates := n.spansAt(e.Start)
	for _, candidate := range candidates {
		if len(candidates) == 1 {
			record.JobID = candidate.jobID
		}
		if candidate.refusals != nil {
			candidate.refusals.add(hint.Refusal{Event: e, Certain: len(candidates) == 1}, n.opts.Now())
		}
	}
	// The last events of a session come after its lifetime has ended.
	n.opts.Recorder.AppendOrLog(context.Background(), record)
}

func (n *Network) record(e egress.Event) audit.Record {
	text := func(s string) string { return n.opts.Recorder.Text(s, recorder.MaxField) }
	withHost := func(s string) string { return text(n.opts.Recorder.RedactHost(s)) }
	record := audit.Record{
		Event: audit.Connection, ID: recorder.NewID(), Status: "allowed",
		User: n.opts.Principal.Name, Session: text(n.opts.Session), PolicyHash: n.opts.Principal.Current().Policy.Hash(),
		// A search of the log looks at the command.
		Command:    withHost(fmt.Sprintf("%s %s", e.Kind, hint.Target(e))),
		DurationMS: e.Duration.Milliseconds(), Error: withHost(e.Detail),
		Network: &audit.Network{
			Kind: string(e.Kind), Host: withHost(e.Host), Port: e.Port, BytesSent: e.Sent, BytesReceived: e.Received,
			Proxy: e.Proxy, Claimed: withHost(e.Claimed), Reason: string(e.Reason), Unrecorded: e.Dropped,
			Method: text(e.Method), Path: text(e.Path), Status: e.Status, Secrets: e.Secrets,
			User: text(e.User), Key: e.Key,
		},
	}
	if e.Kind == egress.Request {
		record.Command = text(fmt.Sprintf("%s %s %s%s", e.Kind, e.Method, hint.Target(e), e.Path))
	}
	if e.Address.IsValid() {
		record.Network.Address = e.Address.String()
	}
	if e.Refused() || e.Kind == egress.Overflow {
		record.Status = "denied"
	}
	return record
}
