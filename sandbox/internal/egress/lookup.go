package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
)

// RecordType is the reason for an empty answer to an allowed name, where the gate did not look for its records.
const RecordType Reason = "record_type"

func (g *Gate) startDNS() error {
	server := dns.NewServer(dns.Config{
		Table: &g.names, Records: g.lookUpRecords, Refused: g.refuseLookup, Tasks: g.tasks,
		Check: func(name string) error { return checkName(g.opts.Rules(), name, 0) },
	})
	at := netip.AddrPortFrom(netip.MustParseAddr(dns.Address), 53)
	conn, err := g.inside.ListenUDP(at)
	if err != nil {
		return fmt.Errorf("starting the resolver: %w", err)
	}
	err = g.serve(conn, "answering a lookup", func() error { return server.ServeDatagram(g.ctx, conn) })
	if err != nil {
		return err
	}
	listener, err := g.inside.ListenTCP(at, nil)
	if errors.Is(err, unix.EADDRINUSE) {
		// No job runs yet, so the operator has allowed this very port of the host's loopback, and it leads there.
		return nil
	}
	if err != nil {
		return fmt.Errorf("starting the resolver: %w", err)
	}
	return g.serve(listener, "accepting a lookup", func() error { return server.ServeStream(g.ctx, listener) })
}

func (g *Gate) refuseLookup(name string, err error) {
	if errors.Is(err, dns.ErrType) {
		err = &refusal{reason: RecordType, detail: err.Error()}
	}
	g.report(Event{Kind: Lookup, Host: name, Start: time.Now()}, err)
}

// lookUpRecords asks the host's name server about a name whose host is allowed, and reports that it did.
func (g *Gate) lookUpRecords(ctx context.Context, name string, typ dnsmessage.Type) ([]dnsmessage.ResourceBody, error) {
	e, rules := Event{Kind: Lookup, Host: name, Start: time.Now()}, g.opts.Rules()
	// The operator's own address for a name takes the place of all that the DNS says about it.
	if _, isPinned := rules.Pinned(dns.ServiceHost(name)); isPinned {
		return nil, nil
	}
	if _, isDenied := rules.Name(name, 0); isDenied {
		g.report(e, &refusal{reason: Denied})
		return nil, nil
	}
	if g.opts.AddressesOnly {
		g.report(e, &refusal{reason: RecordType, detail: "network.dns is set to addresses"})
		return nil, nil
	}
	found, err := g.outside.Records(ctx, name, typ)
	if err != nil {
		// The text of err would give the job the address of the host's name server.
		err = fmt.Errorf("the host's resolver failed to look up %s", name)
	}
	g.report(e, err)
	return found, err
}
