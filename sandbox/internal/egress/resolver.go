package egress

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

const (
	resolverAddress = "127.0.0.53"
	// maxMessage is the size that every client can take. No answer is larger, so none retries over TCP.
	maxMessage = 512
)

// A resolver answers the sandbox's lookups from the rules alone.
type resolver struct {
	gate *Gate
	// These describe the last refusal that was reported.
	refusedName  string
	refusedTypes map[dnsmessage.Type]bool
	refusedAt    time.Time
}

func (g *Gate) startResolver() error {
	at := netip.AddrPortFrom(netip.MustParseAddr(resolverAddress), 53)
	file, err := g.socket(unix.AF_INET, unix.SOCK_DGRAM, 0, func(fd int) error { return unix.Bind(fd, sockaddr(at)) })
	if err != nil {
		return fmt.Errorf("starting the resolver: %w", err)
	}
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return fmt.Errorf("starting the resolver: %w", err)
	}
	return g.serve(conn, func() {
		r := resolver{gate: g}
		query := make([]byte, maxMessage)
		for {
			n, client, err := conn.ReadFrom(query)
			if err != nil {
				if !g.pause() {
					return
				}
			} else if reply := r.reply(query[:n]); reply != nil {
				// A client whose answer is lost asks again.
				_, _ = conn.WriteTo(reply, client)
			}
		}
	})
}

// reply returns nil for what is not a query.
func (r *resolver) reply(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, RecursionDesired: header.RecursionDesired,
		// Without the last two, glibc and Go take an empty answer for a broken server.
		Response: true, Authoritative: true, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil {
		reply.RCode = dnsmessage.RCodeFormatError
	} else if reply.Questions = []dnsmessage.Question{question}; header.OpCode != 0 || question.Class != dnsmessage.ClassINET {
		reply.RCode = dnsmessage.RCodeNotImplemented
	} else {
		reply.Answers, reply.RCode = r.answer(question)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

func (r *resolver) answer(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	name, ok := canonicalName(q.Name.String())
	// Programs make reverse lookups in passing, and no rule would give them an answer.
	if !ok || strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa") {
		return nil, dnsmessage.RCodeNameError
	}
	if err := checkName(r.gate.opts.Rules(), name, 0); err != nil {
		if now := time.Now(); !r.isSameLookup(name, q.Type, now) {
			r.gate.report(Event{Kind: Lookup, Host: name, Start: now}, err)
		}
		return nil, dnsmessage.RCodeNameError
	}
	if q.Type != dnsmessage.TypeA {
		return nil, dnsmessage.RCodeSuccess
	}
	// The lifetime is 0, so that a client which heeds it never holds an address that the table has dropped.
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
		Body:   &dnsmessage.AResource{A: r.gate.names.address(name).As4()},
	}}, dnsmessage.RCodeSuccess
}

// isSameLookup recognises the further queries (A, AAAA, HTTPS) that one lookup of a refused name makes.
func (r *resolver) isSameLookup(name string, typ dnsmessage.Type, now time.Time) bool {
	if name == r.refusedName && !r.refusedTypes[typ] && now.Sub(r.refusedAt) < time.Second {
		r.refusedTypes[typ] = true
		return true
	}
	r.refusedName, r.refusedTypes, r.refusedAt = name, map[dnsmessage.Type]bool{typ: true}, now
	return false
}
