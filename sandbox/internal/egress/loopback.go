package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

func loopbackAddresses() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// forwardListedPorts listens on the ports of [Rules.Loopback]. The sandbox's own loopback is not
// trapped, so these are the only rules that the gate must know of in advance. A port that cannot be had is reported.
func (g *Gate) forwardListedPorts() {
	seen := map[netip.AddrPort]bool{}
	for _, at := range g.opts.Rules().Loopback() {
		if seen[at] || isStandIn(at.Addr()) {
			continue
		}
		seen[at] = true
		// The last two errors come from ::1 where there is no IPv6.
		if err := g.forwardLoopback(at); err != nil && !isUnsupported(err) && !errors.Is(err, unix.EADDRNOTAVAIL) {
			g.report(Event{Kind: Connection, Host: at.Addr().String(), Port: at.Port(), Start: time.Now()}, err)
		}
	}
}

func (g *Gate) forwardLoopback(at netip.AddrPort) error {
	listener, err := g.listenInside(at, func(int) error { return nil })
	if err != nil {
		return err
	}
	return g.serve(listener, func() {
		g.acceptAll(listener, func(conn *net.TCPConn) {
			g.admit(at, caller{
				accept: func() (*net.TCPConn, error) { return conn, nil },
				reject: func() { reset(conn) },
				done:   func() {},
			})
		})
	})
}

// Publish leads hostPort of the host's 127.0.0.1 to port of the sandbox's 127.0.0.1 or ::1, until the gate closes.
// If hostPort is taken, the error matches syscall.EADDRINUSE. The gate works on after any error.
func (g *Gate) Publish(hostPort, port uint16) error {
	at := netip.AddrPortFrom(loopbackAddresses()[0], hostPort)
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at))
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("cannot publish port %d on %v: %w; choose another, as HOSTPORT:%d", port, at, unix.EADDRINUSE, port)
	} else if err != nil {
		return fmt.Errorf("cannot publish port %d: %w", port, err)
	}
	return g.serve(listener, func() {
		g.acceptAll(listener, func(visitor *net.TCPConn) {
			e := Event{Kind: Inbound, Host: at.Addr().String(), Port: hostPort, Start: time.Now()}
			if !g.opts.Limit.take() {
				g.report(e, &refusal{reason: TooMany})
				reset(visitor)
				return
			}
			g.running.Go(func() {
				defer g.opts.Limit.release()
				g.leadIn(e, visitor, port)
			})
		})
	})
}

func (g *Gate) leadIn(e Event, visitor *net.TCPConn, port uint16) {
	ctx, cancel := context.WithTimeout(g.ctx, dialTimeout)
	defer cancel()
	var first error
	for _, addr := range loopbackAddresses() {
		server, err := g.dialInside(ctx, netip.AddrPortFrom(addr, port))
		if err == nil {
			e.Address = addr
			g.relay(e, server, visitor, (*stream).copyAll)
			return
		} else if first == nil {
			first = err
		}
	}
	g.report(e, first)
	reset(visitor)
}
