package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Scope is what a token's policy differs in from the server's. supervisor.Token documents the fields.
//
// Deprecated: Scope is exported for cordon's own use, and is not part of the stable API.
type Scope struct {
	Workspace, Profile, Image     string
	AllowHosts, Secrets, SSHAgent []string
	Limits                        Share
}

// ForToken returns the policy of a token. Of the server's secrets and SSH hosts, that has only those which the scope
// names. It is p itself if nothing differs.
//
// Deprecated: ForToken is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ForToken(s Scope) (*Policy, error) {
	c := p.Config
	share := c.Limits.PerToken
	hasCgroupShare := share.Memory > 0 || share.CPUs > 0 || share.Pids > 0
	isPlain := s.Workspace+s.Profile+s.Image == "" && len(s.AllowHosts) == 0 && s.Limits == Share{}
	if isPlain && len(c.Secrets)+len(c.Network.SSHAgent) == 0 && !hasCgroupShare {
		return p, nil
	}
	opts := c.flags
	opts.scope = &s
	return p.variant(opts, s.Workspace, s.Profile, s.Workspace+s.Profile != "")
}

// CheckGrants says what is wrong with a scope's limits, hosts, image and secrets. CheckScope checks the rest.
//
// Deprecated: CheckGrants is exported for cordon's own use, and is not part of the stable API.
func (c *Config) CheckGrants(s Scope) error {
	if key, err := s.Limits.check(); err != nil {
		return fmt.Errorf("the limit on %s: %w", key, err)
	}
	if _, err := (Network{Allow: s.AllowHosts}).Rules(); err != nil {
		return err
	}
	if err := checkImagePath(s.Image); err != nil {
		return fmt.Errorf("the image: %w", err)
	}
	// The name is not quoted, because a slip such as "$TOKEN" puts a value there.
	if known := c.WholeScope().Secrets; addsTo(known, s.Secrets) {
		return fmt.Errorf("a token's secret is the name of one under the configuration's key secrets, which has %s",
			cmp.Or(strings.Join(known, ", "), "none"))
	}
	for _, host := range s.SSHAgent {
		if !slices.Contains(c.network.sshHosts, sshAddress(host)) {
			return fmt.Errorf("%q is not in the configuration's network.ssh_agent", host)
		}
	}
	return nil
}

// WholeScope returns the scope that has all the configuration's secrets and SSH hosts.
//
// Deprecated: WholeScope is exported for cordon's own use, and is not part of the stable API.
func (c *Config) WholeScope() Scope {
	s := Scope{SSHAgent: slices.Clone(c.network.sshHosts)}
	for _, secret := range c.Secrets {
		s.Secrets = append(s.Secrets, secret.Name)
	}
	return s
}

// sshAddress returns an entry of network.ssh_agent with its port, or "" if it is not valid.
func sshAddress(entry string) string {
	rules, err := Network{SSHAgent: []string{entry}}.Rules()
	if err != nil {
		return ""
	}
	return cmp.Or(rules.sshHosts...)
}

// applyScope makes the merged layers into a token's configuration, if they are for one. It comes before check, which
// allows the hosts of the secrets that are left.
func (c *Config) applyScope() (err error) {
	s := c.flags.scope
	if s == nil {
		return nil
	}
	c.layer++
	c.overrideShare(s.Limits)
	if s.Image != "" {
		c.Filesystem.Image = s.Image
		c.record("filesystem.image", origin{place: "the token"}, false)
	}
	if len(s.AllowHosts) > 0 {
		c.Network.Allow = append(c.Network.Allow, s.AllowHosts...)
		c.record("network.allow", origin{place: "the token"}, true)
	}

	all := c.Secrets
	c.Secrets = nil
	for _, secret := range all {
		if slices.Contains(s.Secrets, secret.Name) {
			c.Secrets = append(c.Secrets, secret)
			continue
		}
		err = errors.Join(err, c.checkSource(&secret))
		c.withheld = append(c.withheld, secret)
	}

	hosts := c.Network.SSHAgent
	c.Network.SSHAgent = nil
	for _, host := range hosts {
		if slices.ContainsFunc(s.SSHAgent, func(own string) bool { return sshAddress(own) == sshAddress(host) }) {
			c.Network.SSHAgent = append(c.Network.SSHAgent, host)
		}
	}
	return err
}

// allSecrets includes those that a token does not get. Its commands must not find their files or variables either.
func (c *Config) allSecrets() []Secret { return slices.Concat(c.Secrets, c.withheld) }
