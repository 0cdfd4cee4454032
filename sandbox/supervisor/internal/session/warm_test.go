package session

import (
	"slices"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

// narrowed returns the principal of an ephemeral session.
func (f fixture) narrowed(p *auth.Principal, opts policy.Ephemeral) *auth.Principal {
	f.T.Helper()
	own := *p
	var err error
	own.Policy, err = p.Policy.ForEphemeral(opts)
	testenv.Check(f.T, err)
	return &own
}

func (f fixture) startEphemeral(p *auth.Principal, name string) *sessionSandbox {
	f.T.Helper()
	s := f.join(p, name)
	testenv.Check(f.T, s.BuildEphemeral(f.T.Context()))
	return s.sandboxes()[0]
}

// warmSandboxes waits until those that are listed have been built.
func (f fixture) warmSandboxes() (all []*sessionSandbox) {
	f.mu.Lock()
	listed := slices.Clone(f.warm)
	f.mu.Unlock()
	for _, w := range listed {
		<-w.built
		all = append(all, w.sandbox)
	}
	return all
}

// warmOwners names the principal of each warm sandbox, from the oldest.
func (f fixture) warmOwners() (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.warm {
		names = append(names, w.principal.Name)
	}
	return names
}

func TestAWarmSandboxServesOnlyAnEphemeralSessionWithItsPolicy(t *testing.T) {
	f := newFixture(t, "network: {allow: [example.com]}\nserver: {spare_sandboxes: 1}")
	ann := f.principal("ann")
	f.startEphemeral(f.narrowed(ann, policy.Ephemeral{}), "first")
	warm := f.warmSandboxes()[0]

	for name, other := range map[string]*auth.Principal{
		"another token":  f.narrowed(f.principal("ben"), policy.Ephemeral{}),
		"no network":     f.narrowed(ann, policy.Ephemeral{LimitHosts: true}),
		"the same hosts": f.narrowed(ann, policy.Ephemeral{LimitHosts: true, Hosts: []string{"example.com"}}),
		"a denied host":  f.narrowed(ann, policy.Ephemeral{Deny: []string{"example.com"}}),
		"not ephemeral":  ann,
	} {
		if f.takeWarm(t.Context(), other) != nil {
			t.Fatalf("%s: it got the sandbox", name)
		}
	}
	if f.startEphemeral(f.narrowed(ann, policy.Ephemeral{}), "second") != warm {
		t.Error("a session with the same policy built its own sandbox")
	}
	if next := f.warmSandboxes(); len(next) != 1 || next[0] == warm {
		t.Errorf("the warm sandboxes are now %v", next)
	}
}

func TestWarmSandboxesOfEphemeralSessionsTakeOnlyTheRoomThatIsLeft(t *testing.T) {
	f := newFixture(t, "server: {spare_sandboxes: 2}")
	want := func(names ...string) {
		t.Helper()
		if got := f.warmOwners(); !slices.Equal(got, names) {
			t.Fatalf("the warm sandboxes are for %v, want %v", got, names)
		}
	}
	ephemeral := func(name string) *auth.Principal { return f.narrowed(f.principal(name), policy.Ephemeral{}) }
	ann, ben, cay := ephemeral("ann"), ephemeral("ben"), ephemeral("cay")
	f.refill(ann, true)
	f.refill(ann, true)
	want("ann", "ann")
	f.Prewarm(ben)
	want("ann", "ben")
	f.Prewarm(cay)
	want("ann", "ben")
	f.Advance(warmKeep)
	f.Prewarm(cay)
	want("ben", "cay")
}

// A reload can turn warm sandboxes off between mayWarm and makeRoom.
func TestThereIsNoRoomWhenWarmSandboxesAreOff(t *testing.T) {
	f := newFixture(t, "server: {spare_sandboxes: 0}")
	ann := f.principal("ann")
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.makeRoom(ann) {
		t.Error("there is room")
	}
}
