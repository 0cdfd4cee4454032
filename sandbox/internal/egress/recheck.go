package egress

import (
	"net"
	"net/netip"

	"github.com/cordon/cordon/sandbox/internal/egress/sockets"
)

// An openConnection is an outbound connection that the gate is carrying.
type openConnection struct {
	target target
	// address is where the target led, unless a proxy resolved it.
	address        netip.Addr
	client, server net.Conn
}

// track lets Recheck find a connection, until untrack is called.
func (g *Gate) track(c *openConnection) (untrack func()) {
	g.open.Store(c, nil)
	// The rules may have changed while the gate was dialling.
	g.recheck(c)
	return func() { g.open.Delete(c) }
}

// Recheck resets the open connections that the rules no longer allow. Call it when the rules have changed.
func (g *Gate) Recheck() {
	for key := range g.open.Range {
		c, _ := key.(*openConnection) // track stores nothing else.
		g.recheck(c)
	}
}

func (g *Gate) recheck(c *openConnection) {
	t := c.target
	t.rules = g.opts.Rules()
	isDenied := false
	if c.address.IsValid() {
		_, isDenied = t.rules.Address(c.address, t.port)
	}
	if isDenied || t.check() != nil {
		sockets.Reset(c.client)
		sockets.Reset(c.server)
	}
}
