package session

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func TestMain(m *testing.M) {
	sandbox.Init()
	os.Exit(m.Run())
}

type fixture struct {
	*testenv.Env
	*Manager
	tokens *auth.TokenStore
}

// newFixture returns a manager whose monitors do nothing by themselves, so that a test calls review when it wants one.
func newFixture(t *testing.T, config string) fixture {
	env := testenv.New(t, config)
	tokens := auth.NewTokenStore(env.Policy.Config, env.Recorder, env.Logger, env.Now)
	lifetime, stop := context.WithCancel(context.Background())
	authenticator := auth.NewAuthenticator(env.Policy, tokens)
	m := NewManager(lifetime, Options{
		Policy: env.Policy, Authenticator: authenticator, Ledger: share.NewLedger(authenticator.Server),
		Approvals: approval.NewStore(env.Policy.StateDir, env.Recorder, env.Logger, env.Now),
		Changes:   changeset.NewStore(env.Policy.Config, env.Recorder, env.Logger, env.Now),
		Recorder:  env.Recorder, Logger: env.Logger, Now: env.Now,
	})
	m.reviewInterval = time.Hour
	t.Cleanup(func() {
		stop()
		testenv.Check(t, m.Close(context.Background()))
	})
	return fixture{env, m, tokens}
}

func (f fixture) principal(name string) *auth.Principal {
	f.T.Helper()
	secret, err := f.tokens.Create(f.T.Context(),
		auth.Token{Name: name, Permissions: []auth.Permission{auth.Write}, TTL: -1})
	testenv.Check(f.T, err)
	p, err := f.opts.Authenticator.Authenticate(f.T.Context(), auth.Bearer(secret))
	testenv.Check(f.T, err)
	return p
}

func (f fixture) join(p *auth.Principal, name string) *Session {
	f.T.Helper()
	s, err := f.Join(p, name)
	testenv.Check(f.T, err)
	return s
}

// grant has a person approve a new directory for the session, and returns the approval's id.
func (f fixture) grant(s *Session) string {
	f.T.Helper()
	request := approval.Approval{Needs: []policy.Need{{About: policy.AboutDirectory, Name: f.T.TempDir()}}}
	a, err := s.Grants.Request(f.T.Context(), approval.Record{Approval: request})
	testenv.Check(f.T, err)
	_, err = f.opts.Approvals.Answer(f.T.Context(), a.ID, true, "a test")
	testenv.Check(f.T, err)
	_, err = s.SyncGrants(f.T.Context())
	testenv.Check(f.T, err)
	return a.ID
}

func (f fixture) needs(s *Session) Needs {
	return Needs{Writable: true, Epoch: s.Grants.Snapshot().Epoch, Dir: f.Policy.Workspace}
}

func (f fixture) start(s *Session, script string) (*Lease, *sandbox.Job) {
	f.T.Helper()
	lease, _, err := s.Acquire(f.T.Context(), f.needs(s))
	testenv.Check(f.T, err)
	f.T.Cleanup(lease.Release)
	job, err := lease.Sandbox.Start(s.Lifetime(), sandbox.Command{
		Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: f.Policy.Env, Dir: f.Policy.Workspace, Stdout: io.Discard,
	})
	testenv.Check(f.T, err)
	return lease, job
}

// stall holds the session's lock to the end of the test, as a build on a hung filesystem would.
func (f fixture) stall(s *Session) {
	testenv.Check(f.T, s.lock(f.T.Context()))
	f.T.Cleanup(s.unlock)
}

func TestOnlyASessionWithSomethingToKeepOutlivesItsRequest(t *testing.T) {
	f := newFixture(t, "security: {session_timeout: 1h}")
	ann := f.principal("ann")
	f.join(ann, "refused").Leave()
	active, idle := f.join(ann, "active"), f.join(ann, "idle")
	f.grant(idle)
	idle.Leave()
	review := func(after time.Duration, wantCount int) {
		t.Helper()
		f.Advance(after)
		active.review()
		idle.review()
		if f.Count() != wantCount {
			t.Fatalf("there are %d sessions, want %d", f.Count(), wantCount)
		}
	}
	review(59*time.Minute, 2)
	review(2*time.Minute, 1)
	if left, err := os.ReadDir(f.State("approvals")); len(left) != 0 ||
		idle.Lifetime().Err() == nil || active.Lifetime().Err() != nil {
		t.Errorf("the wrong session has ended, or has left the approvals %v, %v", left, err)
	}
}

func TestOnlyAnIdleEphemeralSessionIsReviewedLessOften(t *testing.T) {
	// The fixture's interval is an hour. With the short timeout, the token would expire between two slow reviews.
	for timeout, slowsDown := range map[string]bool{"100h": true, "4h": false} {
		f := newFixture(t, "security: {session_timeout: "+timeout+"}")
		ann := f.principal("ann")
		own := *ann
		var err error
		own.Policy, err = ann.Policy.ForEphemeral(policy.Ephemeral{})
		testenv.Check(t, err)
		ordinary, ephemeral := f.join(ann, "ordinary"), f.join(&own, "ephemeral")
		isSlow := func(s *Session) bool { return s.wantedInterval() > f.reviewInterval }
		if isSlow(ordinary) || isSlow(ephemeral) != slowsDown {
			t.Errorf("%s: the intervals are %v and %v", timeout, ordinary.wantedInterval(), ephemeral.wantedInterval())
		}
		ephemeral.Hold()
		if isSlow(ephemeral) {
			t.Errorf("with %s, a revocation would reach a command late", timeout)
		}
	}
}

func TestTheLastSessionsAreKeptForOtherPrincipals(t *testing.T) {
	f := newFixture(t, "limits: {max_sessions: 8}")
	ann := f.principal("ann")
	for i := range 7 {
		f.join(ann, strings.Repeat("x", i))
	}
	if _, err := f.Join(ann, "eighth"); !failure.Is(err, failure.Capacity) {
		t.Errorf("ann's eighth: %v", err)
	}
	f.join(f.principal("ben"), "")
	if _, err := f.Join(f.principal("cay"), ""); !failure.Is(err, failure.Capacity) {
		t.Errorf("the ninth: %v", err)
	}
}

func TestAStuckSessionDelaysNoRevocationAndNoExpiry(t *testing.T) {
	f := newFixture(t, "security: {session_timeout: 1h}")
	// Here the monitors run by themselves, as they do in a server.
	f.reviewInterval = 5 * time.Millisecond
	stuck, other, idle := f.join(f.principal("ann"), ""), f.join(f.principal("ben"), ""), f.join(f.principal("cay"), "")
	id := f.grant(stuck)
	_, stuckJob := f.start(stuck, "sleep 300")
	_, otherJob := f.start(other, "sleep 300")
	f.stall(stuck)

	_, err := f.tokens.Revoke(t.Context(), "ben")
	testenv.Check(t, err)
	if exit, _ := otherJob.Wait(); !exit.Interrupted ||
		!failure.Is(context.Cause(other.Lifetime()), failure.Unauthenticated) {
		t.Errorf("the revoked token's job ended with %+v and %v", exit, context.Cause(other.Lifetime()))
	}
	_, err = f.opts.Approvals.Revoke(t.Context(), id)
	testenv.Check(t, err)
	if _, err := stuckJob.Wait(); !errors.Is(err, sandbox.ErrGone) {
		t.Errorf("the stuck session's own job ended with %v", err)
	}
	idle.Grants.Add([]policy.Need{{About: policy.AboutClass, Name: "system"}})
	idle.Leave()
	f.Advance(2 * time.Hour)
	<-idle.closed
}

func TestACallToAStuckSessionHonoursItsContext(t *testing.T) {
	f := newFixture(t, "")
	s := f.join(f.principal("ann"), "")
	f.stall(s)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, _, err := s.Acquire(ctx, f.needs(s)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAStoreThatStaysUnreadableEndsTheSession(t *testing.T) {
	for _, store := range []string{"tokens", "approvals"} {
		f := newFixture(t, "")
		ann := f.principal("ann")
		s := f.join(ann, "")
		f.grant(s)
		failFor := func(reviews int) {
			repair := f.Break(store)
			for range reviews {
				s.review()
			}
			repair()
			s.review()
		}
		failFor(maxFailedChecks - 1)
		failFor(maxFailedChecks - 1)
		if s.Lifetime().Err() != nil || !strings.Contains(f.Logged(), "revocation") {
			t.Fatalf("%s: short failures gave %v, and the log %q", store, context.Cause(s.Lifetime()), f.Logged())
		}
		failFor(maxFailedChecks)
		if cause := context.Cause(s.Lifetime()); !failure.Is(cause, failure.Storage) || f.join(ann, "") == s {
			t.Errorf("%s: a long failure gave %v, or no new session", store, cause)
		}
	}
}

func TestADecisionFromBeforeARevocationGetsNoSandbox(t *testing.T) {
	f := newFixture(t, "")
	s := f.join(f.principal("ann"), "")
	id := f.grant(s)
	stale, dir := f.needs(s), s.Grants.Snapshot().Directories[0]
	if _, job := f.start(s, "test -d "+dir); exitCode(job) != 0 {
		t.Fatal("the approved directory is not there")
	}
	_, err := f.opts.Approvals.Revoke(t.Context(), id)
	testenv.Check(t, err)
	_, err = s.SyncGrants(t.Context())
	testenv.Check(t, err)
	if _, _, err := s.Acquire(t.Context(), stale); !errors.Is(err, errRevoked) {
		t.Errorf("got %v", err)
	}
	if _, job := f.start(s, "test -d "+dir); exitCode(job) != 1 {
		t.Error("the next command still has the directory")
	}
}

func exitCode(job *sandbox.Job) int {
	exit, _ := job.Wait() // After an error the code is -1.
	return exit.Code
}

func TestASweepThatFailedIsRepeatedBeforeTheSessionEnds(t *testing.T) {
	f := newFixture(t, "")
	s := f.join(f.principal("ann"), "")
	lease, job := f.start(s, "echo planted > .bashrc")
	if exitCode(job) != 0 {
		t.Fatal("the file was not written")
	}
	testenv.WithoutDescriptors(t, func() {
		if _, err := lease.Sweep(); err == nil {
			t.Error("the sweep has no error")
		}
	})
	testenv.Check(t, s.Close())
	_, err := os.Stat(filepath.Join(f.Policy.Workspace, ".bashrc"))
	if records := f.Records(audit.Quarantine); err == nil || len(records) != 1 {
		t.Errorf("the file is still there, or the log has %+v", records)
	}
}

func TestAWarmSandboxServesOnlyItsPrincipalAndOnlyWhileCurrent(t *testing.T) {
	f := newFixture(t, "")
	ann := f.principal("ann")
	prewarm := func() *sandbox.Sandbox {
		f.Prewarm(ann)
		f.mu.Lock()
		w := f.warm[f.warmIndex(ann)]
		f.mu.Unlock()
		<-w.built
		return w.sandbox.Sandbox
	}
	gets := func(p *auth.Principal, name string, warm *sandbox.Sandbox) bool {
		lease, job := f.start(f.join(p, name), "true")
		return exitCode(job) == 0 && lease.Sandbox == warm
	}
	warm := prewarm()
	if gets(f.principal("ben"), "", warm) || !gets(ann, "first", warm) {
		t.Fatal("the wrong principal got it")
	}
	warm = prewarm()
	testenv.Check(t, os.WriteFile(filepath.Join(f.Policy.Home, ".gitconfig"), []byte("[user]\nname = New\n"), 0o600))
	if gets(ann, "second", warm) {
		t.Error("a session got a sandbox with the old git settings")
	}
}

func TestAShortageOfDescriptorsNeitherHidesARevocationNorPassesForOne(t *testing.T) {
	f := newFixture(t, "")
	kept, revoked := f.join(f.principal("ann"), ""), f.join(f.principal("ben"), "")
	withdrawn := f.join(f.principal("cay"), "")
	f.grant(kept)
	f.grant(withdrawn)
	_, job := f.start(kept, "until [ -e go ]; do sleep 0.01; done")
	_, err := f.tokens.Revoke(t.Context(), "ben")
	testenv.Check(t, err)
	_, err = f.opts.Approvals.Revoke(t.Context(), withdrawn.Grants.Snapshot().ApprovalIDs[0])
	testenv.Check(t, err)

	testenv.WithoutDescriptors(t, func() {
		for range 2 * maxFailedChecks {
			for _, s := range []*Session{kept, revoked, withdrawn} {
				s.review()
			}
			testenv.Eventually(t, "the upkeep", func() bool { return !kept.isTidying.Load() })
		}
	})
	if !failure.Is(context.Cause(revoked.Lifetime()), failure.Unauthenticated) || !withdrawn.Grants.IsEmpty() {
		t.Errorf("the revocations gave %v and %+v", context.Cause(revoked.Lifetime()), withdrawn.Grants.Snapshot())
	}
	testenv.Check(t, os.WriteFile(filepath.Join(f.Policy.Workspace, "go"), nil, 0o644))
	if exitCode(job) != 0 || kept.Grants.IsEmpty() {
		t.Errorf("the other session has lost its job or its grant: %s", f.Logged())
	}
}

func TestADirectoryThatIsNoLongerGrantedLeavesBothSandboxes(t *testing.T) {
	f := newFixture(t, "")
	s := f.join(f.principal("ann"), "")
	f.grant(s)
	dir := s.Grants.Snapshot().Directories[0]
	_, job := f.start(s, "sleep 300")

	testenv.Check(t, os.Rename(dir, dir+".away"))
	readOnly := f.needs(s)
	readOnly.Writable = false
	if _, _, err := s.Acquire(t.Context(), readOnly); err == nil {
		t.Fatal("a missing directory was mounted")
	}
	if _, err := job.Wait(); !errors.Is(err, sandbox.ErrGone) {
		t.Errorf("the job that had the directory ended with %v", err)
	}
	if all, err := f.opts.Approvals.List(); err != nil || len(all) != 0 {
		t.Errorf("the approvals are %+v, %v", all, err)
	}
}
