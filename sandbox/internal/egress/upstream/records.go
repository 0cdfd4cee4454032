package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"golang.org/x/net/dns/dnsmessage"
)

// records asks the host's name server for the SRV, TXT or MX records of a canonical name.
func records(ctx context.Context, name string, typ dnsmessage.Type) (found []dnsmessage.ResourceBody, err error) {
	lookUp, ok := map[dnsmessage.Type]func(context.Context, *net.Resolver, string) ([]dnsmessage.ResourceBody, error){
		dnsmessage.TypeSRV: lookUpSRV, dnsmessage.TypeTXT: lookUpTXT, dnsmessage.TypeMX: lookUpMX,
	}[typ]
	if !ok {
		return nil, fmt.Errorf("records of the type %v cannot be looked up", typ)
	}
	// Go's resolver heeds a context's deadline once it waits for an answer, but not its cancellation.
	resolver := &net.Resolver{PreferGo: true}
	resolver.Dial = func(dialCtx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialCtx, network, address)
		if err == nil {
			context.AfterFunc(dialCtx, func() { conn.Close() })
		}
		return conn, err
	}
	// The trailing dot keeps search domains from turning an allowed name into another.
	found, err = lookUp(ctx, resolver, name+".")
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return nil, nil
	}
	return found, err
}

func lookUpSRV(ctx context.Context, resolver *net.Resolver, name string) (found []dnsmessage.ResourceBody, _ error) {
	_, list, err := resolver.LookupSRV(ctx, "", "", name)
	for _, r := range list {
		target, nameErr := dnsmessage.NewName(r.Target)
		err = errors.Join(err, nameErr)
		found = append(found, &dnsmessage.SRVResource{
			Priority: r.Priority, Weight: r.Weight, Port: r.Port, Target: target,
		})
	}
	return found, err
}

func lookUpMX(ctx context.Context, resolver *net.Resolver, name string) (found []dnsmessage.ResourceBody, _ error) {
	list, err := resolver.LookupMX(ctx, name)
	for _, r := range list {
		host, nameErr := dnsmessage.NewName(r.Host)
		err = errors.Join(err, nameErr)
		found = append(found, &dnsmessage.MXResource{Pref: r.Pref, MX: host})
	}
	return found, err
}

// lookUpTXT cuts each record into the strings of up to 255 bytes that the DNS carries. Go's resolver has joined them.
func lookUpTXT(ctx context.Context, resolver *net.Resolver, name string) (found []dnsmessage.ResourceBody, _ error) {
	const maxString = 255
	list, err := resolver.LookupTXT(ctx, name)
	for _, text := range list {
		var parts []string
		for part := range slices.Chunk([]byte(text), maxString) {
			parts = append(parts, string(part))
		}
		if text == "" {
			parts = []string{""}
		}
		found = append(found, &dnsmessage.TXTResource{TXT: parts})
	}
	return found, err
}
