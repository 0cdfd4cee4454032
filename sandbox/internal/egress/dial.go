package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	// headStart is how long an address is tried alone before the next joins in, as in RFC 8305.
	headStart = 250 * time.Millisecond
	// maxCandidates bounds the sockets that one connection can make the host open.
	maxCandidates = 8
	// Behind a proxy the host's resolver may never answer, and each connection waits this long for it.
	proxiedLookupTimeout = 2 * time.Second
)

// outside is all that the gate asks of the host's network, so that tests can stand in for it.
type outside struct {
	resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	dial    func(ctx context.Context, address string) (net.Conn, error)
	own     func() ([]net.Addr, error)
	// roots vouch for an https proxy. Nil means the system's.
	roots *x509.CertPool
}

func realOutside() outside {
	return outside{
		resolve: resolveOnHost,
		dial: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		own: net.InterfaceAddrs,
	}
}

// resolveOnHost uses Go's resolver, since the C library's could not be cancelled.
func resolveOnHost(ctx context.Context, name string) ([]netip.Addr, error) {
	// With the dot below, a name such as "db" would not match its line in /etc/hosts.
	if !strings.Contains(name, ".") {
		noServer := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
		if found, err := (&net.Resolver{PreferGo: true, Dial: noServer}).LookupNetIP(ctx, "ip", name); err == nil {
			return found, nil
		}
	}
	// The dot keeps search domains from turning an allowed name into another.
	return (&net.Resolver{PreferGo: true}).LookupNetIP(ctx, "ip", name+".")
}

// An upstream is a connection that leads to a target.
type upstream struct {
	conn net.Conn
	// forwarding is set if conn ends at this proxy, which takes HTTP requests one by one.
	forwarding *proxyServer
}

// dial resolves the target once, checks the addresses, and connects to one of those. It notes the way in e.
func (g *Gate) dial(t target, e *Event) (upstream, error) {
	ctx, cancel := context.WithTimeout(g.ctx, dialTimeout)
	defer cancel()
	proxy := g.opts.Proxy.serverFor(t)
	found, pinned, err := g.locate(ctx, t, proxy != nil)
	if err != nil {
		return upstream{}, err
	}
	usable, err := g.screen(t, found, pinned, proxy != nil)
	if err != nil {
		return upstream{}, err
	}
	if proxy == nil || len(usable) > 0 && !slices.ContainsFunc(usable, g.opts.Proxy.serves) {
		conn, addr, err := g.race(ctx, usable, t.port)
		e.Address = addr
		return upstream{conn: conn}, err
	}
	// A proxy is given the name, because its own rules go by names.
	host := t.name
	if pinned || host == "" {
		e.Address, host = usable[0], usable[0].String()
	}
	e.Proxy = proxy.address
	return proxy.connect(ctx, g.outside, host, t.port, pinned)
}

// locate finds no address, and no error, for a name that only the proxy may be able to resolve.
func (g *Gate) locate(ctx context.Context, t target, proxied bool) (found []netip.Addr, pinned bool, err error) {
	if t.name == "" {
		found = []netip.Addr{t.addr}
		if slices.Contains(loopbackAddresses(), t.addr) {
			// The client has been accepted on this one, so it will not try localhost's other address itself.
			found = append(found, slices.DeleteFunc(loopbackAddresses(), func(other netip.Addr) bool {
				listed, _ := t.rules.Address(other, t.port)
				return other == t.addr || !listed
			})...)
		}
		return found, false, nil
	}
	if addr, ok := t.rules.Pinned(t.name); ok {
		return []netip.Addr{addr}, true, nil
	}
	if proxied {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, proxiedLookupTimeout)
		defer cancel()
	}
	found, err = g.outside.resolve(ctx, t.name)
	if len(found) > 0 || proxied {
		return found, false, nil
	}
	// The resolver's own text would give away the address of the host's name server.
	if dns, ok := errors.AsType[*net.DNSError](err); err == nil || ok && dns.IsNotFound {
		return nil, false, fmt.Errorf("%s has no address", t.name)
	}
	return nil, false, fmt.Errorf("the host's resolver failed to look up %s", t.name)
}

// screen returns the addresses that may be dialled. A denied one refuses them all.
// So does a private one behind a proxy, which might choose it.
func (g *Gate) screen(t target, found []netip.Addr, pinned, proxied bool) (usable []netip.Addr, err error) {
	own, err := g.ownAddresses()
	if err != nil {
		return nil, err
	}
	var refused error
	for _, addr := range found {
		addr = addr.Unmap().WithZone("")
		listed, err := checkAddress(t.rules, addr, t.port, pinned)
		if err == nil && !listed && slices.ContainsFunc(forms(addr), func(form netip.Addr) bool { return own[form] }) {
			err = &refusal{reason: Private, address: addr, detail: "it is the host's own address"}
		}
		if r, ok := errors.AsType[*refusal](err); !ok {
			usable = append(usable, addr)
		} else if r.reason == Denied || proxied {
			return nil, err
		}
		refused = cmp.Or(refused, err)
	}
	if len(usable) == 0 {
		return nil, refused
	}
	return usable, nil
}

// ownAddresses is read for each connection, since a laptop's addresses change during a session.
func (g *Gate) ownAddresses() (map[netip.Addr]bool, error) {
	list, err := g.outside.own()
	if err != nil {
		return nil, fmt.Errorf("listing the host's own addresses: %w", err)
	}
	own := map[netip.Addr]bool{}
	for _, entry := range list {
		if network, ok := entry.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			own[addr.Unmap()] = true
		}
	}
	return own, nil
}

// race returns the first connection to be made, or else the first failure. There must be an address.
func (g *Gate) race(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, netip.Addr, error) {
	type result struct {
		conn net.Conn
		addr netip.Addr
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addrs = alternate(addrs)
	results := make(chan result)
	var best result
	for pending := 0; len(addrs) > 0 || pending > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			addr := addrs[0]
			addrs, next = addrs[1:], time.After(headStart)
			pending++
			go func() {
				conn, err := g.outside.dial(ctx, netip.AddrPortFrom(addr, port).String())
				results <- result{conn, addr, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			pending--
			switch {
			case r.err == nil && best.conn == nil:
				best, addrs = r, nil
				cancel()
			case r.err == nil:
				r.conn.Close()
			case !best.addr.IsValid():
				best = result{nil, r.addr, r.err}
			}
		}
	}
	return best.conn, best.addr, best.err
}

// alternate interleaves the two families, so that a broken one costs a single head start.
func alternate(addrs []netip.Addr) (mixed []netip.Addr) {
	rest := slices.Clone(addrs)
	for want4 := rest[0].Is4(); len(rest) > 0 && len(mixed) < maxCandidates; want4 = !want4 {
		i := max(0, slices.IndexFunc(rest, func(addr netip.Addr) bool { return addr.Is4() == want4 }))
		mixed = append(mixed, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	return mixed
}
