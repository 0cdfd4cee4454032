// Package upstream connects from the host to the outside, directly or through the host's own proxy.
// It decides nothing: its caller has checked every name and address.
package upstream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/net/dns/dnsmessage"
)

// ErrNoResources says that a lookup failed because this process could not make a socket.
// Such a failure says nothing about the name, or about the host's name server.
var ErrNoResources = errors.New("the host is short of descriptors or memory")

// A Network is all that the gate asks of the host's network. Tests replace it with fakes.
type Network struct {
	// Resolve returns the addresses of a canonical name.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	// Records returns a canonical name's records of the type SRV, TXT or MX. Having none is not an error.
	Records func(ctx context.Context, name string, typ dnsmessage.Type) ([]dnsmessage.ResourceBody, error)
	// Dial makes a TCP connection to a host and port.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// OwnAddresses lists the addresses of the host's interfaces, with IPv4 addresses unmapped.
	OwnAddresses func() ([]netip.Addr, error)
	// Roots vouch for an https proxy. Nil means the system's.
	Roots *x509.CertPool
}

// Host returns the real network.
func Host() Network {
	var dialer net.Dialer
	return Network{
		Resolve: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return resolve(ctx, name, dialer.DialContext)
		},
		Records: records,
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		},
		OwnAddresses: ownAddresses,
	}
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// resolve uses Go's resolver, since a call of getaddrinfo cannot be cancelled. It reaches name servers through dial.
func resolve(ctx context.Context, name string, dial dialFunc) ([]netip.Addr, error) {
	// With the trailing dot that is added below, a name such as "db" would not match its line in /etc/hosts.
	if !strings.Contains(name, ".") {
		noServer := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
		hostsFile := net.Resolver{PreferGo: true, Dial: noServer}
		if found, err := hostsFile.LookupNetIP(ctx, "ip", name); err == nil {
			return found, nil
		}
	}

	// A net.DNSError keeps only the text of its cause, and a lookup in which one of the two queries failed returns no
	// error at all. So a shortage has to be noticed here.
	var isShort atomic.Bool
	resolver := net.Resolver{PreferGo: true}
	resolver.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if isShortage(err) {
			isShort.Store(true)
		}
		return conn, err
	}
	// The trailing dot keeps search domains from turning an allowed name into another.
	found, err := resolver.LookupNetIP(ctx, "ip", name+".")
	if isShort.Load() {
		return nil, fmt.Errorf("looking up %s: %w", name, ErrNoResources)
	}
	return found, err
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.ENOBUFS)
}

func ownAddresses() ([]netip.Addr, error) {
	list, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	var own []netip.Addr
	for _, entry := range list {
		network, ok := entry.(*net.IPNet)
		if !ok {
			return nil, fmt.Errorf("%v is not an IP address", entry)
		}
		addr, ok := netip.AddrFromSlice(network.IP)
		if !ok {
			return nil, fmt.Errorf("%v is not an IP address", entry)
		}
		own = append(own, addr.Unmap())
	}
	return own, nil
}
