package egress

import (
	"net/netip"
	"strings"
	"sync"
)

const (
	// Stand-ins come from the upper half of 127/8, which leaves jobs 127.0.0.2 and its like.
	standInBits  = 9
	standInCount = 1 << (32 - standInBits)
	// namesPerGeneration bounds the table, which holds two generations, against a job that invents names.
	namesPerGeneration = 4096
)

func standIn(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 128 | byte(n>>16), byte(n >> 8), byte(n)})
}

func isStandIn(addr netip.Addr) bool { return netip.PrefixFrom(standIn(0), standInBits).Contains(addr) }

type generation struct {
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
}

// A nameTable pairs names with stand-in addresses, and forgets the pairs that go longest unused.
type nameTable struct {
	mu         sync.Mutex
	young, old generation
	last       uint32
}

func (t *nameTable) address(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if addr, ok := t.young.addresses[name]; ok {
		return addr
	}
	addr, ok := t.old.addresses[name]
	for !ok {
		// The range's last address is the broadcast address of 127/8.
		t.last = t.last%(standInCount-2) + 1
		addr = standIn(t.last)
		ok = t.young.names[addr] == "" && t.old.names[addr] == ""
	}
	t.keep(name, addr)
	return addr
}

func (t *nameTable) name(addr netip.Addr) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name, ok := t.young.names[addr]; ok {
		return name, true
	}
	name, ok := t.old.names[addr]
	if ok {
		t.keep(name, addr)
	}
	return name, ok
}

func (t *nameTable) keep(name string, addr netip.Addr) {
	if t.young.names == nil || len(t.young.names) == namesPerGeneration {
		t.old, t.young = t.young, generation{map[string]netip.Addr{}, map[netip.Addr]string{}}
	}
	t.young.addresses[name], t.young.names[addr] = addr, name
}

// canonicalName returns the one spelling of a host name that rules, resolvers and proxies get to see.
func canonicalName(text string) (string, bool) {
	const maxName, maxLabel = 253, 63
	text = strings.TrimSuffix(text, ".")
	if len(text) > maxName || !consistsOf(text, "-_.") {
		return "", false
	}
	name, last := strings.ToLower(text), ""
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxLabel {
			return "", false
		}
	}
	// A resolver or a proxy would take 2130706433 or 0x7f.1 for an address.
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", false
	}
	return name, true
}

// consistsOf reports whether text has only ASCII letters, digits and the given marks.
func consistsOf(text, marks string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(marks, c)
	})
}
