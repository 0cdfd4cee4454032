// Package dns is the name server that a sandbox sees.
//
// It asks no other server, so a query cannot carry data out. An allowed name gets a fake IP, a name of the sandbox
// itself gets its loopback address, and any other name gets NXDOMAIN. When a job connects to a fake IP, the gate finds
// the name in the [Table], and only then resolves it.
package dns

import (
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// Address is where the server listens in the sandbox, on UDP port 53.
	Address = "127.0.0.53"
	// maxMessage is the size that every client can take. No answer is larger, so no client retries over TCP.
	maxMessage = 512
)

// A Server answers queries. Only one goroutine at a time may use it. Its exported fields are required.
type Server struct {
	Table *Table
	// Check returns an error if the canonical name is not to be resolved.
	Check func(name string) error
	// Refused gets that error before the client gets its answer, once for all the queries of one lookup.
	Refused func(name string, err error)

	// These describe the last lookup that was passed to Refused.
	refusedName  string
	refusedTypes map[dnsmessage.Type]bool
	refusedAt    time.Time
}

// ServeOne waits for a packet on conn, and answers it if it is a query.
func (s *Server) ServeOne(conn net.PacketConn) error {
	query := make([]byte, maxMessage)
	n, client, err := conn.ReadFrom(query)
	if err != nil {
		return err
	}
	reply := s.reply(query[:n])
	if reply == nil {
		return nil
	}
	if _, err := conn.WriteTo(reply, client); err != nil {
		return fmt.Errorf("sending an answer: %w", err)
	}
	return nil
}

// reply returns nil for a packet that deserves no answer.
func (s *Server) reply(query []byte) []byte {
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
	question, err := parser.Question()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case header.OpCode != 0 || question.Class != dnsmessage.ClassINET:
		reply.Questions, reply.RCode = []dnsmessage.Question{question}, dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = s.answer(question)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil // Only a malformed name in the client's own question cannot be packed.
	}
	return packed
}

func (s *Server) answer(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	name, ok := CanonicalName(q.Name.String())
	// Programs make reverse lookups in passing. No rule could give those an answer, so they are not reported.
	if !ok || strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa") {
		return nil, dnsmessage.RCodeNameError
	}
	err := s.Check(name)
	if err != nil && isLocal(name) {
		return loopbackAnswer(q), dnsmessage.RCodeSuccess
	}
	if err != nil {
		s.refuse(name, q.Type, err)
		return nil, dnsmessage.RCodeNameError
	}
	if q.Type != dnsmessage.TypeA {
		return nil, dnsmessage.RCodeSuccess
	}
	// The TTL is 0, so that a client which heeds it never holds an address that the table has forgotten.
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
		Body:   &dnsmessage.AResource{A: s.Table.address(name).As4()},
	}}, dnsmessage.RCodeSuccess
}

// refuse calls s.Refused, unless the query belongs to the last refused lookup. One lookup asks for several types
// (A, AAAA, HTTPS) of one name within a second.
func (s *Server) refuse(name string, typ dnsmessage.Type, err error) {
	now := time.Now()
	if name == s.refusedName && !s.refusedTypes[typ] && now.Sub(s.refusedAt) < time.Second {
		s.refusedTypes[typ] = true
		return
	}
	s.refusedName, s.refusedTypes, s.refusedAt = name, map[dnsmessage.Type]bool{typ: true}, now
	s.Refused(name, err)
}
