package secrets

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/egress/decrypt"
)

// defaultUsername is the name that GitHub wants with a token. Most other servers take any.
const defaultUsername = "x-access-token"

// A Set is one session's secrets. It never changes, so goroutines may share it.
type Set struct {
	Keyring *decrypt.Keyring
	// Etc holds text to append to files in a sandbox's /etc, by name.
	Etc map[string]string

	secrets []policy.Secret
}

// NewSet gets the value of each of the policy's secrets, and makes new placeholders for them. Those end in suffix.
func (s *Store) NewSet(ctx context.Context, p *policy.Policy, suffix string) (*Set, error) {
	set := &Set{secrets: p.Config.Secrets}
	var forGate []decrypt.Secret
	for _, secret := range set.secrets {
		described := s.describe(p, secret)
		described.PlaceholderSuffix = suffix
		forGate = append(forGate, described)
	}
	var err error
	set.Keyring, err = decrypt.NewKeyring(ctx, forGate)
	if err != nil {
		return nil, err
	}
	// Go reads the roots once. That must come before a command runs, since SSL_CERT_FILE may lie in the workspace.
	if _, err := x509.SystemCertPool(); err != nil {
		return nil, fmt.Errorf("reading the certificates that vouch for the secrets' hosts: %w", err)
	}
	trusted, err := p.TrustedCertificates()
	if err != nil {
		return nil, err
	}
	set.Etc, err = set.clientFiles(append(trusted, set.Keyring.Authority()))
	return set, err
}

func (s *Store) describe(p *policy.Policy, secret policy.Secret) decrypt.Secret {
	described := decrypt.Secret{
		Name: secret.Name, Covers: secret.Covers, Headers: secret.Headers, PlainHTTP: secret.PlainHTTP,
		Username: cmp.Or(secret.Username, defaultUsername),
		Value:    func(ctx context.Context) (string, error) { return s.Value(ctx, p, secret) },
	}
	if secret.Allow != nil {
		described.CheckRequest = secret.CheckRequest
	}
	for _, to := range secret.Destinations() {
		described.Hosts = append(described.Hosts, to.Host)
	}
	return described
}

// Env returns a command's environment with the placeholders, and with the variables that lead clients to s.Etc.
func (s *Set) Env(base []string) []string {
	env := make([]string, len(base))
	for i, variable := range base {
		// The operator may have passed the same token on under a second name, or inside a URL.
		name, value, _ := strings.Cut(variable, "=")
		value, _ = s.Keyring.Scrub(value)
		env[i] = name + "=" + value
	}
	get := func(name string) (value string, at int) {
		at = slices.IndexFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
		if at < 0 {
			return "", at
		}
		return env[at][len(name)+1:], at
	}
	set := func(name, value string) {
		if _, at := get(name); at >= 0 {
			env = slices.Delete(env, at, at+1)
		}
		env = append(env, name+"="+value)
	}

	for _, name := range policy.AuthorityVariables() {
		set(name, "/etc/"+bundleFile)
	}
	set("NPM_CONFIG_GLOBALCONFIG", "/etc/"+npmFile)
	set("SYSTEM_WGETRC", "/etc/"+wgetFile)
	options, _ := get("JAVA_TOOL_OPTIONS")
	set("JAVA_TOOL_OPTIONS", strings.TrimSpace("-Djavax.net.ssl.trustStore=/etc/"+javaFile+" "+options))
	for _, secret := range s.secrets {
		set(secret.Name, s.Keyring.Placeholder(secret.Name))
	}
	return env
}
