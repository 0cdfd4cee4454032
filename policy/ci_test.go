package policy

import "testing"

func TestSandboxHashIgnoresOnlyWhatEachCommandHasItsOwn(t *testing.T) {
	s := newSite(t)
	hash := func(config string, opts Options) string {
		opts.Profile = "ci"
		sum, err := s.policy(config, opts).SandboxHash()
		check(t, err)
		return sum
	}
	plain := hash("", Options{})
	for name, opts := range map[string]Options{
		"a variable": {Env: []string{"A=1"}}, "a shorter timeout": {Timeout: 1e9},
	} {
		if hash("", opts) != plain {
			t.Errorf("%s changes the hash", name)
		}
	}
	for name, other := range map[string]string{
		"a host":           hash("", Options{AllowHosts: []string{"example.test"}}),
		"a mount":          hash("", Options{ReadOnly: []string{s.mkdir("shown")}}),
		"an exception":     hash("", Options{Unmask: []string{".env"}}),
		"a limit":          hash("", Options{Pids: 64}),
		"another home":     hash("", Options{Env: []string{"HOME=/tmp"}}),
		"a longer timeout": hash("", Options{Timeout: 1e14}),
		"no timeout":       hash("limits: {timeout: 0}", Options{}),
		"a blocked name":   hash("commands: {blocked: [nothing]}", Options{}),
	} {
		if other == plain {
			t.Errorf("%s leaves the hash as it is", name)
		}
	}

	p := s.policy("", Options{Secrets: []string{"KEY@example.test"}})
	seen := map[string]bool{}
	for _, name := range []string{"UNRELATED", "KEY", "HTTPS_PROXY"} {
		p.Config.environ[name] = "changed"
		sum, err := p.SandboxHash()
		check(t, err)
		seen[sum] = true
	}
	if len(seen) != 3 {
		t.Error("a step would get the secret or the proxy of an earlier one")
	}
}

func TestCacheMustLieInTheHome(t *testing.T) {
	for entry, isValid := range map[string]bool{
		"~/.npm": true, "~/.cache/go-build/": true,
		"~": false, "~/": false, "~/.": false, "~/../x": false, "/srv": false,
	} {
		c := Config{CI: CI{Cache: []string{entry}}}
		if err := c.checkCI(); (err == nil) != isValid {
			t.Errorf("%q: %v", entry, err)
		}
	}
}
