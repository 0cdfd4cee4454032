package egress

import (
	"net/netip"
	"slices"
	"sync"
)

// reserved lists the ranges that are not public. Nor is any IPv6 address outside 2000::/3, except under NAT64.
var reserved = sync.OnceValue(func() (ranges []netip.Prefix) {
	for _, text := range []string{
		"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", // this host, and its link
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", // private, and carriers' NAT
		"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", // protocols, relays and benchmarks
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // documentation
		"224.0.0.0/3",      // multicast, reserved and broadcast
		"168.63.129.16/32", // Azure's service for its guests, at a public address
		"2001::/23",        // protocols, Teredo among them
	} {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
})

// forms returns addr, and the IPv4 addresses that a translator or tunnel may pass a packet for addr on to.
func forms(addr netip.Addr) []netip.Addr {
	all := []netip.Addr{addr}
	b := addr.As16()
	at := func(i int) netip.Addr { return netip.AddrFrom4([4]byte(b[i:])) }
	switch {
	case addr.Is4():
	case isNAT64(addr):
		all = append(all, at(12))
	case [2]byte(b[:]) == [2]byte{0x20, 0x02}: // 6to4
		all = append(all, at(2))
	case [4]byte(b[:]) == [4]byte{0x20, 0x01, 0, 0}: // Teredo embeds its server, and its client inverted.
		all = append(all, at(4), netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}))
	case b[8]&^0x02 == 0 && [3]byte(b[9:]) == [3]byte{0, 0x5e, 0xfe}: // ISATAP
		all = append(all, at(12))
	}
	return all
}

func isNAT64(addr netip.Addr) bool {
	b := addr.As16()
	return [12]byte(b[:]) == [12]byte{0, 0x64, 0xff, 0x9b}
}

func isReserved(addr netip.Addr) bool {
	if addr.Is6() && addr.As16()[0]&0xe0 != 0x20 && !isNAT64(addr) {
		return true
	}
	return slices.ContainsFunc(reserved(), func(p netip.Prefix) bool { return p.Contains(addr) })
}

// checkAddress refuses an address that is denied, or that is reserved and neither listed nor pinned.
// The address must be unmapped and have no zone. Any of its forms can deny it, but only the address itself can list it.
func checkAddress(rules Rules, addr netip.Addr, port uint16, pinned bool) (listed bool, refused *refusal) {
	all := forms(addr)
	for _, form := range all {
		formListed, denied := rules.Address(form, port)
		if denied {
			return false, &refusal{reason: Denied, address: addr}
		}
		listed = listed || pinned || formListed && form == addr
	}
	if !listed && slices.ContainsFunc(all, isReserved) {
		return false, &refusal{reason: Private, address: addr}
	}
	return listed, nil
}
