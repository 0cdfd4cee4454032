package policy

import (
	"maps"
	"net/netip"
	"slices"
)

// NetworkRules is a compiled [Network]. It never changes, so goroutines may share it.
//
// Deprecated: NetworkRules is exported for cordon's own use, and is not part of the stable API.
type NetworkRules struct {
	// Every entry of allow has a port.
	allow, deny []hostEntry
	hosts       map[string]netip.Addr
	published   map[uint16]uint16
	proxyPorts  []uint16
	sshHosts    []string
}

// With returns rules that also allow entries, such as the hosts approved for a session. Deny still wins.
//
// Deprecated: With is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) With(entries ...string) (*NetworkRules, error) {
	extended := *r
	extended.allow = slices.Clip(r.allow)
	for _, text := range entries {
		if err := extended.addAllowed(text); err != nil {
			return nil, &networkError{"--allow-host", text, err}
		}
	}
	return &extended, nil
}

// Name says whether name is allowed on port, and if not, whether network.deny is why.
// Port 0 asks whether any port is allowed. The name "*" asks about public addresses that no entry lists.
//
// Deprecated: Name is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) Name(name string, port uint16) (allowed, denied bool) {
	name = foldHostName(name)
	denies := func(port uint16) bool {
		return slices.ContainsFunc(r.deny, func(e hostEntry) bool { return e.coversPort(port) && e.matchesName(name) })
	}
	for _, e := range r.allow {
		if (port == anyPort || port == e.port) && e.matchesName(name) {
			denied = denies(e.port)
			if !denied {
				return true, false
			}
		}
	}
	return false, denied || denies(port)
}

// Address says whether network.allow lists addr for port, and if not, whether network.deny is why.
// Allowing "*" lists no address, but denying it denies them all.
//
// Deprecated: Address is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) Address(addr netip.Addr, port uint16) (listed, denied bool) {
	addr = addr.Unmap().WithZone("")
	holds := func(e hostEntry) bool { return e.coversPort(port) && e.prefix.Contains(addr) }
	denies := func(e hostEntry) bool { return holds(e) || e.name == "*" && e.coversPort(port) }
	if slices.ContainsFunc(r.deny, denies) {
		return false, true
	}
	return slices.ContainsFunc(r.allow, holds), false
}

// Pinned returns the address that network.hosts gives name.
//
// Deprecated: Pinned is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) Pinned(name string) (netip.Addr, bool) {
	addr, ok := r.hosts[foldHostName(name)]
	return addr, ok
}

// Loopback returns the ports of the host's loopback that network.allow lists by a single address.
//
// Deprecated: Loopback is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) Loopback() []netip.AddrPort {
	var list []netip.AddrPort
	for _, e := range r.allow {
		if !e.isLoopback() {
			continue
		}
		if listed, _ := r.Address(e.prefix.Addr(), e.port); listed {
			list = append(list, netip.AddrPortFrom(e.prefix.Addr(), e.port))
		}
	}
	return list
}

// Published maps ports of the host's loopback to ports of the sandbox.
//
// Deprecated: Published is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) Published() map[uint16]uint16 { return maps.Clone(r.published) }

// IsProxyPort reports whether network.proxy_ports covers port.
//
// Deprecated: IsProxyPort is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) IsProxyPort(port uint16) bool {
	return slices.Contains(r.proxyPorts, port) || slices.Contains(r.proxyPorts, anyPort)
}

// SSHHosts returns the entries of network.ssh_agent, each as HOST:PORT.
//
// Deprecated: SSHHosts is exported for cordon's own use, and is not part of the stable API.
func (r *NetworkRules) SSHHosts() []string { return slices.Clone(r.sshHosts) }
