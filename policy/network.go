package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Network says what commands may connect to. With an empty Allow that is nothing.
type Network struct {
	// An entry is a name, "*.name", "*", an address or a range, with an optional port.
	// Without one, an entry allows ports 80 and 443, or denies them all. Deny wins.
	Allow []string `json:"allow"`
	Deny  []string `json:"deny" merge:"add"`
	// Hosts gives names their addresses, which may be private. The name must still be allowed.
	Hosts map[string]string `json:"hosts"`
	// Publish lists the sandbox's ports that appear on the host's loopback, as PORT or HOSTPORT:PORT.
	Publish []string `json:"publish"`
	// MaxConnections applies to each session. For it and IdleTimeout, zero means no limit.
	MaxConnections int64    `json:"max_connections"`
	IdleTimeout    Duration `json:"idle_timeout"`
	// ProxyPorts lists the ports that go through the host's proxy like 443, or holds "all".
	ProxyPorts []string `json:"proxy_ports,omitzero"`
	// DNS is "addresses" to keep commands from looking up SRV, TXT and MX records. Empty means "records".
	DNS string `json:"dns,omitzero" oneof:"records addresses"`
	// SSHAgent lists the hosts, as HOST or HOST:PORT, at which commands may log in with the host's SSH agent.
	// They are allowed too. The default port is 22.
	SSHAgent []string `json:"ssh_agent,omitzero"`
}

// A networkError keeps the key apart, so that the loader can add where its value came from.
type networkError struct {
	key, entry string
	problem    error
}

func (e *networkError) Error() string { return fmt.Sprintf("%s: %q: %v", e.key, e.entry, e.problem) }

// Rules checks the whole section and compiles it.
//
// Deprecated: Rules is exported for cordon's own use, and is not part of the stable API.
func (n Network) Rules() (*NetworkRules, error) {
	rules := &NetworkRules{hosts: map[string]netip.Addr{}, published: map[uint16]uint16{}}
	for _, text := range n.Publish {
		if err := rules.addPublished(text); err != nil {
			return nil, &networkError{"network.publish", text, err}
		}
	}
	for _, text := range n.Allow {
		if err := rules.addAllowed(text); err != nil {
			return nil, &networkError{"network.allow", text, err}
		}
	}
	for _, text := range n.SSHAgent {
		if err := rules.addSSHHost(text); err != nil {
			return nil, &networkError{"network.ssh_agent", text, err}
		}
	}
	for _, text := range n.ProxyPorts {
		if err := rules.addProxyPort(strings.TrimSpace(text)); err != nil {
			return nil, &networkError{"network.proxy_ports", text, err}
		}
	}
	for _, text := range n.Deny {
		entries, err := parseHostEntry(text)
		if err != nil {
			return nil, &networkError{"network.deny", text, err}
		}
		rules.deny = append(rules.deny, entries...)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
		if err := rules.addHost(name, n.Hosts[name]); err != nil {
			return nil, &networkError{"network.hosts", name, err}
		}
	}
	return rules, nil
}

func (r *NetworkRules) addPublished(text string) error {
	outer, inner, differ := strings.Cut(strings.TrimSpace(text), ":")
	if !differ {
		inner = outer
	}
	hostPort, outerErr := parsePort(outer)
	port, innerErr := parsePort(inner)
	if outerErr != nil || innerErr != nil {
		return fmt.Errorf("write PORT or HOSTPORT:PORT, with numbers from 1 to %d", maxPort)
	}
	if earlier, ok := r.published[hostPort]; ok && earlier != port {
		return fmt.Errorf("the host's port %d already leads to port %d", hostPort, earlier)
	}
	r.published[hostPort] = port
	return nil
}

// addAllowed adds an entry of network.allow. The published ports must have been added first.
func (r *NetworkRules) addAllowed(text string) error {
	entries, err := parseHostEntry(text)
	if err != nil {
		return err
	}
	for _, e := range entries {
		ports := []uint16{e.port}
		if e.port == anyPort {
			ports = []uint16{80, 443}
		}
		for _, e.port = range ports {
			if e.isLoopback() && r.published[e.port] == e.port {
				return fmt.Errorf("port %d is also in network.publish, so connections would go round in a circle",
					e.port)
			}
			r.allow = append(r.allow, e)
		}
	}
	return nil
}

// addSSHHost adds an entry of network.ssh_agent, and allows it.
func (r *NetworkRules) addSSHHost(text string) error {
	const sshPort = 22
	if strings.Contains(text, "@") {
		return errors.New("give only the host, without a user, as in github.com")
	}
	entries, err := parseHostEntry(text)
	if err != nil {
		return err
	}
	e := entries[0]
	if strings.HasPrefix(e.name, "*") || e.name == "" && !e.prefix.IsSingleIP() {
		return errors.New("give a single name or address, since each host needs its entry in known_hosts")
	}
	host := cmp.Or(e.name, e.prefix.Addr().String())
	address := net.JoinHostPort(host, strconv.Itoa(int(cmp.Or(e.port, sshPort))))
	if !slices.Contains(r.sshHosts, address) {
		r.sshHosts = append(r.sshHosts, address)
	}
	return r.addAllowed(address)
}

func (r *NetworkRules) addProxyPort(text string) error {
	if text == "all" {
		r.proxyPorts = append(r.proxyPorts, anyPort)
		return nil
	}
	port, err := parsePort(text)
	if err != nil {
		return fmt.Errorf(`%w, or "all"`, err)
	}
	r.proxyPorts = append(r.proxyPorts, port)
	return nil
}

func (r *NetworkRules) addHost(name, address string) error {
	name, err := parseHostName(strings.TrimSpace(name))
	if err != nil {
		return err
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(address))
	if err != nil || addr.Zone() != "" {
		return fmt.Errorf("%q is not an address such as 10.0.0.5 or fd00::5; ports belong in network.allow", address)
	}
	if earlier, ok := r.hosts[name]; ok && earlier != addr.Unmap() {
		return fmt.Errorf("another spelling of this name has the address %v", earlier)
	}
	r.hosts[name] = addr.Unmap()
	return nil
}
