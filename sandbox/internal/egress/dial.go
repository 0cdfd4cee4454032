package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/inspect"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

const (
	dialTimeout = 30 * time.Second
	// Behind a proxy the host's resolver may never answer, and each connection then waits this long for it.
	proxiedLookupTimeout = 2 * time.Second
)

// dial resolves the target once, checks the addresses, and connects to one of those very addresses, so that a second
// DNS answer cannot change the destination. It records the address or the proxy in e.
func (g *Gate) dial(t target, e *Event) (upstream.Conn, error) {
	ctx, cancel := context.WithTimeout(g.ctx, dialTimeout)
	defer cancel()
	proxy := g.opts.Proxy.ServerFor(t.name, t.addr, t.port)
	found, pinned, err := g.resolve(ctx, t, proxy != nil)
	if err != nil {
		return upstream.Conn{}, err
	}
	usable, err := g.screen(t, found, pinned, proxy != nil)
	if err != nil {
		return upstream.Conn{}, err
	}
	isProxied := func(addr netip.Addr) bool { return g.opts.Proxy.Serves(addr, t.port) && g.suitsProxy(addr, t.port) }
	// A name that the host cannot resolve has no way out but the proxy, whatever its port.
	if proxy == nil || len(usable) > 0 && !slices.ContainsFunc(usable, isProxied) {
		conn, addr, err := g.outside.HappyEyeballs(ctx, g.tasks, usable, t.port)
		e.Address = addr
		if err != nil && proxy != nil && g.opts.Proxy.Serves(addr, t.port) {
			err = fmt.Errorf("%w; %s", err, proxyPassedBy)
		}
		return upstream.Conn{Socket: conn}, err
	}
	// A proxy is given the name, because its own rules go by names.
	host := t.name
	if pinned || host == "" {
		e.Address, host = usable[0], usable[0].String()
	}
	e.Proxy = proxy.Address
	return proxy.Connect(ctx, g.outside, host, t.port, pinned)
}

// suitsProxy reports whether a program on the host would be likely to use the proxy for a destination.
//
// On the host the protocol decides: curl heeds the variables, while ssh and psql do not. The gate dials before the
// client has sent anything, so it goes by the port.
func (g *Gate) suitsProxy(addr netip.Addr, port uint16) bool {
	if inspect.IsWebPort(port) || g.opts.IsProxyPort != nil && g.opts.IsProxyPort(port) {
		return true
	}
	return g.opts.Proxy.IsForEveryProtocol() && !isReserved(addr)
}

// proxyPassedBy ends the Detail of a direct connection that failed, if only its port kept it from the proxy.
const proxyPassedBy = "the host's proxy is not used for this port"

// PassedProxyBy reports whether a connection failed that network.proxy_ports would have sent through the proxy.
func (e Event) PassedProxyBy() bool {
	return e.Reason == Failed && strings.HasSuffix(e.Detail, proxyPassedBy)
}

// resolve returns the target's addresses, and whether the operator pinned them.
// It returns no address and no error for a name that only the proxy may be able to resolve.
func (g *Gate) resolve(ctx context.Context, t target, proxied bool) (found []netip.Addr, pinned bool, err error) {
	if t.name == "" {
		return withOtherLoopback(t), false, nil
	}
	if addr, ok := t.rules.Pinned(t.name); ok {
		return []netip.Addr{addr}, true, nil
	}
	if proxied {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, proxiedLookupTimeout)
		defer cancel()
	}
	found, err = g.outside.Resolve(ctx, t.name)
	// The host might have found a denied or private address, so the name must not go to the proxy unchecked.
	if errors.Is(err, upstream.ErrNoResources) {
		return nil, false, err
	}
	if len(found) > 0 || proxied {
		return found, false, nil
	}
	if dnsErr, ok := errors.AsType[*net.DNSError](err); err == nil || ok && dnsErr.IsNotFound {
		return nil, false, fmt.Errorf("%s has no address", t.name)
	}
	// The text of err would give the job the address of the host's name server.
	return nil, false, fmt.Errorf("the host's resolver failed to look up %s", t.name)
}

// withOtherLoopback returns the target's address. If that is one of localhost's two, it adds the other if that is
// listed too. The gate has already accepted the client on the first, so the client will not try the other itself.
func withOtherLoopback(t target) []netip.Addr {
	found := []netip.Addr{t.addr}
	if !slices.Contains(loopbackAddresses(), t.addr) {
		return found
	}
	for _, other := range loopbackAddresses() {
		listed, _ := t.rules.Address(other, t.port)
		if listed && other != t.addr {
			found = append(found, other)
		}
	}
	return found
}

// screen returns those of the found addresses that may be dialled. One denied address refuses them all.
// Behind a proxy so does one private address, since the proxy might choose it.
func (g *Gate) screen(t target, found []netip.Addr, pinned, proxied bool) (usable []netip.Addr, err error) {
	// The list is read for each connection, since a laptop's addresses change during a session.
	own, err := g.outside.OwnAddresses()
	if err != nil {
		return nil, fmt.Errorf("listing the host's own addresses: %w", err)
	}
	isOwn := func(addr netip.Addr) bool { return slices.Contains(own, addr) }
	var firstRefusal error
	for _, addr := range found {
		addr = addr.Unmap().WithZone("")
		listed, refused := checkAddress(t.rules, addr, t.port, pinned)
		if refused == nil && !listed && slices.ContainsFunc(forms(addr), isOwn) {
			refused = &refusal{reason: Private, address: addr, detail: "it is the host's own address"}
		}
		switch {
		case refused == nil:
			usable = append(usable, addr)
		case refused.reason == Denied || proxied:
			return nil, refused
		case firstRefusal == nil:
			firstRefusal = refused
		}
	}
	if len(usable) == 0 {
		return nil, firstRefusal
	}
	return usable, nil
}
