package egress

import (
	"net"
	"net/netip"
	"time"
)

// A target is where a client wants to go: a name or an address, and a port.
type target struct {
	name  string
	addr  netip.Addr
	port  uint16
	rules Rules
}

func (t target) host() string {
	if t.name != "" {
		return t.name
	}
	return t.addr.String()
}

// A caller is a client that waits to be connected.
type caller struct {
	// accept completes its connection, and reject fails it. One that accept fails for is then rejected.
	accept func() (*net.TCPConn, error)
	reject func()
	// done runs when the gate has finished with the client.
	done func()
}

// answer deals with a trapped SYN.
func (g *Gate) answer(t *trap, s syn) {
	if _, repeated := g.attempts.LoadOrStore(s.attempt, struct{}{}); repeated {
		return
	}
	g.admit(s.to, caller{
		accept: func() (*net.TCPConn, error) { return g.handshake(t, s) },
		reject: func() { t.reject(s) },
		done:   func() { g.attempts.Delete(s.attempt) },
	})
}

// admit decides what the rules alone can, and starts a goroutine only for a client that gets a place.
func (g *Gate) admit(to netip.AddrPort, c caller) {
	t := target{addr: to.Addr(), port: to.Port(), rules: g.opts.Rules()}
	if name, ok := g.names.name(to.Addr()); ok {
		t.name, t.addr = name, netip.Addr{}
	}
	e := Event{Kind: Connection, Host: t.host(), Port: t.port, Start: time.Now()}
	err := t.check()
	if err == nil && !g.opts.Limit.take() {
		err = &refusal{reason: TooMany}
	}
	if err != nil {
		g.report(e, err)
		c.reject()
		c.done()
		return
	}
	g.running.Go(func() {
		defer c.done()
		defer g.opts.Limit.release()
		if err := g.connect(t, c, &e); err != nil {
			g.report(e, err)
			c.reject()
		}
	})
}

// connect returns an error only if it has neither reported e nor accepted the client.
func (g *Gate) connect(t target, c caller, e *Event) error {
	server, err := g.dial(t, e)
	if err != nil {
		return err
	}
	client, err := c.accept()
	if err != nil {
		server.conn.Close()
		return err
	}
	g.relay(*e, client, server.conn, func(out *stream) error {
		return inspect(out, inspection{target: t, forwarding: server.forwarding})
	})
	return nil
}

func (t target) check() error {
	switch {
	case t.port == 0:
		// To the rules, port 0 would mean any port.
		return unreadable("there is no port 0")
	case t.name != "":
		return checkName(t.rules, t.name, t.port)
	case isStandIn(t.addr):
		return &refusal{reason: Forgotten, detail: "look the name up again"}
	}
	if listed, err := checkAddress(t.rules, t.addr, t.port, false); listed || err != nil {
		return err
	}
	return checkName(t.rules, "*", t.port)
}

func checkName(rules Rules, name string, port uint16) error {
	switch allowed, denied := rules.Name(name, port); {
	case denied:
		return &refusal{reason: Denied}
	case !allowed:
		return &refusal{reason: NotAllowed}
	}
	return nil
}

// checkClaim judges a host that the client named in TLS or HTTP. A connection to
// an address may name that address, or any host that it could have connected to.
func (t target) checkClaim(claim string) error {
	name, ok := canonicalName(claim)
	if addr, err := netip.ParseAddr(claim); err == nil && addr.Zone() == "" {
		if addr.Unmap() == t.addr {
			return nil
		}
		return &refusal{reason: Mismatch, claimed: addr.String()}
	} else if !ok {
		return unreadable("the client named a malformed host")
	}
	if name == t.name {
		return nil
	}
	if t.name != "" {
		return &refusal{reason: Mismatch, claimed: name}
	}
	switch allowed, denied := t.rules.Name(name, t.port); {
	case denied:
		return &refusal{reason: Denied, claimed: name}
	case !allowed:
		return &refusal{reason: Mismatch, claimed: name}
	}
	return nil
}
