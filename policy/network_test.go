package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

func networkRules(t *testing.T, n Network) *NetworkRules {
	t.Helper()
	rules, err := n.Rules()
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestNetworkRules(t *testing.T) {
	rules := networkRules(t, Network{
		Allow: []string{
			"Example.COM.", "*.wild.test", "git.test:22", "*:8443", "10.0.0.0/24:5432", "[fd00::5]:22", "fd01::/64",
			"fd02::/64:22", "::ffff:192.168.0.0/112",
		},
		Deny: []string{"BAD.wild.test.", "example.com:80", "10.0.0.9", "[::ffff:192.168.0.9]:443", "*:25"},
	})
	for _, row := range []struct {
		host            string
		port            uint16
		allowed, denied bool
	}{
		{"example.com", 443, true, false}, {"EXAMPLE.com.", 0, true, false}, {"example.com", 80, false, true},
		{"example.com", 22, false, false}, {"www.example.com", 443, false, false},
		{"a.b.wild.test", 80, true, false}, {"wild.test", 80, false, false}, {"notwild.test", 80, false, false},
		{"bad.wild.test", 0, false, true}, {"Bad.Wild.Test.", 8443, false, true},
		{"git.test", 22, true, false}, {"git.test", 443, false, false},
		{"*", 8443, true, false}, {"*", 443, false, false}, {"other.test", 8443, true, false},
		{"10.0.0.1", 5432, true, false}, {"::ffff:10.0.0.1", 5432, true, false}, {"10.0.0.1", 8443, false, false},
		{"10.0.0.9", 5432, false, true}, {"::ffff:10.0.0.9", 1, false, true}, {"10.0.1.1", 25, false, true},
		{"fd00::5", 22, true, false}, {"fd01::1%eth0", 443, true, false}, {"fd02::1", 22, true, false},
		{"192.168.0.9", 80, true, false}, {"192.168.0.9", 443, false, true},
	} {
		allowed, denied := rules.Name(row.host, row.port)
		if addr, err := netip.ParseAddr(row.host); err == nil {
			allowed, denied = rules.Address(addr, row.port)
		}
		if allowed != row.allowed || denied != row.denied {
			t.Errorf("%+v: allowed %v, denied %v", row, allowed, denied)
		}
	}
}

func TestNetworkErrorsNameKeyAndEntry(t *testing.T) {
	check := func(n Network, key, entry, want string) {
		t.Helper()
		if _, err := n.Rules(); err == nil || !strings.HasPrefix(err.Error(), key+`: "`+entry+`"`) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s %q: %v, want %q", key, entry, err, want)
		}
	}
	for entry, want := range map[string]string{
		"https://example.com/": "URL", "example.com/a": "path", "a.test:0": "port", "a.test:65536": "port", "a.test:": "port",
		"": "parts", "a..test": "parts", "a.test..": "parts", ".a.test": "*.a.test", "a*.test": "alone", "a b": "contain",
		"bücher.test": "xn--", "2130706433": "number", "0x7f.1": "number", "0177.0.0.1": "number", "1.2.3.4.": "number",
		"10.0.0.1/8": "10.0.0.0/8", "10.0.0.0/33": "range", "fe80::1%eth0": "range", "[::1": "brackets", "[a.test]": "brackets",
	} {
		check(Network{Allow: []string{entry}}, "network.allow", entry, want)
		check(Network{Deny: []string{entry}}, "network.deny", entry, want)
	}
	check(Network{Hosts: map[string]string{"db": "10.0.0.1:5"}}, "network.hosts", "db", "not an address")
	check(Network{Hosts: map[string]string{"DB": "10.0.0.1", "db": "10.0.0.2"}}, "network.hosts", "db", "spelling")
	check(Network{Publish: []string{"0.0.0.0:80:80"}}, "network.publish", "0.0.0.0:80:80", "HOSTPORT:PORT")
	check(Network{Publish: []string{"80", "80:81"}}, "network.publish", "80:81", "already")
	check(Network{Publish: []string{"81"}, Allow: []string{"localhost:81"}}, "network.allow", "localhost:81", "circle")
}

func TestApprovedHostsStayInTheirSession(t *testing.T) {
	base := networkRules(t, Network{Allow: []string{"a.test:1", "a.test:2", "a.test:3"}, Deny: []string{"bad.test"}})
	first, err := base.With("one.test:1", "bad.test:1")
	if err != nil {
		t.Fatal(err)
	}
	second, err := base.With("two.test:1")
	if err != nil {
		t.Fatal(err)
	}
	for rules, want := range map[*NetworkRules]string{base: "", first: "one.test", second: "two.test"} {
		for _, name := range []string{"one.test", "two.test", "bad.test"} {
			if allowed, _ := rules.Name(name, 1); allowed != (name == want) {
				t.Errorf("with %q, %s is allowed: %v", want, name, allowed)
			}
		}
	}
}

func TestNetworkHostsLoopbackAndPublish(t *testing.T) {
	rules := networkRules(t, Network{
		Allow: []string{"localhost:5432", "127.0.0.0/8"}, Deny: []string{"::1"},
		Hosts: map[string]string{"DB.test.": "::ffff:10.0.0.5"}, Publish: []string{"3000", "8080:80"},
	})
	if addr, _ := rules.Pinned("db.test"); addr.String() != "10.0.0.5" {
		t.Errorf("db.test is %v", addr)
	}
	if got := rules.Loopback(); !slices.Equal(got, []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:5432")}) {
		t.Errorf("loopback: %v", got)
	}
	if got := rules.Published(); !maps.Equal(got, map[uint16]uint16{3000: 3000, 8080: 80}) {
		t.Errorf("published: %v", got)
	}
}

func FuzzDenyWinsOverTheSameEntry(f *testing.F) {
	for _, seed := range []string{"a.test", "*.a.test:1", "*", "[::ffff:1.2.3.0/120]:5", "localhost", "/:"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Network{Allow: []string{text}, Deny: []string{text}}.Rules()
		if err != nil {
			return
		}
		for _, e := range rules.allow {
			_, denied := rules.Name(strings.Replace(e.name, "*", "x", 1), e.port)
			if e.prefix.IsValid() {
				_, denied = rules.Address(e.prefix.Addr(), e.port)
			}
			if !denied {
				t.Errorf("%+v is not denied", e)
			}
		}
	})
}

func TestWhichGoProxiesCanBeReached(t *testing.T) {
	for _, test := range []struct {
		allow, proxy string
		want         bool
	}{
		{"*", "off", false},
		{"git.test", "direct", true},
		{"proxy.test", "proxy.test/go", true},
		{"proxy.test", "https://other.test", false},
		{"10.0.0.0/24:3000", "http://10.0.0.5:3000", true},
		{"10.0.0.0/24:3000", "http://10.0.1.5:3000", false},
	} {
		rules, err := Network{Allow: []string{test.allow}}.Rules()
		if err != nil {
			t.Fatal(err)
		}
		always := func(string) bool { return true }
		env := map[string]string{"GOPROXY": test.proxy}
		hostpath.Toolchains{
			HasNetwork: true, Reaches: (&Config{network: rules}).reaches, IsMounted: always, IsReadOnly: always,
		}.Adapt(env)
		// Only a proxy that can be reached gets the host's cache added behind it.
		if got := env["GOPROXY"] != test.proxy; got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
