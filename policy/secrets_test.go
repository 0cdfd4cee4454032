package policy

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func configWithSecrets(t *testing.T, text string, flags ...string) (*Config, error) {
	t.Helper()
	home := t.TempDir()
	file := filepath.Join(home, "config.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadConfig(Options{ConfigFile: file, Secrets: flags, Environ: []string{"HOME=" + home}})
}

func TestSecretFlagsAllowTheirHosts(t *testing.T) {
	c, err := configWithSecrets(t, "", "A@a.test", "B@localhost:81", "A@*.b.test:8443")
	if err != nil || len(c.Secrets) != 2 {
		t.Fatalf("%v, %v", c, err)
	}
	if want := []string{"a.test", "*.b.test:8443", "localhost:81"}; !slices.Equal(c.Network.Allow, want) {
		t.Errorf("network.allow is %q", c.Network.Allow)
	}
	for _, row := range []struct {
		secret int
		name   string
		port   uint16
		want   bool
	}{
		{0, "a.test", 443, true}, {0, "a.test", 80, true}, {0, "a.test", 22, false}, {0, "x.a.test", 443, false},
		{0, "x.b.test", 8443, true}, {0, "b.test", 8443, false}, {0, "", 443, false}, {1, "", 81, true}, {1, "a.test", 81, false},
	} {
		if c.Secrets[row.secret].Covers(row.name, netip.IPv6Loopback(), row.port) != row.want {
			t.Errorf("%+v", row)
		}
	}
}

func TestMistakesInSecretsAreNamed(t *testing.T) {
	for entry, cause := range map[string]string{
		"hosts: [a.test]":                                     "needs a name",
		"name: A":                                             "needs hosts",
		"name: PATH, hosts: [a.test]":                         "something else",
		"name: A, hosts: ['*']":                               "too wide",
		"name: A, hosts: [10.0.0.0/8]":                        "too wide",
		"name: A, hosts: ['https://a.test']":                  "this is a URL",
		"name: A, hosts: [a.test], allow: []":                 "secrets.allow is empty",
		"name: A, hosts: [a.test], allow: ":                   "secrets.allow is empty",
		"name: A, hosts: [a.test], allow: [/a]":               `allow: "/a"`,
		"name: A, hosts: [a.test], headers: ['a b']":          "name of a header",
		"name: A, hosts: [a.test], from: {env: B, file: /b}":  "only one of",
		"name: A, hosts: [a.test], from: {file: b}":           "absolute path",
		"name: A, hosts: [a.test], from: {env: $B}":           "without its $",
		"name: A, hosts: [a.test], from: {command: gh token}": "must be a list",
		"name: A, hosts: [a.test], from: {cache: 1m}":         "only to a command",
		"name: FLAG, hosts: [a.test]":                         "defined twice",
	} {
		_, err := configWithSecrets(t, "secrets: [{"+entry+"}]", "FLAG@b.test")
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "config.yaml:1") {
			t.Errorf("%s: %v, want %q", entry, err, cause)
		}
	}
	_, err := configWithSecrets(t, "", "the-value-by-mistake@a.test")
	if err == nil || strings.Contains(err.Error(), "by-mistake") {
		t.Errorf("a value for a name: %v", err)
	}
}
