package policy

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestEphemeralHasNoSharedWritableFiles(t *testing.T) {
	s := newSite(t)
	shown, inWorkspace := s.mkdir("shown"), s.mkdir("ws/docs")
	base := s.policy("environment: {set: {CACHE: "+s.dir+"/home/cache}}",
		Options{Writable: []string{s.mkdir("shared")}, ReadOnly: []string{shown, inWorkspace}})
	hash, mounts := base.Hash(), slices.Clone(base.Mounts)
	p, err := base.ForEphemeral(Ephemeral{})
	check(t, err)

	for path, want := range map[string]bool{
		shown: true, "/usr": true, base.Workspace: false, inWorkspace: false, s.dir + "/shared": false,
	} {
		if p.isMounted(path) != want || !base.isMounted(path) {
			t.Errorf("%s is mounted: %v", path, !want)
		}
	}
	if d := p.Decide(Request{Script: "touch x", Dir: p.Locate(base.Workspace)}); d.Writable || d.Directories != nil {
		t.Errorf("a command would get the host's files: %+v", d)
	}
	if !slices.Contains(p.Env, "HOME=/home/user") || !slices.Contains(p.Env, "CACHE=/home/user/cache") {
		t.Errorf("the environment is %q", p.Env)
	}
	if p.Hash() == hash || !slices.Equal(base.Mounts, mounts) || !base.Config.workspaceIsWritable() {
		t.Error("the two policies are not apart")
	}
}

// A narrowed network allows exactly what both the policy and the request do.
func TestEphemeralNetworkIsTheIntersection(t *testing.T) {
	entries := []string{
		"*", "*:22", "*.a.test", "*.b.a.test", "b.a.test", "c.b.a.test:22", "a.test:443", "localhost:22",
		"10.0.0.0/8", "10.1.0.0/16:22", "10.1.2.3", "[fd00::/64]:443", "fd00::5",
	}
	random := rand.New(rand.NewPCG(1, 2))
	some := func() []string {
		return slices.DeleteFunc(slices.Clone(entries), func(string) bool { return random.IntN(4) > 0 })
	}
	allows := func(rules *NetworkRules, host string, port uint16) bool {
		allowed, _ := rules.Name(host, port)
		if addr, err := netip.ParseAddr(host); err == nil {
			allowed, _ = rules.Address(addr, port)
		}
		return allowed
	}
	for range 300 {
		allow, wanted := some(), some()
		base := networkRules(t, Network{Allow: allow})
		p := &Policy{Config: &Config{}, Network: base}
		check(t, p.narrowNetwork(Ephemeral{LimitHosts: true, Hosts: wanted}))
		listed := networkRules(t, p.Config.Network)
		// In a request, an entry without a port covers every port, as it does in network.deny.
		request := networkRules(t, Network{Deny: wanted})
		request.allow, request.deny = request.deny, nil

		for _, host := range []string{"a.test", "b.a.test", "c.b.a.test", "x.org", "10.1.2.3", "10.9.0.1", "fd00::5"} {
			for _, port := range []uint16{22, 80, 443} {
				isWanted := slices.ContainsFunc(request.allow, func(e hostEntry) bool {
					e.port = cmp.Or(e.port, port)
					return allows(&NetworkRules{allow: []hostEntry{e}}, host, port)
				})
				want := allows(base, host, port) && isWanted
				if allows(p.Network, host, port) != want || allows(listed, host, port) != want {
					t.Fatalf("%q narrowed to %q gives %q; %s:%d should be %v",
						allow, wanted, p.Config.Network.Allow, host, port, want)
				}
			}
		}
	}
}
