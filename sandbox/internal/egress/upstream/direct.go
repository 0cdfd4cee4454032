package upstream

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

const (
	// headStart is how long an address is tried alone before the next one joins in.
	headStart = 250 * time.Millisecond
	// maxCandidates bounds the sockets that one connection can make the host open.
	maxCandidates = 8
)

// HappyEyeballs connects to one of addrs, which must not be empty, with staggered attempts as in RFC 8305. It returns
// the first connection to be made, or else the first failure, and in both cases the address.
//
// net.Dialer does the same only for a name that it resolves itself, but the gate must dial the very addresses
// that it checked.
func (n Network) HappyEyeballs(
	ctx context.Context, tasks *task.Group, addrs []netip.Addr, port uint16,
) (net.Conn, netip.Addr, error) {
	type result struct {
		conn net.Conn
		addr netip.Addr
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, maxCandidates)
	try := func(addr netip.Addr) {
		r := result{addr: addr}
		r.err = tasks.Try("dialling", func() (err error) {
			r.conn, err = n.Dial(ctx, netip.AddrPortFrom(addr, port).String())
			return err
		})
		results <- r
	}

	addrs = alternate(addrs)
	var best result
	for pending := 0; len(addrs) > 0 || pending > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go try(addrs[0])
			pending++
			addrs, next = addrs[1:], time.After(headStart)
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
				_ = r.conn.Close() // It came second, and carried nothing.
			case !best.addr.IsValid():
				best = result{nil, r.addr, r.err}
			}
		}
	}
	return best.conn, best.addr, best.err
}

// alternate interleaves the two address families, so that a broken family costs a single head start.
func alternate(addrs []netip.Addr) (mixed []netip.Addr) {
	rest := slices.Clone(addrs)
	for want4 := rest[0].Is4(); len(rest) > 0 && len(mixed) < maxCandidates; want4 = !want4 {
		i := max(0, slices.IndexFunc(rest, func(addr netip.Addr) bool { return addr.Is4() == want4 }))
		mixed = append(mixed, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	return mixed
}
