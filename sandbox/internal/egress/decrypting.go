package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/decrypt"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// SecretRules are Rules under which some hosts have secrets.
type SecretRules interface {
	Rules
	// KeyringFor is asked about each host that a client is about to talk to: a name or, if that is empty, an address.
	// It returns nil unless that port has a secret.
	KeyringFor(name string, addr netip.Addr, port uint16) *decrypt.Keyring
}

func keyringFor(rules Rules, name string, addr netip.Addr, port uint16) *decrypt.Keyring {
	if secrets, ok := rules.(SecretRules); ok {
		return secrets.KeyringFor(name, addr, port)
	}
	return nil
}

// handlerFor chooses the handler of a connection that has been dialled. e is its event so far.
func (g *Gate) handlerFor(t target, e Event) handler {
	if keyring := keyringFor(t.rules, t.name, t.addr, t.port); keyring != nil {
		return decrypting{g, keyring, e}
	}
	return passthrough{g}
}

// decrypting is the handler for a host that has a secret.
type decrypting struct {
	gate    *Gate
	keyring *decrypt.Keyring
	event   Event
}

var errIdle = errors.New("the connection was idle")

func (d decrypting) carry(t target, client *net.TCPConn, server upstream.Conn) outcome {
	g := d.gate
	useReno(client)
	ctx, cancel := context.WithCancelCause(g.ctx)
	defer cancel(nil)
	if g.opts.IdleTimeout > 0 {
		g.tasks.Go("watching for idleness", func() { cancel(awaitIdle(ctx, client, g.opts.IdleTimeout)) })
	}
	ended := decrypt.Serve(ctx, client, decrypt.Options{
		Keyring: d.keyring, Name: t.name, Addr: t.addr, Port: t.port, Roots: g.outside.Roots, Tasks: g.tasks,
		First:  decrypt.Dialled{Conn: server, IsLoopback: staysOnHost(d.event)},
		Dial:   func(isExtra bool) (decrypt.Dialled, error) { return d.dialAgain(t, isExtra) },
		Report: d.report,
	})
	return outcome{
		sent: ended.Sent, received: ended.Received, err: asError(ended.Problem),
		isIdle:          errors.Is(context.Cause(ctx), errIdle),
		innerIsComplete: ctx.Err() == nil && !ended.IsCutShort, outerIsComplete: true,
	}
}

// awaitIdle returns errIdle once conn has carried nothing for the timeout, or nil when ctx ends.
func awaitIdle(ctx context.Context, conn *net.TCPConn, timeout time.Duration) error {
	for left := timeout; left > 0; left = timeout - idleTime(conn) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(left):
		}
	}
	return errIdle
}

func staysOnHost(dialled Event) bool { return dialled.Proxy == "" && dialled.Address.IsLoopback() }

// dialAgain makes one more connection to the target. An extra one counts against the limit until it is released.
func (d decrypting) dialAgain(t target, isExtra bool) (decrypt.Dialled, error) {
	g := d.gate
	var limit *Limit
	if isExtra {
		limit = g.opts.Limit
	}
	if err := limit.take(); err != nil {
		full, _ := errors.AsType[*refusal](err) // take returns nothing else.
		detail := cmp.Or(full.detail, "the session has as many connections open as network.max_connections allows")
		return decrypt.Dialled{}, &decrypt.Problem{Cause: decrypt.TooMany, Detail: detail}
	}
	var e Event
	var conn upstream.Conn
	// This runs on a goroutine of package net/http, where a panic would end the process.
	err := g.tasks.Try("connecting", func() (err error) {
		conn, err = g.dial(t, &e)
		return err
	})
	if err != nil {
		limit.release()
		return decrypt.Dialled{}, err
	}
	return decrypt.Dialled{Conn: conn, IsLoopback: staysOnHost(e), Release: limit.release}, nil
}

func (d decrypting) report(r decrypt.Request) {
	e := d.event
	e.Kind, e.Start = Request, r.Start
	e.Method, e.Path, e.Status, e.Secrets = r.Method, r.Path, r.Status, strings.Join(r.Secrets, ",")
	if r.Problem != nil && r.Problem.Secret != "" {
		e.Secrets = r.Problem.Secret
	}
	d.gate.report(e, asError(r.Problem))
}

// asError returns nil for a nil problem.
func asError(p *decrypt.Problem) error {
	if p == nil {
		return nil
	}
	return &refusal{reason: Reason(p.Cause), requestedHost: p.RequestedHost, detail: p.Detail}
}
