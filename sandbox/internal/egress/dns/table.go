package dns

import (
	"net/netip"
	"sync"
)

const (
	fakeBits  = 9
	fakeCount = 1 << (32 - fakeBits)
	// namesPerGeneration bounds a Table, which holds two generations, against a job that invents names.
	namesPerGeneration = 4096
)

// FakeIPs returns the range of the fake IPs, 127.128.0.0/9. That leaves jobs 127.0.0.2 and its like.
func FakeIPs() netip.Prefix { return netip.PrefixFrom(fakeIP(0), fakeBits) }

func fakeIP(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 128 | byte(n>>16), byte(n >> 8), byte(n)})
}

type generation struct {
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
}

// A Table pairs names with fake IPs, and forgets the pairs that go longest unused. The zero Table is empty.
type Table struct {
	mu sync.Mutex
	// Each use puts a pair in young. When young is full it becomes old, and what old held is forgotten.
	young, old generation
	// last is the number of the fake IP that was given out last.
	last uint32
}

// address returns the fake IP of name, and assigns one if need be.
func (t *Table) address(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if addr, ok := t.young.addresses[name]; ok {
		return addr
	}
	addr, ok := t.old.addresses[name]
	for !ok {
		// This skips the range's last address, which is the broadcast address of 127.0.0.0/8.
		t.last = t.last%(fakeCount-2) + 1
		addr = fakeIP(t.last)
		ok = t.young.names[addr] == "" && t.old.names[addr] == ""
	}
	t.keep(name, addr)
	return addr
}

// Name returns the name that addr stands for.
func (t *Table) Name(addr netip.Addr) (string, bool) {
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

// keep puts a pair in the young generation. t.mu must be held.
func (t *Table) keep(name string, addr netip.Addr) {
	if t.young.names == nil || len(t.young.names) == namesPerGeneration {
		t.old, t.young = t.young, generation{map[string]netip.Addr{}, map[netip.Addr]string{}}
	}
	t.young.addresses[name], t.young.names[addr] = addr, name
}
