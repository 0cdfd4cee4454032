package pipeline

import (
	"context"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// These name the start and the end of an ephemeral session in the log.
const createTool, endTool = "create_sandbox", "end_sandbox"

// StartEphemeral makes the session that the call names, with its sandbox, and records that. The session lasts until End
// is called, its token is revoked, its sandbox dies or the pipeline is closed.
func (p *Pipeline) StartEphemeral(ctx context.Context, call Call, opts policy.Ephemeral) (*Ephemeral, error) {
	if err := p.enter(); err != nil {
		return nil, err
	}
	defer p.requests.Done()
	ctx, cancel := endingWith(ctx, p.lifetime)
	defer cancel()
	ctx, cancelSetup := withSetupDeadline(ctx, 0)
	defer cancelSetup()

	// The workspace is writable whatever a command's class is, so a token that may only read gets none.
	principal, err := p.authenticate(ctx, call.Credential, auth.Write, "", createTool)
	if err != nil {
		return nil, err
	}
	principal, err = p.authenticator.InImage(ctx, principal, principal.Policy.Config.Server.Templates[opts.Template])
	if err != nil {
		return nil, err
	}
	narrowed, err := principal.Policy.ForEphemeral(opts)
	if err != nil {
		return nil, failure.From(err, failure.Invalid)
	}
	own := *principal
	own.Policy = narrowed
	s, err := p.sessions.Join(&own, call.Session)
	if err != nil {
		p.recordRefusal(ctx, p.newRecord(&own, audit.Reject, createTool, ""), "", err.Error())
		return nil, err
	}

	record := p.newRecord(&own, audit.Finish, createTool, narrowed.Workspace)
	record.Tool, record.Session, record.Status = createTool, call.Session, string(result.Success)
	err = s.BuildEphemeral(ctx)
	if err == nil {
		err = p.stores.Recorder.Append(ctx, record)
	}
	if err != nil {
		s.End(err)
		s.Leave()
		return nil, failure.From(err, failure.Sandbox)
	}

	e := &Ephemeral{session: s, ended: make(chan struct{})}
	p.requests.Go(func() { p.finishEphemeral(e, record) })
	return e, nil
}

// finishEphemeral waits until the session is stopped, and then removes it and records why.
func (p *Pipeline) finishEphemeral(e *Ephemeral, record audit.Record) {
	defer close(e.ended)
	began, lifetime := p.stores.Now(), e.session.Lifetime()
	<-lifetime.Done()
	cause := context.Cause(lifetime)
	e.session.End(cause)
	e.session.Leave()

	record.ID, record.Tool = recorder.NewID(), endTool
	record.Command = p.stores.Recorder.Text(endTool+": "+cause.Error(), recorder.MaxLine)
	record.DurationMS = p.stores.Now().Sub(began).Milliseconds()
	p.stores.Recorder.AppendOrLog(context.Background(), record)
}

// Lifetime ends when the session is stopped. Its cause says why.
func (e *Ephemeral) Lifetime() context.Context { return e.session.Lifetime() }

// End ends the session's commands for the reason, and returns when its files are gone and its end is recorded.
func (e *Ephemeral) End(reason string) {
	e.session.End(failure.New(failure.NotFound, "%s", reason))
	<-e.ended
}
