package pipeline

import (
	"cmp"
	"context"
	"errors"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// anyPermission is what a request needs that any valid token may make.
const anyPermission auth.Permission = ""

// authenticate returns the principal of a credential, if that has the permission. It records a
// refusal, under the request's id if that is not empty.
func (p *Pipeline) authenticate(
	ctx context.Context, c auth.Credential, needs auth.Permission, id, command string,
) (*auth.Principal, error) {
	principal, err := p.authenticator.Authenticate(ctx, c)
	if err != nil {
		// Whoever has no token must not get to fill the log a megabyte at a time.
		record := p.anonymousRecord(output.Truncate(command, recorder.MaxLine), "")
		if known, ok := errors.AsType[*auth.ImageError](err); ok {
			record = p.newRecord(known.Principal, audit.Reject, command, "")
		}
		p.recordRefusal(ctx, record, id, err.Error())
		return nil, failure.From(err, failure.Storage)
	}
	if needs != anyPermission && !principal.Has(needs) {
		err := failure.New(failure.Denied,
			"the token %s lacks the %s permission; it has %s", principal.Name, needs, principal.Permissions)
		p.recordRefusal(ctx, p.newRecord(principal, audit.Reject, command, ""), id, err.Error())
		return nil, err
	}
	return principal, nil
}

// Authenticate returns the principal of a credential. It records a refusal, with remote as where the request came from.
func (p *Pipeline) Authenticate(ctx context.Context, c auth.Credential, remote string) (*auth.Principal, error) {
	principal, err := p.authenticator.Authenticate(ctx, c)
	return principal, p.refuseRemote(ctx, remote, err)
}

// Lookup is Authenticate for a caller whose id the front end has proof of.
func (p *Pipeline) Lookup(ctx context.Context, id, remote string) (*auth.Principal, error) {
	principal, err := p.authenticator.Lookup(id)
	return principal, p.refuseRemote(ctx, remote, err)
}

// refuseRemote records why a caller could not be authenticated, and returns that. It returns nil for nil.
func (p *Pipeline) refuseRemote(ctx context.Context, remote string, err error) error {
	if err == nil {
		return nil
	}
	p.recordRefusal(ctx, p.anonymousRecord("", remote), "", err.Error())
	return failure.From(err, failure.Storage)
}

// RecordRefusal records a request that a front end turned away before it looked at the token.
func (p *Pipeline) RecordRefusal(ctx context.Context, remote, reason string) {
	p.recordRefusal(ctx, p.anonymousRecord("", remote), "", output.Truncate(reason, recorder.MaxLine))
}

func (p *Pipeline) anonymousRecord(command, remote string) audit.Record {
	record := p.newRecord(&auth.Principal{Policy: p.ServerPolicy()}, audit.Reject, command, "")
	record.Remote = remote
	return record
}

func (p *Pipeline) recordRefusal(ctx context.Context, record audit.Record, id, reason string) {
	if !p.admitRefusal(record.User, record.Remote, reason) {
		return
	}
	record.ID, record.Status, record.Error = cmp.Or(id, record.ID), string(result.Denied), reason
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), minLogWait)
	defer cancel()
	// The request is refused whether or not that can be recorded.
	if err := p.append(ctx, record); err != nil && !failure.Is(err, failure.ShuttingDown) {
		p.stores.Logger.Error("the record of a refusal is lost", "error", err)
	}
}
