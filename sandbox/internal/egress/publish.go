package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
)

// Publish leads hostPort of the host's 127.0.0.1 to port of the sandbox's 127.0.0.1 or ::1, until the gate closes.
// If hostPort is taken, the error matches syscall.EADDRINUSE. The gate goes on working after any error.
func (g *Gate) Publish(hostPort, port uint16) error {
	at := netip.AddrPortFrom(loopbackAddresses()[0], hostPort)
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at))
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("cannot publish port %d on %v: %w; choose another, as HOSTPORT:%d",
			port, at, unix.EADDRINUSE, port)
	}
	if err != nil {
		return fmt.Errorf("cannot publish port %d: %w", port, err)
	}
	return g.serve(listener, "accepting on a published port", func() error {
		client, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		e := Event{Kind: Inbound, Host: at.Addr().String(), Port: hostPort, Start: time.Now()}
		if err := g.opts.Limit.take(); err != nil {
			g.report(e, err)
			sockets.Reset(client)
			return nil
		}
		g.tasks.Go("connecting to a published port", func() {
			defer g.opts.Limit.release()
			g.connectInbound(e, client, port)
		})
		return nil
	})
}

// connectInbound connects a client on the host to port in the sandbox, relays the connection, and reports it.
func (g *Gate) connectInbound(e Event, client *net.TCPConn, port uint16) {
	var server *net.TCPConn
	err := g.tasks.Try("connecting to a published port", func() (err error) {
		server, e.Address, err = g.dialLocalhost(port)
		return err
	})
	if err != nil {
		g.report(e, err)
		sockets.Reset(client)
		return
	}
	g.finish(e, server, client, func() outcome { return g.relay(server, client, (*stream).CopyAll) })
}

// dialLocalhost tries both addresses of the sandbox's localhost. If neither answers, it returns the first error.
func (g *Gate) dialLocalhost(port uint16) (*net.TCPConn, netip.Addr, error) {
	ctx, cancel := context.WithTimeout(g.ctx, dialTimeout)
	defer cancel()
	var first error
	for _, addr := range loopbackAddresses() {
		conn, err := g.inside.DialTCP(ctx, netip.AddrPortFrom(addr, port))
		if err == nil {
			return conn, addr, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, netip.Addr{}, first
}
