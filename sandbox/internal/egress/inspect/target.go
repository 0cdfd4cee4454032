package inspect

import (
	"net/netip"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
)

// A Target is the destination that the gate allowed and connected to.
type Target struct {
	// Either Name, which is canonical, or Addr is set.
	Name string
	Addr netip.Addr
	Port uint16
	// CheckName judges a canonical name that the client requests on a connection to Addr. Its error ends the copy.
	CheckName func(name string) error

	// ViaProxy says that the connection ends at an upstream proxy, which forwards HTTP requests one by one.
	ViaProxy bool
	// ProxyAuthorization is the value of the Proxy-Authorization header for that proxy, if it needs one.
	ProxyAuthorization string
}

// An UnreadableError says why the inspection could not tell which host the client was requesting.
type UnreadableError string

func (e UnreadableError) Error() string { return string(e) }

// A MismatchError says that the client requested another host than the target, or another port.
type MismatchError struct {
	// Host is a canonical name or an address.
	Host string
	// Detail is empty unless the difference lies elsewhere than in the host.
	Detail string
}

func (e *MismatchError) Error() string { return "the client requested " + e.Host }

// IsWebPort reports whether port is one on which many hosts commonly share an address.
func IsWebPort(port uint16) bool { return port == 80 || port == 443 }

func (t Target) host() string {
	if t.Name != "" {
		return t.Name
	}
	return t.Addr.String()
}

// checkHost judges a host that the client requested in TLS or HTTP. A connection to a name may request only that name.
// A connection to an address may request that address, or any name that CheckName accepts.
func (t Target) checkHost(requestedHost string) error {
	if addr, err := netip.ParseAddr(requestedHost); err == nil && addr.Zone() == "" {
		if addr.Unmap() == t.Addr {
			return nil
		}
		return &MismatchError{Host: addr.String()}
	}
	name, ok := dns.CanonicalName(requestedHost)
	switch {
	case !ok:
		return UnreadableError("the client named a malformed host")
	case name == t.Name:
		return nil
	case t.Name != "":
		return &MismatchError{Host: name}
	}
	return t.CheckName(name)
}
