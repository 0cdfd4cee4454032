package egress

import (
	"net/netip"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
)

// A target is where a client wants to go: a name or else an address, and a port.
type target struct {
	name string
	addr netip.Addr
	port uint16
	// rules are those that were in force when the client connected.
	rules Rules
}

func (t target) host() string {
	if t.name != "" {
		return t.name
	}
	return t.addr.String()
}

// check refuses what the rules alone can refuse, without a lookup.
func (t target) check() error {
	switch {
	case t.port == 0:
		// To the rules, port 0 would mean any port.
		return &refusal{reason: Unreadable, detail: "there is no port 0"}
	case t.name != "":
		return checkName(t.rules, t.name, t.port)
	case dns.FakeIPs().Contains(t.addr):
		return &refusal{reason: Forgotten, detail: "look the name up again"}
	}
	listed, refused := checkAddress(t.rules, t.addr, t.port, false)
	if refused != nil {
		return refused
	}
	if listed {
		return nil
	}
	return checkName(t.rules, "*", t.port)
}

func checkName(rules Rules, name string, port uint16) error {
	allowed, denied := rules.Name(name, port)
	switch {
	case denied:
		return &refusal{reason: Denied}
	case !allowed:
		return &refusal{reason: NotAllowed}
	}
	return nil
}

// checkRequestedName judges a name that the client requested in TLS or HTTP, on a connection to an address.
// The client may request any name that it could have connected to, unless that has a secret.
func (t target) checkRequestedName(name string) error {
	allowed, denied := t.rules.Name(name, t.port)
	switch {
	case denied:
		return &refusal{reason: Denied, requestedHost: name}
	case !allowed:
		return &refusal{reason: Mismatch, requestedHost: name}
	case keyringFor(t.rules, name, netip.Addr{}, t.port) != nil:
		// Its requests would pass unread, and so get round the secret's rules.
		return &refusal{reason: Mismatch, requestedHost: name, detail: "a host that has a secret is reached by its name"}
	}
	return nil
}
