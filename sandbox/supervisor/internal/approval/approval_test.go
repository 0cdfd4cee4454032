package approval

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

type fixture struct {
	*testenv.Env
	store  *Store
	grants *GrantSet
}

func newFixture(t *testing.T) fixture {
	f := fixture{Env: testenv.New(t, "")}
	f.store = NewStore(f.Policy.StateDir, f.Recorder, f.Logger, f.Now)
	f.grants = f.session("ann", "")
	return f
}

func (f fixture) session(principal, name string) *GrantSet {
	return f.store.NewGrantSet(&auth.Principal{ID: principal, Name: principal, Policy: f.Policy}, name)
}

func command(text string) Approval {
	return Approval{Command: text, Reason: "it has " + text,
		Needs: []policy.Need{{About: policy.AboutCommand, Name: text}}}
}

func directory(path string) Approval {
	return Approval{Needs: []policy.Need{{About: policy.AboutDirectory, Name: path}}}
}

func (f fixture) request(a Approval) Approval {
	f.T.Helper()
	filed, err := f.grants.Request(f.T.Context(), Record{Approval: a})
	testenv.Check(f.T, err)
	return filed
}

func (f fixture) approve(a Approval) (id string) {
	f.T.Helper()
	answered, err := f.store.Answer(f.T.Context(), f.request(a).ID, true, "a test")
	testenv.Check(f.T, err)
	return answered.ID
}

func (f fixture) spends(g *GrantSet, a Approval) bool {
	f.T.Helper()
	spent, err := g.Spend(f.T.Context(), Record{Approval: a})
	if err != nil {
		f.T.Error(err)
	}
	return spent != nil
}

func (f fixture) list() []Approval {
	f.T.Helper()
	all, err := f.store.List()
	testenv.Check(f.T, err)
	return all
}

func TestAnApprovalIsSpentOnceAndOnlyByItsOwnRequest(t *testing.T) {
	f := newFixture(t)
	request := command("make clean")
	f.request(request)
	if f.spends(f.grants, request) {
		t.Fatal("a pending request was spent")
	}
	f.approve(request)
	if f.request(request).State != Approved {
		t.Fatal("asking again has lost the answer")
	}
	withInput, elsewhere := request, request
	withInput.Input, elsewhere.Directory = "more", "/srv"
	if f.spends(f.grants, withInput) || f.spends(f.grants, elsewhere) || f.spends(f.grants, command("make")) ||
		f.spends(f.session("ben", ""), request) || f.spends(f.session("ann", "other"), request) {
		t.Fatal("another request has spent it")
	}

	var spent atomic.Int32
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if f.spends(f.session("ann", ""), request) {
				spent.Add(1)
			}
		})
	}
	all.Wait()
	if spent.Load() != 1 || len(f.list()) != 0 {
		t.Errorf("it was spent %d times, and %v is left", spent.Load(), f.list())
	}
}

func TestRequestsAndAnswersExpire(t *testing.T) {
	f := newFixture(t)
	pending := f.request(command("a"))
	f.approve(command("b"))
	f.Advance(lifetime + time.Second)
	if _, err := f.store.Answer(t.Context(), pending.ID, true, "a test"); !failure.Is(err, failure.NotFound) {
		t.Errorf("answering late gave %v", err)
	}
	if f.spends(f.grants, command("b")) || len(f.list()) != 0 {
		t.Error("an old answer still counts")
	}
}

func TestADenialStaysAndCannotBeOverturned(t *testing.T) {
	f := newFixture(t)
	id := f.request(command("a")).ID
	_, err := f.store.Answer(t.Context(), id, false, "a test")
	testenv.Check(t, err)
	if _, err := f.store.Answer(t.Context(), id, true, "a test"); !failure.Is(err, failure.Conflict) {
		t.Errorf("a second answer gave %v", err)
	}
	if f.request(command("a")).State != Denied || f.spends(f.grants, command("a")) {
		t.Error("the denial is gone")
	}
}

func TestAGrantLastsUntilItIsRevoked(t *testing.T) {
	f := newFixture(t)
	id := f.approve(directory("/srv"))
	testenv.Check(t, f.grants.Collect(t.Context()))
	// Each look is also a heartbeat, which keeps the approval listed.
	for range 10 {
		f.Advance(heartbeat + time.Second)
		if dropped, err := f.grants.DropRevoked(); dropped || err != nil {
			t.Fatalf("got %t, %v", dropped, err)
		}
	}
	before := f.grants.Snapshot()
	if !slices.Equal(before.Directories, []string{"/srv"}) || f.list()[0].State != Active {
		t.Fatalf("got %+v and %+v", before, f.list())
	}

	_, err := f.store.Revoke(t.Context(), id)
	testenv.Check(t, err)
	f.HoldLock("approvals")
	dropped, err := f.grants.DropRevoked()
	if after := f.grants.Snapshot(); !dropped || err != nil || after.Directories != nil || after.Epoch == before.Epoch {
		t.Errorf("got %t, %v and %+v", dropped, err, after)
	}
}

func TestTheGrantOfAKilledCordonIsNotListed(t *testing.T) {
	f := newFixture(t)
	f.approve(directory("/srv"))
	testenv.Check(t, f.grants.Collect(t.Context()))
	f.Advance(3 * heartbeat)
	if all := f.list(); len(all) != 0 {
		t.Errorf("got %+v", all)
	}
}

func TestAnUnreadableStoreIsAnError(t *testing.T) {
	f := newFixture(t)
	f.approve(directory("/srv"))
	repair := f.Break("approvals")
	if f.grants.Collect(t.Context()) == nil {
		t.Error("Collect has no error")
	}
	repair()
	testenv.Check(t, f.grants.Collect(t.Context()))
	f.Break("approvals")
	if dropped, err := f.grants.DropRevoked(); dropped || err == nil {
		t.Errorf("DropRevoked gave %t, %v", dropped, err)
	}
}

func TestABadFileStopsNoOtherApproval(t *testing.T) {
	f := newFixture(t)
	f.request(command("a"))
	testenv.Check(t, os.WriteFile(f.State("approvals", "stray.json"), []byte(`{"version":2}`), 0o600))
	_, err := f.store.Revoke(t.Context(), f.approve(command("b")))
	testenv.Check(t, err)
	if all := f.list(); len(all) != 1 || !strings.Contains(f.Logged(), "stray.json") {
		t.Errorf("got %+v, and the log has %q", all, f.Logged())
	}
}

func TestAutomaticRequestsHaveTheirOwnQuota(t *testing.T) {
	f := newFixture(t)
	fileHost := func(i int) error {
		host := HostRequest(f.Policy, fmt.Sprintf("host%d.test", i))
		_, err := f.grants.Request(t.Context(), Record{Approval: host, Automatic: true})
		return err
	}
	for i := range maxPending {
		testenv.Check(t, fileHost(i))
	}
	if err := fileHost(maxPending); !failure.Is(err, failure.Capacity) {
		t.Errorf("one more gave %v", err)
	}
	if a := f.request(command("a")); a.State != Pending {
		t.Errorf("a real request is %+v", a)
	}
}

func TestAHostThatAnEarlierCordonAskedForIsCollected(t *testing.T) {
	f := newFixture(t)
	f.approve(HostRequest(f.Policy, "db.test:5432"))
	for _, row := range []struct {
		grants *GrantSet
		want   bool
	}{{f.session("ben", ""), false}, {f.session("ann", ""), true}} {
		found, err := row.grants.CollectHost(t.Context(), "db.test")
		allowed, _ := row.grants.NetworkRules().Name("db.test", 5432)
		if err != nil || found != row.want || allowed != row.want {
			t.Errorf("%s: found %t, allowed %t, %v", row.grants.principal.Name, found, allowed, err)
		}
	}
}

func TestRevokingAPrincipalLeavesTheOthers(t *testing.T) {
	f := newFixture(t)
	f.approve(command("a"))
	_, err := f.session("ben", "").Request(t.Context(), Record{Approval: command("a")})
	testenv.Check(t, err)
	testenv.Check(t, f.store.RevokeAllOf(t.Context(), "ann"))
	if all := f.list(); len(all) != 1 || all[0].User != "ben" {
		t.Errorf("got %+v", all)
	}
}

func TestPasswordsAreShownToThePersonAndNotStoredInClear(t *testing.T) {
	const password = "hunter2hunter2"
	typed := command("psql")
	typed.Input = password + "\n"
	for _, request := range []Approval{command("mysql --password=" + password), typed} {
		f := newFixture(t)
		filed, err := f.grants.Request(t.Context(), Record{Approval: request, Argv: strings.Fields(request.Command)})
		testenv.Check(t, err)
		_, err = f.store.SetPreview(t.Context(), filed.ID, "changes no file")
		testenv.Check(t, err)

		files, err := filepath.Glob(f.State("approvals", "*"))
		testenv.Check(t, err)
		stored, err := os.ReadFile(files[0])
		if err != nil || len(files) != 1 || strings.Contains(string(stored), password) {
			t.Errorf("%v holds %s, %v", files, stored, err)
		}
		found, err := f.store.Find(filed.ID)
		shown := Approval{Command: found.Command, Input: found.Input, Reason: found.Reason, Needs: found.Needs}
		if err != nil || !reflect.DeepEqual(shown, request) || strings.Join(found.Argv, " ") != request.Command {
			t.Errorf("the person sees %+v, %v", found, err)
		}

		// Without the key nobody can see what they would approve, so it is asked afresh.
		testenv.Check(t, os.RemoveAll(f.State("keys")))
		if _, err := f.store.Answer(t.Context(), filed.ID, true, "a test"); err == nil || f.request(request).ID == filed.ID {
			t.Errorf("without its key it was answered or kept: %v", err)
		}
	}
}

func TestAnAnswerDoesNotExposeASecretThatOnlyTheServerKnows(t *testing.T) {
	f := newFixture(t)
	const secret = "correct-horse-battery-staple"
	serversRecorder := recorder.New(f.Policy.Config, []string{secret}, f.Logger)
	defer serversRecorder.Close()
	server := NewStore(f.Policy.StateDir, serversRecorder, f.Logger, f.Now)
	f.grants = server.NewGrantSet(f.grants.principal, "")
	id := f.approve(command("echo " + secret))

	files, err := filepath.Glob(f.State("approvals", "*"))
	testenv.Check(t, err)
	for _, file := range append(files, f.State(audit.FileName)) {
		if stored, err := os.ReadFile(file); err != nil || strings.Contains(string(stored), secret) {
			t.Errorf("%s holds %s, %v", file, stored, err)
		}
	}
	if found, err := f.store.Find(id); err != nil || found.State != Approved || found.Command != "echo "+secret {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestTheAnswerForAnArgumentVectorIsNotOneForTheSameScript(t *testing.T) {
	f := newFixture(t)
	vector, script := Record{Approval: command("a b"), Argv: []string{"a", "b"}},
		Record{Approval: command("a b"), IsScript: true}
	for _, row := range []struct {
		name           string
		filed, another Record
		want           bool
	}{
		{"the same form", vector, vector, true},
		{"a vector's", vector, script, false},
		{"a script's", script, vector, false},
		{"the first release's", Record{Approval: command("a b")}, vector, true},
	} {
		grants := f.session(row.name, "")
		a, err := grants.Request(t.Context(), row.filed)
		testenv.Check(t, err)
		_, err = f.store.Answer(t.Context(), a.ID, true, "a test")
		testenv.Check(t, err)
		if spent, err := grants.Spend(t.Context(), row.another); err != nil || (spent != nil) != row.want {
			t.Errorf("%s: spent %+v, %v", row.name, spent, err)
		}
	}
}

func TestAHeldLockKeepsNoApprovalAliveAndStopsNoOtherCall(t *testing.T) {
	f := newFixture(t)
	active := f.approve(directory("/srv"))
	testenv.Check(t, f.grants.Collect(t.Context()))
	pending := f.request(directory("/opt")).ID
	f.HoldLock("approvals")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, id := range []string{active, pending} {
		if _, err := f.store.Revoke(ctx, id); err == nil {
			t.Error("there is no warning that the lock is held")
		}
	}
	dropped, err := f.grants.DropRevoked()
	if err := errors.Join(err, f.grants.Collect(t.Context())); err != nil || !dropped || !f.grants.IsEmpty() {
		t.Errorf("got %t, %v and %+v", dropped, err, f.grants.Snapshot())
	}
}
