package supervisor

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/egress"
)

const (
	// approvalPoll is how often a flood of refused names may make us read the approvals.
	approvalPoll = 200 * time.Millisecond
	// maxEndedSpans is how many ended jobs are remembered, since a connection is reported only when its far end has closed too.
	maxEndedSpans = 256
)

// A span is the time in which a job could have made a connection.
type span struct {
	job            string
	started, ended time.Time
	// refusals is nil once the job has ended.
	refusals *refusals
}

// A network is a session's side of its gates. It never takes the session's
// mutex, which is held while a gate is closed and waited for.
type network struct {
	supervisor *Supervisor
	caller     *caller
	session    string
	limit      *egress.Limit
	rules      atomic.Pointer[policy.NetworkRules]

	mu    sync.Mutex
	hosts []string
	// collected holds approvals that a lookup has used, until the session takes them over.
	collected []Approval
	// approved holds the hosts that awaited their first use, as of polled.
	approved       []string
	polled         time.Time
	running, ended []*span
}

func (s *Supervisor) newNetwork(c *caller, session string) *network {
	n := &network{supervisor: s, caller: c, session: session, limit: egress.NewLimit(int(c.policy.Config.Network.MaxConnections))}
	n.rules.Store(c.policy.Network)
	return n
}

// allow needs n.mu.
func (n *network) allow(hosts []string) {
	// They were checked when they were asked for.
	if rules, err := n.caller.policy.Network.With(hosts...); err == nil {
		n.hosts = hosts
		n.rules.Store(rules)
	}
}

// settle gives the session the approvals that were collected, and takes the hosts that it then has.
func (n *network) settle(take func([]Approval) (hosts []string)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if hosts := take(n.collected); !slices.Equal(hosts, n.hosts) {
		n.allow(hosts)
	}
	n.collected = nil
}

func (n *network) question(host string) Approval {
	return Approval{
		Session: n.session, Directory: n.caller.policy.Workspace,
		Reason: host + " is not in network.allow", Needs: []policy.Need{{About: policy.AboutHost, Name: host}},
	}
}

// collect uses the approvals of a name, which may have been asked for by an earlier cordon. It reports whether there were any.
func (n *network) collect(name string) (found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.polled) > approvalPoll {
		n.approved, n.polled = n.supervisor.approvedHosts(), time.Now()
	}
	n.approved = slices.DeleteFunc(n.approved, func(host string) bool {
		if bare, _, _ := strings.Cut(host, ":"); bare != name {
			return false
		}
		if approved, _ := n.supervisor.collect(approvalKey(n.caller, n.question(host))); approved != nil {
			n.collected, found = append(n.collected, *approved), true
			n.allow(append(slices.Clip(n.hosts), host))
		}
		return true
	})
	return found
}

// Name, Address, Pinned and Loopback are the egress.Rules.
func (n *network) Name(name string, port uint16) (allowed, denied bool) {
	if allowed, denied = n.rules.Load().Name(name, port); !allowed && !denied && n.collect(name) {
		return n.rules.Load().Name(name, port)
	}
	return allowed, denied
}

func (n *network) Address(addr netip.Addr, port uint16) (listed, denied bool) {
	return n.rules.Load().Address(addr, port)
}

func (n *network) Pinned(name string) (netip.Addr, bool) { return n.rules.Load().Pinned(name) }

func (n *network) Loopback() []netip.AddrPort { return n.rules.Load().Loopback() }

// open gives a sandbox its gate. With nothing allowed it only explains, so a sandbox can do without.
func (n *network) open(b *box) error {
	p := n.caller.policy
	proxy, err := egress.ParseProxy(p.ProxyVariable)
	if err == nil {
		b.gate, err = egress.Open(egress.Options{
			Socket: b.Socket, Rules: func() egress.Rules { return b.network.Load() }, Report: func(e egress.Event) { b.network.Load().report(e) },
			Proxy: proxy, Limit: n.limit, IdleTimeout: time.Duration(p.Config.Network.IdleTimeout),
		})
	}
	if b.noGate = err; len(p.Config.Network.Allow)+len(p.Config.Network.Publish) == 0 {
		return nil
	}
	return err
}

// publish tries the ports that the sandbox does not have yet, and returns a hint for each that fails for the first time.
func (n *network) publish(b *box) (hints []string) {
	ports := n.caller.policy.Network.Published()
	for _, hostPort := range slices.Sorted(maps.Keys(ports)) {
		if has, tried := b.published[hostPort]; !has {
			err := b.gate.Publish(hostPort, ports[hostPort])
			if b.published[hostPort] = err == nil; err != nil && !tried {
				hints = append(hints, fmt.Sprintf("Port %d is not published on the host (network.publish): %v. Each command tries again.", hostPort, err))
			}
		}
	}
	return hints
}

// follow has the gates' refusals noted in the job, until stop is called.
func (n *network) follow(j *job) (stop func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &span{job: j.id, started: j.started, refusals: &j.refusals}
	n.running = append(n.running, s)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.running = slices.DeleteFunc(n.running, func(other *span) bool { return other == s })
		s.ended, s.refusals = time.Now(), nil
		n.ended = append(n.ended[max(0, len(n.ended)+1-maxEndedSpans):], s)
	}
}

// spansAt returns the jobs that were running at a moment.
func (n *network) spansAt(moment time.Time) (found []span) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range slices.Concat(n.running, n.ended) {
		if !s.started.After(moment) && (s.ended.IsZero() || s.ended.After(moment)) {
			found = append(found, *s)
		}
	}
	return found
}

func (n *network) report(e egress.Event) {
	s := n.supervisor
	// The command is what a search of the log looks at.
	record := s.newRecord(n.caller, audit.Connection, "allowed", fmt.Sprintf("%s %s", e.Kind, targetOf(e)), "")
	record.Session, record.DurationMS = s.safe(n.session, maxSessionName), e.Duration.Milliseconds()
	record.Network = &audit.Network{
		Kind: string(e.Kind), Host: s.safe(e.Host, maxField), Port: e.Port, BytesSent: e.Sent, BytesReceived: e.Received,
		Proxy: e.Proxy, Claimed: s.safe(e.Claimed, maxField), Reason: string(e.Reason), Unrecorded: e.Dropped,
	}
	if record.Error = s.safe(e.Detail, maxField); e.Address.IsValid() {
		record.Network.Address = e.Address.String()
	}
	if e.Refused() || e.Kind == egress.Overflow {
		record.Status = string(StatusDenied)
	}

	// The gate cannot tell a sandbox's jobs apart.
	candidates := n.spansAt(e.Start)
	for _, c := range candidates {
		if len(candidates) == 1 {
			record.JobID = c.job
		}
		if c.refusals != nil {
			c.refusals.add(e, len(candidates) == 1)
		}
	}
	_ = s.append(record) // the job's own record meets the same failure, and reports it
}

// decideHost answers a request for a host, for the rest of a session.
func (n *network) decideHost(host string) policy.Decision {
	entry, port, err := policy.ApprovableHost(host)
	deny := func(reason error, hints ...string) policy.Decision {
		return policy.Decision{Action: policy.Deny, Reason: fmt.Sprintf("%.300q cannot be approved: %v", host, reason), Hints: hints}
	}
	const byOperator = "The operator can allow it with --allow-host or network.allow."
	if err != nil {
		return deny(err, byOperator)
	}
	name, _, _ := strings.Cut(entry, ":")
	rules := n.rules.Load()
	allowed, denied := rules.Name(name, port)
	// A bare name asks for port 80 too.
	if allowed && entry == name {
		plainAllowed, plainDenied := rules.Name(name, 80)
		allowed = plainAllowed || plainDenied
	}
	switch {
	case allowed:
		return policy.Decision{Action: policy.Allow}
	case denied:
		return deny(errors.New("network.deny has it"))
	case n.caller.policy.Config.Security.DirectoryMode == "strict":
		return deny(errors.New("security.directory_mode is strict"), byOperator)
	}
	question := n.question(entry)
	return policy.Decision{Action: policy.Ask, About: policy.AboutHost, Reason: question.Reason, Needs: question.Needs}
}

func targetOf(e egress.Event) string {
	if e.Port == 0 {
		return e.Host
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}
