package policy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestWhatAReloadWithdraws(t *testing.T) {
	s := newSite(t)
	dir := s.mkdir("other")
	secret := "secrets: [{name: A, hosts: [a.test]"
	for _, row := range []struct{ was, is, want string }{
		{"", "", ""},
		{"network: {allow: [a.test]}", "commands: {blocked: [curl]}\nlimits: {pids: 99}", ""},
		{"", "filesystem: {read_only: [" + dir + "]}", ""},
		{"filesystem: {read_only: [" + dir + "]}", "", "the mounts"},
		{"", "filesystem: {read_only: [" + s.mkdir("ws/sub") + "]}", "the mounts"},
		{"", "profile: readonly", "the mounts"},
		{"profile: readonly", "", ""},
		{"", "filesystem: {system: [/usr]}", "the mounts"},
		{"", "server: {tokens_file: " + s.write("ws/tokens", "") + "}", "cordon's own files"},
		{"", "server: {tokens_file: " + s.write("other/tokens", "") + "}", ""},
		{"filesystem: {unmasked: [.env]}", "", "the masked paths"},
		{"", "filesystem: {protected: [Makefile]}", "the protected paths"},
		{"", "filesystem: {protection: read_only}", "the protected paths"},
		{"", secret + "}]", ""},
		{"", secret + ", allow: [GET /**]}]", "the secrets"},
		{secret + "}]", secret + ", from: {env: B}}]", "the secrets"},
		{"network: {ssh_agent: [a.test]}", "network: {ssh_agent: ['a.test:22']}", ""},
		{"network: {ssh_agent: [a.test]}", "", "network.ssh_agent"},
		{"network: {publish: ['80:81']}", "network: {publish: ['80:82']}", "network.publish"},
		{"network: {max_connections: 0}", "", "network.max_connections"},
		{"", "security: {directory_mode: strict}", "security.directory_mode"},
		{"", "limits: {tmp_size: 1M}", "limits.tmp_size"},
	} {
		was := s.policy(row.was, Options{})
		s.write("named.yaml", row.is)
		is, _, err := was.Reload()
		check(t, err)
		if got := was.Withdrawn(is); got != row.want || (was.Hash() == is.Hash()) != (row.was == row.is) {
			t.Errorf("%+v: got %q", row, got)
		}
	}
}

// A new key in one of these sections shapes a sandbox, unless somebody has decided otherwise.
func TestAReloadAccountsForEachKeyOfASandbox(t *testing.T) {
	const (
		inWithdrawn = "workspace system toolchains read_only masked unmasked protected unprotected masking switches " +
			"project_settings protection image " +
			"publish max_connections idle_timeout proxy_ports dns ssh_agent ignore_settings user"
		perCommandOrConnection = "allow deny hosts inherit set"
	)
	for _, f := range new(Config).root().keys() {
		section, _, _ := strings.Cut(f.key, ".")
		if slices.Contains([]string{"filesystem", "network", "environment"}, section) &&
			!slices.Contains(strings.Fields(inWithdrawn+" "+perCommandOrConnection), f.name()) {
			t.Errorf("say in Policy.Withdrawn, and here, what a reload of %s does to a running sandbox", f.key)
		}
	}
}

func TestAReloadKeepsTheKeysThatCannotChange(t *testing.T) {
	s := newSite(t)
	p := s.policy("", Options{})
	s.write("named.yaml", "state_dir: "+s.dir+"/moved\nserver: {tls_cert: /c, tls_key: /k}\nlimits: {max_jobs: 3}")
	state := p.StateDir
	for range 2 {
		var kept []string
		var err error
		p, kept, err = p.Reload()
		check(t, err)
		token, err := p.ForToken(Scope{Profile: "readonly"})
		check(t, err)
		if !slices.Equal(kept, []string{"state_dir", "server.tls_cert", "server.tls_key"}) || p.StateDir != state ||
			token.StateDir != state || p.Config.Server.TLSCert != "" || p.Config.Limits.MaxJobs != 3 {
			t.Errorf("kept %v, with the state in %s and %s", kept, p.StateDir, token.StateDir)
		}
	}

	check(t, os.Remove(s.dir+"/named.yaml"))
	check(t, os.Symlink(os.DevNull, s.dir+"/named.yaml"))
	if _, _, err := p.Reload(); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a file that is empty the second time: %v", err)
	}
}

func TestAReloadDoesNotDropAFileThatHasGone(t *testing.T) {
	s := newSite(t)
	const name = "home/.config/cordon/config.yaml"
	s.write(name, "commands: {blocked: [factor]}")
	p := s.policy("", Options{})
	_, _, err := p.Reload()
	check(t, err)
	check(t, os.Remove(s.dir+"/"+name))
	if _, _, err := p.Reload(); err == nil || !strings.Contains(err.Error(), name) {
		t.Errorf("the reload ended with %v", err)
	}
}

func TestATokenGetsOnlyTheSSHHostsThatItNames(t *testing.T) {
	p := newSite(t).policy("network: {ssh_agent: [a.test, b.test]}", Options{})
	for want, scope := range map[string]Scope{
		"": {}, "b.test:22": {SSHAgent: []string{"b.test:22", "c.test"}}, "a.test:22 b.test:22": p.Config.WholeScope(),
	} {
		token, err := p.ForToken(scope)
		check(t, err)
		hasSocket := slices.Contains(token.Env, "SSH_AUTH_SOCK="+SSHAgentSocket)
		if strings.Join(token.Network.SSHHosts(), " ") != want || strings.Join(token.Config.Network.Allow, " ") != want ||
			hasSocket != (want != "") {
			t.Errorf("%+v: got %v, %v and %v", scope, token.Network.SSHHosts(), token.Config.Network.Allow, hasSocket)
		}
	}
}

func FuzzTokensFile(f *testing.F) {
	f.Add("version: 1\ntokens: [{name: a, permissions: [read], limits: {memory: 1G, cpus: 2}}]")
	f.Add("version: 2\ntokens: &a [*a]")
	f.Add(`{"version": 1, "tokens": [{"expires": ""}, 3]}`)
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := parseTokensFile("f", []byte(text))
		if err != nil && entries != nil {
			t.Errorf("a file with the error %v gave tokens", err)
		}
	})
}
