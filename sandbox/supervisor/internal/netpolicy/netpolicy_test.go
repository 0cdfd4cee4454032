package netpolicy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func newNetwork(t *testing.T) (*testenv.Env, *approval.Store, *Network) {
	env := testenv.New(t, "")
	store := approval.NewStore(env.Policy.StateDir, env.Recorder, env.Logger, env.Now)
	p := &auth.Principal{ID: "ann", Name: "ann", Policy: env.Policy}
	return env, store, New(t.Context(), Options{
		Principal: p, Grants: store.NewGrantSet(p, ""), Recorder: env.Recorder, Logger: env.Logger, Now: env.Now,
	})
}

func refusedLookup(host string, at time.Time) egress.Event {
	return egress.Event{Kind: egress.Lookup, Host: host, Reason: egress.NotAllowed, Start: at}
}

func TestAnEventBelongsToAJobOnlyIfNoOtherWasRunning(t *testing.T) {
	env, _, n := newNetwork(t)
	tick := func() time.Time {
		env.Advance(time.Second)
		defer env.Advance(time.Second)
		return env.Now()
	}
	first, stopFirst := n.Follow("first")
	alone := tick()
	n.Report(refusedLookup("alone.test", alone))
	second, stopSecond := n.Follow("second")
	defer stopSecond()
	n.Report(refusedLookup("both.test", tick()))
	stopFirst()
	n.Report(refusedLookup("late.test", alone))

	var attributed []string
	for _, record := range env.Records(audit.Connection) {
		attributed = append(attributed, record.Network.Host+"="+record.JobID)
	}
	if got := strings.Join(attributed, " "); got != "alone.test=first both.test= late.test=first" {
		t.Errorf("the log has %s", got)
	}
	a, b := first.List(), second.List()
	if len(a) != 2 || !a[0].Certain || a[1].Certain || len(b) != 1 || b[0].Certain {
		t.Errorf("the jobs have %+v and %+v", a, b)
	}
}

func TestAJobKeepsItsLatestDistinctRefusalsAtALimitedRate(t *testing.T) {
	env, _, n := newNetwork(t)
	refusals, stop := n.Follow("job")
	defer stop()
	for i := range 4 * refusalBurst {
		n.Report(refusedLookup(fmt.Sprintf("host%d.test", i/2), env.Now()))
	}
	if list := refusals.List(); len(list) != refusalBurst || list[1].Host != "host1.test" {
		t.Errorf("got %+v", list)
	}
	for i := range maxRefusals + 1 {
		env.Advance(refusalInterval)
		n.Report(refusedLookup(fmt.Sprintf("later%d.test", i), env.Now()))
	}
	if list := refusals.List(); len(list) != maxRefusals || list[0].Host != "later1.test" {
		t.Errorf("later, got %+v", list)
	}
}

func TestARepeatedRefusalIsNewsOnlyNowAndThen(t *testing.T) {
	env, _, n := newNetwork(t)
	refusals, stop := n.Follow("job")
	defer stop()
	for i, want := range []bool{true, false, true, false} {
		before := refusals.List()
		n.Report(refusedLookup("again.test", env.Now()))
		isAnnounced := len(refusals.Changed()) > 0
		if isAnnounced {
			<-refusals.Changed()
		}
		if after := refusals.List(); isAnnounced != want || slices.Equal(before, after) == want || len(after) != 1 {
			t.Errorf("try %d: announced is %t, with %+v", i, isAnnounced, after)
		}
		env.Advance(renewalInterval * 2 / 3)
	}
}

func TestOnlyRequestHostsFilesAndOnlyALookupOrItSpends(t *testing.T) {
	env, store, n := newNetwork(t)
	evaluator := authz.New(nil)
	hints := hint.Network([]hint.Refusal{{Event: refusedLookup("new.test", env.Now()), Certain: true}}, "", "", true)
	states := func() (all []string) {
		approvals, err := store.List()
		testenv.Check(t, err)
		for _, a := range approvals {
			all = append(all, a.State)
		}
		return all
	}

	if _, id := n.Annotate(t.Context(), evaluator, hints); id != "" || states() != nil {
		t.Fatalf("Annotate has filed %v", states())
	}
	n.RequestHosts(t.Context(), evaluator, hints)
	annotated, id := n.Annotate(t.Context(), evaluator, hints)
	if id == "" || !strings.Contains(annotated[0].Text, id) {
		t.Fatalf("got %+v and the id %q", annotated, id)
	}
	if allowed, _ := n.Name("new.test", 443); allowed {
		t.Fatal("a pending host is allowed")
	}

	_, err := store.Answer(t.Context(), id, true, "a test")
	testenv.Check(t, err)
	annotated, _ = n.Annotate(t.Context(), evaluator, hints)
	if annotated[0].Kind != hint.HostApproved || states()[0] != approval.Approved {
		t.Fatalf("got %+v, and the approval is %v", annotated, states())
	}
	env.Advance(time.Second)
	if allowed, _ := n.Name("new.test", 443); !allowed || states()[0] != approval.Active {
		t.Errorf("allowed is %t, and the approval is %v", allowed, states())
	}
}
