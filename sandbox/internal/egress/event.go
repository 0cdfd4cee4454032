package egress

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"
)

// A Kind says what an event is about.
type Kind string

// The kinds of event.
const (
	Lookup     Kind = "lookup" // only refused ones are reported
	Connection Kind = "connection"
	Inbound    Kind = "inbound"  // a connection to a published port
	Overflow   Kind = "overflow" // carries only Dropped, when the gate closes
)

// A Reason says why something was refused, or did not end normally.
type Reason string

// These reasons are refusals.
const (
	NotAllowed Reason = "not_allowed"     // no entry allows the host on this port
	Denied     Reason = "denied"          // network.deny has the host, or else Address, or else Claimed
	Private    Reason = "private_address" // Address is not public, and not listed
	Mismatch   Reason = "host_mismatch"   // the client named Claimed in TLS or HTTP
	Unreadable Reason = "unreadable"      // the gate could not tell which host the client was naming
	Forgotten  Reason = "unknown_address" // a stand-in address that the resolver does not know
	TooMany    Reason = "too_many_connections"
	PortClash  Reason = "port_clash" // a job holds a port that the gate needs
)

// These reasons concern connections that were allowed.
const (
	Failed Reason = "failed" // it could not be made
	Idle   Reason = "idle"
)

// An Event records a connection or a refused lookup. Host and Claimed hold only letters, digits and "-_.:".
type Event struct {
	Kind Kind
	// Host is the name or address that the client asked for, and Port its port, which a lookup lacks.
	// For Inbound they are the host's end.
	Host string
	Port uint16
	// Address is the one that was dialled or refused. It is unset where the proxy resolved the name.
	Address netip.Addr
	// Proxy is the host and port of the upstream proxy, if one was used.
	Proxy   string
	Claimed string
	// Reason is empty for a connection that was allowed and ran its course. Detail adds to it, for people.
	Reason Reason
	Detail string
	// Sent counts the bytes that left the sandbox, and Received those that entered.
	Sent, Received int64
	Start          time.Time
	Duration       time.Duration
	// Dropped counts earlier refusals that came too fast to be reported.
	Dropped int64
}

// Refused reports whether the gate was the obstacle.
func (e Event) Refused() bool { return e.Reason != "" && e.Reason != Failed && e.Reason != Idle }

// AllowHost returns the value of --allow-host that lifts a refusal for [NotAllowed], and otherwise "".
func (e Event) AllowHost() string {
	switch {
	case e.Reason != NotAllowed:
		return ""
	case e.Port == 0 || isWebPort(e.Port):
		return e.Host
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// A refusal is an error that is the gate's own decision.
type refusal struct {
	reason  Reason
	address netip.Addr
	claimed string
	detail  string
}

func (r *refusal) Error() string { return string(r.reason) + ": " + r.detail }

func unreadable(detail string) error { return &refusal{reason: Unreadable, detail: detail} }

// report completes e with err, which may be nil, and hands it over.
func (g *Gate) report(e Event, err error) {
	if r, ok := errors.AsType[*refusal](err); ok {
		e.Reason, e.Claimed, e.Detail = r.reason, r.claimed, r.detail
		if r.address.IsValid() {
			e.Address = r.address
		}
	} else if err != nil {
		e.Reason, e.Detail = Failed, err.Error()
	}
	now := time.Now()
	e.Duration = now.Sub(e.Start)
	// What carried data is always recorded, or a flood could hide a transfer.
	if e.Refused() && e.Sent == 0 && e.Received == 0 && !g.throttle.admit(now) {
		return
	}
	e.Dropped = g.throttle.takeDropped()
	g.opts.Report(e)
}

// Refusals cost a job nothing, so these bounds keep it from filling the log with them.
const (
	refusalBurst    = 100
	refusalInterval = 100 * time.Millisecond
)

type throttle struct {
	mu sync.Mutex
	// paidUntil is when the refusals admitted so far would have been, at one to each interval.
	paidUntil time.Time
	dropped   int64
}

func (t *throttle) admit(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paidUntil.Before(now) {
		t.paidUntil = now
	}
	if t.paidUntil.Sub(now) >= refusalBurst*refusalInterval {
		t.dropped++
		return false
	}
	t.paidUntil = t.paidUntil.Add(refusalInterval)
	return true
}

func (t *throttle) takeDropped() (n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, t.dropped = t.dropped, 0
	return n
}
