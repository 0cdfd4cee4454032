package egress

import (
	"errors"
	"net"

	"github.com/cordon/cordon/sandbox/internal/egress/inspect"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// passthrough is the handler that relays a connection without decrypting it, and checks the host that it requests.
type passthrough struct{ gate *Gate }

func (p passthrough) carry(t target, client *net.TCPConn, server upstream.Conn) outcome {
	return p.gate.relay(client, server.Socket, func(out *stream) error {
		return asRefusal(inspect.Copy(out, inspect.Target{
			Name: t.name, Addr: t.addr, Port: t.port, CheckName: t.checkRequestedName,
			ViaProxy: server.IsForwarded, ProxyAuthorization: server.Authorization,
		}))
	})
}

// asRefusal turns the findings of package inspect into refusals, and leaves any other error alone.
func asRefusal(err error) error {
	if unreadable, ok := errors.AsType[inspect.UnreadableError](err); ok {
		return &refusal{reason: Unreadable, detail: string(unreadable)}
	}
	if mismatch, ok := errors.AsType[*inspect.MismatchError](err); ok {
		return &refusal{reason: Mismatch, requestedHost: mismatch.Host, detail: mismatch.Detail}
	}
	return err
}
