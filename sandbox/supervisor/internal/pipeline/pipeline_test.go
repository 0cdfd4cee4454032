package pipeline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func TestMain(m *testing.M) {
	sandbox.Init()
	os.Exit(m.Run())
}

// flagged needs approval. All that it does is to count its runs in the workspace.
const flagged = "echo run >> runs; if test -e absent; then git reset --hard; fi"

var operator = Call{Credential: auth.Operator()}

type fixture struct {
	*testenv.Env
	pipeline *Pipeline
	stores   *Stores
}

func newFixture(t *testing.T, config string) fixture {
	env := testenv.New(t, config)
	stores := OpenStores(env.Policy.Config, nil, env.Logger, env.Now)
	p := New(env.Policy, stores)
	t.Cleanup(func() {
		testenv.Check(t, p.Close())
		testenv.Check(t, stores.Recorder.Close())
	})
	return fixture{env, p, stores}
}

func script(text string) Command { return Command{Command: authz.Command{Script: text}} }

func (f fixture) run(call Call, c Command) result.Result {
	return f.pipeline.Run(f.T.Context(), call, c)
}

func (f fixture) runs() int {
	data, _ := os.ReadFile(filepath.Join(f.Policy.Workspace, "runs")) // There is no file before the first run.
	return strings.Count(string(data), "\n")
}

func (f fixture) approve(res result.Result) {
	f.T.Helper()
	_, err := f.stores.Approvals.Answer(f.T.Context(), res.ApprovalID, true, "a test")
	testenv.Check(f.T, err)
}

func (f fixture) holder(t auth.Token) Call {
	f.T.Helper()
	t.Permissions = []auth.Permission{auth.Vet, auth.Write}
	secret, err := f.stores.Tokens.Create(f.T.Context(), t)
	testenv.Check(f.T, err)
	return Call{Credential: auth.Bearer(secret)}
}

// wantKind checks the kind of a result's error. An empty kind means a success.
func wantKind(t testing.TB, res result.Result, want failure.Kind) {
	t.Helper()
	if want == "" && res.Status != result.Success || want != "" && (res.Error == nil || res.Error.Kind != want) {
		t.Fatalf("want the kind %q, got %+v (%v)", want, res, res.Error)
	}
}

func TestCheckAgreesWithRun(t *testing.T) {
	f := newFixture(t, "limits: {max_timeout: 1h}")
	outside, masked, anothers := t.TempDir(), filepath.Join(t.TempDir(), ".ssh"), t.TempDir()
	testenv.Check(t, os.Mkdir(masked, 0o700))
	call := f.holder(auth.Token{})
	f.holder(auth.Token{Workspace: anothers})
	statuses := map[policy.Action]result.Status{
		policy.Allow: result.Success, policy.Ask: result.ApprovalRequired, policy.Deny: result.Denied,
	}
	seen := map[policy.Action]bool{}
	for _, text := range []string{"true", flagged, ""} {
		for _, dir := range []string{"", outside, masked, anothers, "/nowhere"} {
			for _, timeout := range []time.Duration{0, 2 * time.Hour} {
				c := Command{Command: authz.Command{Script: text, Dir: dir, Timeout: timeout}}
				e, err := f.pipeline.Check(t.Context(), call, c)
				testenv.Check(t, err)
				res := f.run(call, c)
				seen[e.Action] = true
				if res.Status != statuses[e.Action] || res.Error != nil &&
					(res.Error.Code != e.Code || !strings.HasSuffix(res.Error.Error(), e.Reason)) {
					t.Errorf("%+v: Check says %s (%d, %s), and Run %s (%v)", c.Command,
						e.Action, e.Code, e.Reason, res.Status, res.Error)
				}
			}
		}
	}
	if len(seen) != len(statuses) {
		t.Errorf("only %v were met", seen)
	}
}

func TestAnApprovalSurvivesACommandThatCannotStart(t *testing.T) {
	f := newFixture(t, "limits: {max_jobs: 1}")
	f.approve(f.run(operator, script(flagged)))

	other := &auth.Principal{ID: "other", IsOperator: true, Policy: f.Policy}
	release, err := f.pipeline.ledger.TakeOne(other, share.Jobs)
	testenv.Check(t, err)
	wantKind(t, f.run(operator, script(flagged)), failure.Capacity)
	release()

	testenv.Check(t, os.MkdirAll(f.State("homes"), 0o700))
	repair := f.Break("homes")
	wantKind(t, f.run(operator, script(flagged)), failure.Sandbox)
	repair()

	limited := script(flagged)
	limited.Timeout = time.Second
	release = f.HoldLock(audit.FileName)
	wantKind(t, f.run(operator, limited), failure.Audit)
	release()

	wantKind(t, f.run(operator, script(flagged)), "")
	wantKind(t, f.run(operator, script(flagged)), failure.ApprovalRequired)
	if f.runs() != 1 {
		t.Errorf("it ran %d times", f.runs())
	}
}

func TestConcurrentCallsShareAGrantButNotACommandsApproval(t *testing.T) {
	f := newFixture(t, "")
	elsewhere := script("true")
	elsewhere.Dir = t.TempDir()
	const calls = 8
	for _, row := range []struct {
		command Command
		want    int
	}{{script(flagged), 1}, {elsewhere, calls}} {
		f.approve(f.run(operator, row.command))
		statuses := make([]string, calls)
		var all sync.WaitGroup
		for i := range calls {
			all.Go(func() { statuses[i] = string(f.run(operator, row.command).Status) })
		}
		all.Wait()
		text := strings.Join(statuses, " ")
		if strings.Count(text, "success") != row.want || strings.Count(text, "approval_required") != calls-row.want {
			t.Errorf("%s: got %s", row.command.Script, text)
		}
	}
}

func TestTheApproverIsAskedWithinTheCall(t *testing.T) {
	for _, row := range []struct {
		choices []Choice
		want    failure.Kind
		// left is the state of the approval afterwards, if it is still there.
		left string
	}{
		{[]Choice{Approve}, "", ""},
		{[]Choice{ShowPreview, Approve}, "", ""},
		{[]Choice{Deny}, failure.Denied, approval.Denied},
		{[]Choice{Withdraw}, failure.ApprovalRequired, ""},
		{[]Choice{LeavePending}, failure.ApprovalRequired, approval.Pending},
		{[]Choice{ShowPreview, ShowPreview}, failure.ApprovalRequired, approval.Pending},
	} {
		f := newFixture(t, "")
		call, asked := operator, 0
		call.Approver = func(_ context.Context, a approval.Approval, previewErr error) (Choice, string) {
			if asked == 1 && (previewErr != nil || a.Preview != "adds 1 file (runs)") {
				t.Errorf("the preview is %q, %v", a.Preview, previewErr)
			}
			asked++
			return row.choices[asked-1], "a test"
		}
		res := f.run(call, script(flagged))
		wantKind(t, res, row.want)
		all, err := f.stores.Approvals.List()
		testenv.Check(t, err)
		if left := append(all, approval.Approval{})[0].State; left != row.left || (f.runs() == 1) != (row.want == "") {
			t.Errorf("%v: the approval is %q, and the command ran %d times", row.choices, left, f.runs())
		}
		records := f.Records(audit.Finish)
		if last := records[len(records)-1]; last.ID != res.ID || (last.ApprovedBy == "a test") != (row.want == "") {
			t.Errorf("%v: the log ends with %+v", row.choices, last)
		}
	}
}

func TestATokenRevokedWhileThePersonThinksRunsNothing(t *testing.T) {
	f := newFixture(t, "")
	call := f.holder(auth.Token{Name: "ann"})
	call.Approver = func(ctx context.Context, _ approval.Approval, _ error) (Choice, string) {
		_, err := f.stores.Tokens.Revoke(ctx, "ann")
		testenv.Check(t, err)
		return Approve, "a test"
	}
	wantKind(t, f.run(call, script(flagged)), failure.Unauthenticated)
}

func TestAPreviewRunsAsItsCallerOrNotAtAll(t *testing.T) {
	f := newFixture(t, "")
	revoked := f.run(f.holder(auth.Token{Name: "ann"}), script(flagged)).ApprovalID
	expired := f.run(f.holder(auth.Token{TTL: time.Minute}), script(flagged)).ApprovalID
	for _, id := range []string{revoked, expired} {
		if a, err := f.pipeline.Preview(t.Context(), id); err != nil || a.Preview == "" {
			t.Fatalf("the control gave %+v, %v", a, err)
		}
	}
	testenv.Check(t, f.stores.RevokeToken(t.Context(), "ann"))
	f.Advance(2 * time.Minute)
	for id, want := range map[string]failure.Kind{revoked: failure.NotFound, expired: failure.Unauthenticated} {
		if _, err := f.pipeline.Preview(t.Context(), id); !failure.Is(err, want) {
			t.Errorf("got %v, want the kind %s", err, want)
		}
	}
	if started := f.Records(audit.Start); len(started) != 2 {
		t.Errorf("%d previews have started", len(started))
	}
}

func TestAPreviewOfAnArgumentVectorUsesNoShell(t *testing.T) {
	f := newFixture(t, "")
	// Bash would run its builtin of this name, and there is no such program.
	argv := []string{"eval", flagged}
	res := f.run(operator, Command{Command: authz.Command{Argv: argv, Dir: t.TempDir()}})
	if a, err := f.pipeline.Preview(t.Context(), res.ApprovalID); !failure.Is(err, failure.NoProgram) {
		t.Errorf("got %+v, %v", a, err)
	}
}

func TestAStoppedProcessWithTheLogsLockHoldsUpNoCallForEver(t *testing.T) {
	f := newFixture(t, "")
	wantKind(t, f.run(operator, script("true")), "")
	release := f.HoldLock(audit.FileName)
	limited := script("echo run >> runs")
	limited.Timeout = time.Second
	wantKind(t, f.run(operator, limited), failure.Audit)

	// This call waits for the lock as long as it may. It can succeed only if the calls
	// after it give up sooner, since the lock is released when they have.
	patient := make(chan result.Result)
	go func() { patient <- f.run(operator, script("test ! -e runs")) }()
	signals := make(chan os.Signal, 1)
	signals <- os.Interrupt
	interrupted := script("echo run >> runs")
	interrupted.Signals = signals
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	var cancelled result.Result
	var both sync.WaitGroup
	both.Go(func() { cancelled = f.pipeline.Run(ctx, operator, script("echo run >> runs")) })
	signalled := f.run(operator, interrupted)
	both.Wait()
	release()
	wantKind(t, <-patient, "")
	wantKind(t, cancelled, failure.Cancelled)
	wantKind(t, signalled, failure.Cancelled)
}

func TestTheCallersDeadlineIsATimeoutWhateverItsCause(t *testing.T) {
	f := newFixture(t, "")
	wantKind(t, f.run(operator, script("true")), "")
	for _, limit := range []time.Duration{0, 200 * time.Millisecond} {
		ctx, cancel := context.WithTimeoutCause(t.Context(), limit, errors.New("the caller's own words"))
		res := f.pipeline.Run(ctx, operator, script("sleep 300"))
		cancel()
		if res.Status != result.Timeout || !res.TimedOut || res.LimitHit != "timeout" {
			t.Errorf("after %v: %+v (%v)", limit, res, res.Error)
		}
	}
}

func TestATokensHolderCannotApproveInAdvance(t *testing.T) {
	f := newFixture(t, "")
	approved, call := script(flagged), f.holder(auth.Token{})
	approved.Approved = true
	wantKind(t, f.run(call, approved), failure.ApprovalRequired)
	call.MayPreapprove = true
	wantKind(t, f.run(call, approved), "")
	wantKind(t, f.run(operator, approved), "")
}

func TestTheLastRecordOfACommandIsWrittenOnceTheLogIsFree(t *testing.T) {
	f := newFixture(t, "")
	ctx, cancel := context.WithCancel(t.Context())
	results := make(chan result.Result)
	go func() { results <- f.pipeline.Run(ctx, operator, script("echo run >> runs; sleep 300")) }()
	testenv.Eventually(t, "the command", func() bool { return f.runs() == 1 })
	release := f.HoldLock(audit.FileName)
	cancel()
	res := <-results
	release()
	testenv.Eventually(t, "the record", func() bool { return len(f.Records(audit.Finish)) > 0 })
	if records := f.Records(audit.Finish); records[0].ID != res.ID {
		t.Errorf("the log has %+v", records)
	}
}

func TestAFailureBeforeTheDecisionIsNotLoggedAsAllowed(t *testing.T) {
	f := newFixture(t, "stage: {enabled: true}")
	wantKind(t, f.pipeline.FeedJob(t.Context(), operator, "unknown", jobs.Input{Text: "text"}), failure.NotFound)
	_, res := f.pipeline.ApplyChanges(t.Context(), operator, "", nil)
	wantKind(t, res, failure.NotFound)
	if fed, applied := f.Records(audit.Job)[0], f.Records(audit.Finish)[0]; fed.Decision != "" || applied.Decision != "" {
		t.Errorf("the log has %+v and %+v", fed, applied)
	}
}

func TestEveryWayOutReleasesWhatTheRequestTook(t *testing.T) {
	f := newFixture(t, "limits: {max_jobs: 1, max_background_jobs: 1}")
	background, slow := script("sleep 300"), script("sleep 300")
	missing := Command{Command: authz.Command{Argv: []string{"nothing"}}}
	background.Background, missing.Background, slow.Timeout = true, true, 10*time.Millisecond
	for i, row := range []struct {
		command Command
		goesOn  bool
	}{
		{background, true}, {missing, false}, {slow, false},
		{script("sleep 300 &"), true}, {background, true}, {script("true"), false},
	} {
		res := f.run(operator, row.command)
		if res.Error != nil && res.Error.Kind != failure.NoProgram || (res.JobID != "") != row.goesOn {
			t.Fatalf("%d: %+v (%v)", i, res, res.Error)
		}
		if row.goesOn {
			_, err := f.pipeline.KillJob(t.Context(), operator, res.JobID)
			testenv.Check(t, err)
		}
		if _, running := f.pipeline.Load(); running != 0 {
			t.Fatalf("%d: %d commands count as running", i, running)
		}
	}
}

func TestAScriptOfAnyLengthRunsWhole(t *testing.T) {
	f := newFixture(t, "")
	const size = 300 << 10
	res := f.run(operator, script("x="+strings.Repeat("a", size)+"; echo ${#x} $#"))
	if res.Stdout.Text != fmt.Sprintln(size, 0) {
		t.Errorf("got %q, %v", res.Stdout.Text, res.Error)
	}
}
