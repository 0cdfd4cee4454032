package policy

import (
	"net"
	"slices"
	"strconv"
)

// narrowNetwork gives p, which must have a Config of its own, the network that e leaves of it.
func (p *Policy) narrowNetwork(e Ephemeral) error {
	c, rules := p.Config, *p.Network
	p.Network, c.network = &rules, &rules
	// A port of the host cannot lead to many sandboxes.
	rules.published, c.Network.Publish = nil, nil

	denied, err := parseHostEntries("the denied host", e.Deny)
	if err != nil {
		return err
	}
	rules.deny, c.Network.Deny = slices.Concat(rules.deny, denied), slices.Concat(c.Network.Deny, e.Deny)
	if !e.LimitHosts {
		return nil
	}

	wanted, err := parseHostEntries("the allowed host", e.Hosts)
	if err != nil {
		return err
	}
	allowed := rules.allow
	rules.allow, c.Network.Allow, rules.sshHosts, c.Network.SSHAgent = nil, nil, nil, nil
	for _, have := range allowed {
		for _, want := range wanted {
			if both, ok := have.intersect(want); ok && !slices.Contains(rules.allow, both) {
				rules.allow, c.Network.Allow = append(rules.allow, both), append(c.Network.Allow, both.text())
			}
		}
	}
	// This is the mode in which no host is put to a person.
	c.Security.DirectoryMode = "strict"
	return nil
}

func parseHostEntries(what string, texts []string) (all []hostEntry, _ error) {
	for _, text := range texts {
		entries, err := parseHostEntry(text)
		if err != nil {
			return nil, &networkError{what, text, err}
		}
		all = append(all, entries...)
	}
	return all, nil
}

// intersect returns what both e, which has a port, and other allow. A name never covers an address, not even "*",
// because listing an address allows it although it is private.
func (e hostEntry) intersect(other hostEntry) (_ hostEntry, ok bool) {
	switch {
	case !other.coversPort(e.port):
		return e, false
	case other.coversHosts(e):
		return e, true
	}
	other.port = e.port
	return other, e.coversHosts(other)
}

// coversHosts reports whether e has all the names or addresses of other.
func (e hostEntry) coversHosts(other hostEntry) bool {
	if other.name != "" {
		return e.matchesName(other.name)
	}
	return e.prefix.Contains(other.prefix.Addr()) && e.prefix.Bits() <= other.prefix.Bits()
}

// text returns an entry that has a port as network.allow would list it.
func (e hostEntry) text() string {
	host := e.name
	if host == "" {
		host = e.prefix.String()
	}
	return net.JoinHostPort(host, strconv.Itoa(int(e.port)))
}
