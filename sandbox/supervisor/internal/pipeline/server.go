package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
)

// This file has what only a server for many callers needs.

// ServerPolicy returns the server's policy, as it was last reloaded.
func (p *Pipeline) ServerPolicy() *policy.Policy { return p.authenticator.Server() }

// Ledger returns the count of what each caller holds.
func (p *Pipeline) Ledger() *share.Ledger { return p.ledger }

// Share turns on the default shares, and checks server.tokens_file. Call it before the first request.
func (p *Pipeline) Share() error {
	if err := p.ledger.Share(); err != nil {
		return err
	}
	return p.authenticator.Reload(p.policy)
}

// Reload puts a policy and its server.tokens_file in force. After an error nothing has changed. Calls must not overlap.
func (p *Pipeline) Reload(next *policy.Policy) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.requests.Done()
	p.stores.Recorder.AddSecrets(next.Secrets())
	if err := p.authenticator.Reload(next); err != nil {
		return err
	}
	p.stores.Recorder.SetRotation(next.Config.Audit)
	if err := p.sessions.FollowReload(); err != nil {
		p.stores.Logger.Error("limits.total_memory keeps its old value; reload again when less is in use", "error", err)
	}
	return nil
}

// RecordReload records a reload, or why it was refused.
func (p *Pipeline) RecordReload(refusal error) {
	operator := &auth.Principal{Name: policy.SystemUser(), Policy: p.ServerPolicy()}
	record := p.newRecord(operator, audit.Config, "reload", "")
	record.Status = "success"
	if refusal != nil {
		record.Status, record.Error = "error", p.stores.Recorder.Text(refusal.Error(), recorder.MaxField)
	}
	if err := p.append(context.Background(), record); err != nil && !errors.Is(err, failure.ErrClosed) {
		p.stores.Logger.Error("the record of a reload is lost", "error", err)
	}
}

// Drain refuses new sessions and commands from now on, and returns when none is running or ctx has ended.
func (p *Pipeline) Drain(ctx context.Context) {
	const poll = 50 * time.Millisecond
	p.ledger.Drain()
	for p.ledger.Used()[share.Jobs] > 0 && ctx.Err() == nil {
		time.Sleep(poll)
	}
}

// CheckReady returns an error if a new caller could not run a command now.
func (p *Pipeline) CheckReady() error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.requests.Done()
	if err := p.ledger.CheckRoom(); err != nil {
		return err
	}
	return p.stores.Recorder.CheckWritable()
}

// Take takes one unit of a resource that a front end holds for a principal. It records a refusal.
func (p *Pipeline) Take(principal *auth.Principal, r share.Resource, remote string) (release func(), _ error) {
	release, err := p.ledger.TakeOne(principal, r)
	if err != nil {
		p.RecordRefusalOf(principal, remote, err.Error())
	}
	return release, err
}

// RecordRefusalOf records a request of a known caller that a front end turned away.
func (p *Pipeline) RecordRefusalOf(principal *auth.Principal, remote, reason string) {
	record := p.newRecord(principal, audit.Reject, "", "")
	record.Remote = remote
	p.recordRefusal(context.Background(), record, "", output.Truncate(reason, recorder.MaxLine))
}

// IsRevoked reports whether the principal's token is known to be no longer valid.
func (p *Pipeline) IsRevoked(principal *auth.Principal) bool {
	return failure.Is(p.authenticator.Recheck(principal), failure.Unauthenticated)
}

// GroupUsage is session.Manager.GroupUsage.
func (p *Pipeline) GroupUsage(principalID string) (memory int64, cpu time.Duration, ok bool) {
	return p.sessions.GroupUsage(principalID)
}
