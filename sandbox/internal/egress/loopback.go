package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
)

// loopbackAddresses returns the two addresses of localhost, IPv4 first.
func loopbackAddresses() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// forwardListedPorts listens in the sandbox on the ports of [Rules.Loopback], which lead to the host's loopback.
// The sandbox's own loopback is not intercepted, so these are the only rules that the gate must know in advance.
func (g *Gate) forwardListedPorts() error {
	seen := map[netip.AddrPort]bool{}
	for _, at := range g.opts.Rules().Loopback() {
		if seen[at] || dns.FakeIPs().Contains(at.Addr()) {
			continue
		}
		seen[at] = true
		err := g.forwardPort(at)
		switch {
		case errors.Is(err, unix.EADDRINUSE):
			e := Event{Kind: Connection, Host: at.Addr().String(), Port: at.Port(), Start: time.Now()}
			g.report(e, asPortClash(err, at.Port()))
		case at.Addr().Is6() && (sockets.IsUnsupported(err) || errors.Is(err, unix.EADDRNOTAVAIL)):
			// The sandbox has no IPv6, so no client can ask for ::1.
		case err != nil:
			// Nothing would try again, and the sandbox would lack the port for all its life.
			return fmt.Errorf("forwarding %v: %w", at, err)
		}
	}
	return nil
}

func (g *Gate) forwardPort(at netip.AddrPort) error {
	listener, err := g.inside.ListenTCP(at, nil)
	if err != nil {
		return err
	}
	return g.serve(listener, "accepting on a listed loopback port", func() error {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		g.decide(&acceptedAttempt{conn: conn, destination: at})
		return nil
	})
}

// An acceptedAttempt is an intercept.Attempt whose handshake is already over. It can be refused only with a reset.
type acceptedAttempt struct {
	conn        *net.TCPConn
	destination netip.AddrPort
	isAdmitted  bool
}

func (a *acceptedAttempt) Destination() netip.AddrPort { return a.destination }

func (a *acceptedAttempt) Admit(context.Context) (*net.TCPConn, error) {
	a.isAdmitted = true
	return a.conn, nil
}

func (a *acceptedAttempt) Close() {
	if !a.isAdmitted {
		sockets.Reset(a.conn)
	}
}
