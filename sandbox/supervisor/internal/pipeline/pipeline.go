// Package pipeline is the one path that every request takes:
//
//	authenticate, join a session, evaluate, get approval, act, record
//
// [Pipeline.perform] has those steps in order. What differs between a command, a file
// tool, a grant, input for a job and an apply is an [operation].
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/execlog"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/images"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
)

// closeTimeout bounds each of the two waits of Close: for the requests, and for the sandboxes.
const closeTimeout = 20 * time.Second

// Stores are the parts of a state directory.
type Stores struct {
	Recorder  *recorder.Recorder
	Tokens    *auth.TokenStore
	Approvals *approval.Store
	Changes   *changeset.Store
	Images    *images.Store
	Logger    *slog.Logger
	Now       func() time.Time
}

// OpenStores returns those of the configuration's state directory. The log redacts the given secrets.
func OpenStores(c *policy.Config, secrets []string, logger *slog.Logger, now func() time.Time) *Stores {
	rec := recorder.New(c, secrets, logger)
	return &Stores{
		Recorder: rec, Logger: logger, Now: now,
		Tokens:    auth.NewTokenStore(c, rec, logger, now),
		Approvals: approval.NewStore(c.StateDir, rec, logger, now),
		Changes:   changeset.NewStore(c, rec, logger, now),
		Images:    &images.Store{StateDir: c.StateDir},
	}
}

// RevokeToken deletes a token, and then its approvals.
func (s *Stores) RevokeToken(ctx context.Context, nameOrSecret string) error {
	id, err := s.Tokens.Revoke(ctx, nameOrSecret)
	if id == "" {
		return err
	}
	if failed := s.Approvals.RevokeAllOf(ctx, id); failed != nil {
		// Nothing can use or preview them without the token, and they expire.
		s.Logger.Warn("a revoked token's approvals were not all withdrawn", "error", failed)
	}
	return err
}

// A Call says who makes a request, and in which of their sessions.
type Call struct {
	Credential auth.Credential
	Session    string
	// Approver, if not nil, is asked when the request needs a person's approval.
	Approver Approver
	// MayPreapprove says that the operator stands behind Command.Approved, although the credential is another's.
	MayPreapprove bool
	// OnHint, if not nil, gets hints while the call's command runs. It must not block.
	OnHint func(text string)
	// LacksJobTools says that the caller can neither read nor end a job through its session.
	LacksJobTools bool
	// Env, if not nil, takes the place of the policy's environment for commands.
	Env *policy.StepEnv
	// Ephemeral, if not nil, is the session that Session names.
	Ephemeral *Ephemeral
}

// A Pipeline serves requests under one policy, or a token's variant of it. It is safe for concurrent use.
type Pipeline struct {
	stores *Stores
	// policy is the server's at its start, for what no reload changes. See ServerPolicy.
	policy        *policy.Policy
	authenticator *auth.Authenticator
	evaluator     *authz.Evaluator
	sessions      *session.Manager
	ledger        *share.Ledger
	roots         *images.Roots
	refusals      refusalThrottle
	executions    executionTable
	execShares    execlog.Shares

	// lifetime ends when Close begins, and every request with it.
	lifetime context.Context
	stop     context.CancelCauseFunc
	// requests counts calls, detached jobs and records that are still to be written. mu keeps
	// enter from adding to it once Close is waiting. Nothing else is done under mu.
	mu       sync.Mutex
	requests sync.WaitGroup
}

// New returns a pipeline that touches nothing until its first request.
func New(p *policy.Policy, stores *Stores) *Pipeline {
	pl := &Pipeline{
		stores: stores, policy: p,
		authenticator: auth.NewAuthenticator(p, stores.Tokens), evaluator: authz.New(stores.Tokens),
	}
	pl.ledger, pl.refusals.callers = share.NewLedger(pl.ServerPolicy), map[string]*refusedCaller{}
	pl.roots = &images.Roots{Store: stores.Images}
	pl.authenticator.OpenImage = pl.roots.Open
	pl.lifetime, pl.stop = context.WithCancelCause(context.Background())
	pl.sessions = session.NewManager(pl.lifetime, session.Options{
		Policy: p, Authenticator: pl.authenticator, Approvals: stores.Approvals, Changes: stores.Changes,
		Ledger: pl.ledger, Recorder: stores.Recorder, Logger: stores.Logger, Now: stores.Now,
	})
	return pl
}

// AcceptKey is auth.Authenticator.AcceptKey.
func (p *Pipeline) AcceptKey(key string) { p.authenticator.AcceptKey(key) }

// OpenImages is auth.Authenticator.OpenImages.
func (p *Pipeline) OpenImages(ctx context.Context) error { return p.authenticator.OpenImages(ctx) }

// Load returns the numbers of live sessions and of running commands.
func (p *Pipeline) Load() (sessions, running int) {
	return p.sessions.Count(), int(p.ledger.Used()[share.Jobs])
}

// enter counts a request, which must call p.requests.Done.
func (p *Pipeline) enter() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lifetime.Err() != nil {
		return failure.ErrClosed
	}
	p.requests.Add(1)
	return nil
}

// Close ends the running commands, waits for their records, and removes the sandboxes. It leaves the stores open.
func (p *Pipeline) Close() error {
	p.mu.Lock()
	p.stop(failure.ErrClosed)
	p.mu.Unlock()

	// A request can outlast this only in a system call that does not return, as on a hung filesystem.
	tooLong := fmt.Errorf("cordon gave up waiting after %v", closeTimeout)
	ctx, cancel := context.WithTimeoutCause(context.Background(), closeTimeout, tooLong)
	defer cancel()
	err := session.Wait(ctx, &p.requests)
	if err != nil {
		err = fmt.Errorf("not all requests have ended: %w", err)
	}
	p.recordUnrecorded()
	ctx, cancel = context.WithTimeoutCause(context.Background(), closeTimeout, tooLong)
	defer cancel()
	return errors.Join(err, p.sessions.Close(ctx), p.roots.Close())
}
