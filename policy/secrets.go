package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/httprule"
)

// A Secret is a value that commands can send to some hosts, and cannot read. They get a placeholder, which the
// network gate replaces in the headers of their requests.
type Secret struct {
	// Name is the variable that holds the placeholder.
	Name string       `json:"name"`
	From SecretSource `json:"from"`
	// Hosts are written like the entries of network.allow, and are added to those.
	Hosts []string `json:"hosts"`
	// Allow lists the requests that may go to the hosts, as in "GET /repos/**". Without it, any may.
	Allow []string `json:"allow,omitzero" merge:"nonempty"`
	// Headers lists the headers in which the placeholder is replaced. Without it, that is all but those with a URL.
	Headers []string `json:"headers,omitzero" merge:"nonempty"`
	// Username goes with the secret where a client needs a name and a password, as git does.
	Username string `json:"username,omitzero"`
	// PlainHTTP lets the secret go out without TLS. To loopback it always may.
	PlainHTTP bool `json:"plain_http,omitzero"`

	// These are Hosts and Allow, compiled. Each entry has a port.
	entries []hostEntry
	rules   []httprule.Rule
}

// A SecretSource says where a secret's value comes from. At most one of Env, File and Command is set. With none, the
// value is that of the secret's own name in cordon's environment.
type SecretSource struct {
	Env  string `json:"env,omitzero"`
	File string `json:"file,omitzero"`
	// Command is a program and its arguments. It prints the value.
	Command []string `json:"command,omitzero" merge:"nonempty"`
	// Cache is how long the command's output is used, and Timeout how long it may run. Zero means the default.
	Cache   Duration `json:"cache,omitzero"`
	Timeout Duration `json:"timeout,omitzero"`
}

// A SecretHost is a host and a port to which a secret may go.
//
// Deprecated: SecretHost is exported for cordon's own use, and is not part of the stable API.
type SecretHost struct {
	// Host is a name in lower case, which may start with "*.", or an address.
	Host string
	Port uint16
}

// isWord reports whether text is a name of ASCII letters, digits, underscores and the extra characters.
func isWord(text, extra string) bool {
	const letters, digits = "_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", "0123456789"
	return text != "" && strings.Contains(letters, text[:1]) && strings.Trim(text, letters+digits+extra) == ""
}

// variable returns the variable of cordon's environment that holds the value, or "" if the source is another.
func (s Secret) variable() string {
	if s.From.File != "" || s.From.Command != nil {
		return ""
	}
	return cmp.Or(s.From.Env, s.Name)
}

// mergeSecretFlags adds the secrets of --secret. Flags with the same name give one secret several hosts.
func (c *Config) mergeSecretFlags() error {
	first := len(c.Secrets)
	for _, text := range c.flags.Secrets {
		name, hosts, hasHost := strings.Cut(text, "@")
		// The text is not quoted, because a slip such as "$TOKEN@host" puts the value there.
		if !hasHost || !isWord(name, "") {
			return errors.New("--secret: write NAME@HOST or NAME@HOST:PORT, where NAME is a variable without its $")
		}
		i := slices.IndexFunc(c.Secrets[first:], func(s Secret) bool { return s.Name == name })
		if i < 0 {
			i, c.Secrets = len(c.Secrets)-first, append(c.Secrets, Secret{Name: name})
		}
		c.Secrets[first+i].Hosts = append(c.Secrets[first+i].Hosts, strings.Split(hosts, ",")...)
		c.record("secrets", origin{place: "--secret"}, true)
	}
	return nil
}

// compileSecrets checks the secrets, and allows their hosts.
func (c *Config) compileSecrets() error {
	for i := range c.Secrets {
		s := &c.Secrets[i]
		if !isWord(s.Name, "") {
			return c.invalid("secrets", "entry %d needs a name that a variable can have, such as GH_TOKEN", i+1)
		}
		// Letting one entry replace the other could drop its rules unnoticed.
		if slices.ContainsFunc(c.Secrets[:i], func(other Secret) bool { return other.Name == s.Name }) {
			return c.invalid("secrets", "%s is defined twice; list all its hosts in one place", s.Name)
		}
		if err := errors.Join(c.checkSource(s), s.compileHosts(), s.compileRules()); err != nil {
			return c.invalid("secrets", "%s: %v", s.Name, err)
		}
		for _, host := range s.Hosts {
			if !slices.Contains(c.Network.Allow, host) {
				c.Network.Allow = append(c.Network.Allow, host)
				c.record("network.allow", origin{place: "the secret " + s.Name}, true)
			}
		}
	}
	return nil
}

// checkSource also makes the path of a file absolute.
func (c *Config) checkSource(s *Secret) error {
	from := &s.From
	switch {
	case slices.Contains([]string{"PATH", "HOME", "PWD", "SHELL"}, s.Name):
		return errors.New("commands need that variable for something else")
	case from.Env != "" && from.File != "" || from.Command != nil && from.Env+from.File != "":
		return errors.New("from takes only one of env, file and command")
	case from.Command == nil && (from.Cache != 0 || from.Timeout != 0):
		return errors.New("from.cache and from.timeout apply only to a command")
	case from.Env != "" && !isWord(from.Env, ""):
		return errors.New("from.env is the name of a variable, without its $")
	case strings.ContainsAny(s.Username, ":\r\n"):
		return errors.New("a username has neither a colon nor a line break")
	case from.File == "":
		return nil
	}
	path, isSet := c.expand(from.File)
	if !isSet || !filepath.IsAbs(path) {
		return fmt.Errorf("from.file: %q is not an absolute path; start it with / or ~/", from.File)
	}
	from.File = path
	return nil
}

func (s *Secret) compileHosts() error {
	if len(s.Hosts) == 0 {
		return errors.New("it needs hosts, to which it may be sent")
	}
	for _, text := range s.Hosts {
		entries, err := parseHostEntry(text)
		if err != nil {
			return fmt.Errorf("the host %q: %w", text, err)
		}
		for _, e := range entries {
			if e.name == "*" || e.name == "" && !e.prefix.IsSingleIP() {
				return fmt.Errorf("%q is too wide: a secret's host is a name, *.name or one address", text)
			}
			ports := []uint16{e.port}
			if e.port == anyPort {
				ports = []uint16{443, 80}
			}
			for _, e.port = range ports {
				s.entries = append(s.entries, e)
			}
		}
	}
	return nil
}

func (s *Secret) compileRules() error {
	for _, text := range s.Allow {
		rule, err := httprule.Parse(text)
		if err != nil {
			return fmt.Errorf("allow: %q: %w", text, err)
		}
		s.rules = append(s.rules, rule)
	}
	for _, name := range s.Headers {
		if !isWord(name, "-") {
			return fmt.Errorf("headers: %q is not the name of a header", name)
		}
	}
	return nil
}

// Covers reports whether the secret may go to a port of a canonical name or, if that is empty, of an address.
//
// Deprecated: Covers is exported for cordon's own use, and is not part of the stable API.
func (s Secret) Covers(name string, addr netip.Addr, port uint16) bool {
	return slices.ContainsFunc(s.entries, func(e hostEntry) bool {
		return e.port == port && (name != "" && e.matchesName(name) || name == "" && e.prefix.Contains(addr))
	})
}

// Destinations returns Hosts with their ports.
//
// Deprecated: Destinations is exported for cordon's own use, and is not part of the stable API.
func (s Secret) Destinations() []SecretHost {
	var hosts []SecretHost
	for _, e := range s.entries {
		hosts = append(hosts, SecretHost{cmp.Or(e.name, e.prefix.Addr().String()), e.port})
	}
	return hosts
}

// CheckRequest returns an error that quotes the rules, unless Allow lets a request pass. path has its percent escapes.
//
// Deprecated: CheckRequest is exported for cordon's own use, and is not part of the stable API.
func (s Secret) CheckRequest(method, path string) error {
	if len(s.rules) == 0 {
		return nil
	}
	err := httprule.Check(s.rules, method, path)
	if err == nil {
		return nil
	}
	rules := `"` + strings.Join(s.Allow, `", "`) + `"`
	if errors.Is(err, httprule.ErrNoMatch) {
		return fmt.Errorf("the secret %s allows only %s", s.Name, rules)
	}
	return fmt.Errorf("the secret %s allows only %s, and servers may read this path in different ways: %w",
		s.Name, rules, err)
}
