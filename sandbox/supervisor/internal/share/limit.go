package share

import (
	"fmt"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

const (
	// reserveDivisor makes the reserve an eighth.
	reserveDivisor = 8
	// mcpSessionsPerSession allows for older clients that reconnect without ending their MCP session.
	mcpSessionsPerSession = 4
	// connectionsPerSession gives each MCP session an event stream and a call. There are minConnections at least.
	connectionsPerSession, minConnections = 2 * mcpSessionsPerSession, 2048
)

// A limit bounds one resource for one principal. Zero is no bound.
type limit struct {
	total, share int64
	// reserve is the last part of total. It is zero if the operator has set a share.
	reserve int64
	wording
}

// A wording has the parts of a refusal.
type wording struct {
	unit, totalKey, shareKey, remedy string
}

func (r Resource) wording() wording {
	return [...]wording{
		Sessions: {"sessions", "limits.max_sessions", "limits.per_token.sessions",
			"use one that exists, or wait for an idle one to end"},
		MCPSessions: {"MCP sessions", "limits.max_sessions", "limits.per_token.sessions",
			"close one, or wait for one to time out"},
		Jobs:        {"running commands", "limits.max_jobs", "limits.per_token.jobs", "try again when one has ended"},
		Connections: {"connections", "limits.max_connections", "limits.per_token.connections", "close one"},
		Spool:       {"bytes of kept output", "limits.total_spool", "limits.per_token.spool", "redirect it to a file"},
		Descriptors: {"file descriptors", "ulimit -n", "", "end some sessions, commands or connections"},
	}[r]
}

// check returns an error unless the holder of held may take an amount more, while all principals together hold used.
func (b limit) check(name string, held, used, amount int64) error {
	free := b.total - used
	switch {
	case b.total > 0 && amount > free:
		return failure.New(failure.Capacity, "the server already has %d %s (%s); %s", used, b.unit, b.totalKey, b.remedy)
	case b.share > 0 && held+amount > b.share:
		return failure.New(failure.Capacity, "the token %s already has %d %s, and its share is %d (%s); %s",
			name, held, b.unit, b.share, b.shareKey, b.remedy)
	case b.total > 0 && free-amount < b.reserve && held+amount > free:
		return failure.New(failure.Capacity,
			"the token %s already has %d %s, and the last %d of the server's %d (%s) are kept for others; %s",
			name, held, b.unit, free, b.total, b.totalKey, b.remedy)
	}
	return nil
}

// total returns the limit of a principal that has no share.
func (l *Ledger) total(r Resource) limit {
	c, host := l.server().Config, l.host.Load()
	b := limit{wording: r.wording()}
	hasDefault := func() bool { return host != nil && !c.SetByOperator(b.totalKey) }
	switch r {
	case Sessions:
		b.total = c.Limits.MaxSessions
	case MCPSessions:
		b.total = mcpSessionsPerSession * c.Limits.MaxSessions
	case Jobs:
		b.total = c.Limits.MaxJobs
	case Connections:
		b.total = c.Limits.MaxConnections
		if hasDefault() {
			b.total = max(connectionsPerSession*c.Limits.MaxSessions, minConnections)
		}
	case Spool:
		b.total = int64(c.Limits.TotalSpool)
		if hasDefault() {
			b.total = host.freeDisk / 2
		}
	case Descriptors:
		if host != nil {
			b.total = max(host.descriptors-host.setAside(), 1)
		}
	}
	return b
}

func (l *Ledger) limit(p *auth.Principal, r Resource) limit {
	b := l.total(r)
	if p.IsOperator {
		return b
	}
	c := p.Policy.Config
	share := c.Limits.PerToken
	b.share = Amounts{
		Sessions: share.Sessions, MCPSessions: mcpSessionsPerSession * share.Sessions, Jobs: share.Jobs,
		Connections: share.Connections, Spool: int64(share.Spool),
	}[r]
	if !c.SetByOperator(b.shareKey) {
		b.reserve = b.total / reserveDivisor
	}
	return b
}

// descriptorLimit returns the limit of the descriptors that a principal takes along with a resource.
func (l *Ledger) descriptorLimit(p *auth.Principal, r Resource) limit {
	b := l.limit(p, Descriptors)
	switch {
	case r == GateConnections || r == SpoolFiles:
		// A command can make any number of these. They stop sooner, so that its caller can still come and end it.
		b.reserve *= 2
	case p.Policy.Config.SetByOperator(r.wording().shareKey):
		// What the operator has set aside for a token is not cut down.
		b.reserve = 0
	}
	return b
}

// TotalMemory returns the limit of all sandboxes together, or 0.
func (l *Ledger) TotalMemory() int64 {
	c, host := l.server().Config, l.host.Load()
	if host == nil || c.SetByOperator("limits.total_memory") {
		return int64(c.Limits.TotalMemory)
	}
	// The rest is for cordon and the host. But the default share must not cut into one command's own limit.
	const noOverflow = 1 << 50
	return max(host.memory/10*9, int64(min(c.Limits.Memory, noOverflow))/(reserveDivisor-1)*reserveDivisor)
}

// Group returns the cgroup above a principal's sandboxes. That is none unless the principal has others to share the
// server with, or limits of its own.
func (l *Ledger) Group(p *auth.Principal) sandbox.Group {
	c, isShared := p.Policy.Config, l.host.Load() != nil
	share := c.Limits.PerToken
	limits := sandbox.Limits{Memory: int64(share.Memory), Pids: share.Pids, CPUs: share.CPUs}
	if p.IsOperator || !isShared && limits == (sandbox.Limits{}) {
		return sandbox.Group{}
	}
	if isShared && !c.SetByOperator("limits.per_token.memory") {
		total := l.TotalMemory()
		limits.Memory = total - total/reserveDivisor
	}
	return sandbox.Group{Name: GroupName(p.ID), Limits: limits}
}

// GroupName returns the name of a principal's cgroup. Every user of the host can list those, so it is not the id.
func GroupName(principalID string) string { return auth.Hash("cgroup " + principalID)[:16] }

// DescribeMemory says, in a sentence, which limits on memory a principal's commands share with others, or returns "".
func (l *Ledger) DescribeMemory(p *auth.Principal) string {
	own, total := policy.Size(l.Group(p).Limits.Memory).Rounded(), policy.Size(l.TotalMemory()).Rounded()
	switch {
	case own > 0 && (total == 0 || own < total):
		return fmt.Sprintf("All the token's commands, and their files in /tmp, share %v (limits.per_token.memory).", own)
	case total > 0:
		return fmt.Sprintf("All commands, and their files in /tmp, share %v (limits.total_memory).", total)
	}
	return ""
}
