package supervisor

import (
	"context"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
)

// A Server is the side of a supervisor that "cordon serve" needs. It is safe for concurrent use.
//
// Deprecated: Server is exported for cordon's own use, and is not part of the stable API.
type Server struct{ pipeline *pipeline.Pipeline }

// Server returns that side of the supervisor.
//
// Deprecated: Server is exported for cordon's own use, and is not part of the stable API.
func (s *Supervisor) Server() Server { return Server{s.pipeline} }

// Share gives each resource its default total and shares, and checks server.tokens_file. It is for a server that many
// callers use, and must come before the first request.
func (s Server) Share() error { return operatorError(s.pipeline.Share()) }

// CheckDescriptors returns an error if the limit on open files is too low for the maximums. Share must have succeeded.
func (s Server) CheckDescriptors() error { return s.pipeline.Ledger().CheckDescriptors() }

// AnonymousConnections returns how many connections that have shown no token may be open. Share must have succeeded.
func (s Server) AnonymousConnections() int { return s.pipeline.Ledger().AnonymousConnections() }

// Policy returns the server's policy, as it was last reloaded.
func (s Server) Policy() *policy.Policy { return s.pipeline.ServerPolicy() }

// Reload puts a policy from [policy.Policy.Reload], and its server.tokens_file, in force for new requests and for
// running sessions. After an error nothing has changed. Calls must not overlap.
func (s Server) Reload(p *policy.Policy) error { return operatorError(s.pipeline.Reload(p)) }

// NoteReload records a reload, or with an error, why it was refused.
func (s Server) NoteReload(refusal error) { s.pipeline.RecordReload(refusal) }

// Drain refuses new sessions and commands from now on, and returns when none is running or ctx has ended.
func (s Server) Drain(ctx context.Context) { s.pipeline.Drain(ctx) }

// CheckReady returns an [*Error] if the server is draining, is full, or cannot write its log.
func (s Server) CheckReady() error { return callerError(s.pipeline.CheckReady()) }

// UnrecordedRefusals returns how many refusals came too fast for a record of their own.
func (s Server) UnrecordedRefusals() int64 { return s.pipeline.UnrecordedRefusals() }

// TenantUsage is what one caller holds.
//
// Deprecated: TenantUsage is exported for cordon's own use, and is not part of the stable API.
type TenantUsage struct {
	ID, Name                                             string
	Sessions, MCPSessions, Jobs, Connections, SpoolBytes int64
	// MemoryBytes and CPU are known only with HasCgroup. CPU starts again when the caller has had no sandbox.
	HasCgroup   bool
	MemoryBytes int64
	CPU         time.Duration
}

// Tenant returns the principal's tenant, or records a refusal, with remote as where the request came from.
func (s Server) Tenant(ctx context.Context, p Principal, remote string) (Tenant, error) {
	principal, err := s.pipeline.Authenticate(ctx, p.credential, remote)
	if err != nil {
		return Tenant{}, callerError(err)
	}
	return Tenant{s.pipeline, principal, remote}, nil
}

// TenantWithID is Tenant for a front end that has proof of its own of the caller's [Tenant.ID].
func (s Server) TenantWithID(ctx context.Context, id, remote string) (Tenant, error) {
	principal, err := s.pipeline.Lookup(ctx, id, remote)
	if err != nil {
		return Tenant{}, callerError(err)
	}
	return Tenant{s.pipeline, principal, remote}, nil
}

// A Tenant is the caller of one request, for what a front end holds on its behalf.
//
// Deprecated: Tenant is exported for cordon's own use, and is not part of the stable API.
type Tenant struct {
	pipeline  *pipeline.Pipeline
	principal *auth.Principal
	remote    string
}

// ID returns what [Caller.Identify] does.
func (t Tenant) ID() string { return t.principal.ID }

// Name returns the name of the tenant's token.
func (t Tenant) Name() string { return t.principal.Name }

// IsRevoked reports whether the tenant's token is known to have been revoked, or to have expired.
func (t Tenant) IsRevoked() bool { return t.pipeline.IsRevoked(t.principal) }

// TakeConnection counts a connection against the tenant's share, or records a refusal. release may be called twice.
func (t Tenant) TakeConnection() (release func(), _ error) { return t.take(share.Connections) }

// TakeMCPSession is TakeConnection for one of MCP's own sessions.
func (t Tenant) TakeMCPSession() (release func(), _ error) { return t.take(share.MCPSessions) }

func (t Tenant) take(r share.Resource) (func(), error) {
	release, err := t.pipeline.Take(t.principal, r, t.remote)
	return release, callerError(err)
}

// NoteRefusal records that a front end turned the request away.
func (t Tenant) NoteRefusal(reason string) { t.pipeline.RecordRefusalOf(t.principal, t.remote, reason) }

// Usage returns what the tenant holds. With the system permission, it returns that of every caller who holds something.
func (t Tenant) Usage() (all []TenantUsage) {
	for _, account := range t.pipeline.Ledger().Accounts() {
		if account.ID != t.principal.ID && !t.principal.Has(auth.System) {
			continue
		}
		held := account.Held
		usage := TenantUsage{
			ID: account.ID, Name: account.Name, Sessions: held[share.Sessions], MCPSessions: held[share.MCPSessions],
			Jobs: held[share.Jobs], Connections: held[share.Connections], SpoolBytes: held[share.Spool],
		}
		usage.MemoryBytes, usage.CPU, usage.HasCgroup = t.pipeline.GroupUsage(account.ID)
		all = append(all, usage)
	}
	return all
}
