// Package dns is the name server that a sandbox sees.
//
// An allowed name gets a fake IP, a name of the sandbox itself gets its loopback address, and any other name gets
// NXDOMAIN. When a job connects to a fake IP, the gate finds the name in the [Table], and only then resolves it.
//
// No packet of a job is forwarded. For SRV, TXT and MX records the gate makes a lookup of its own, from the allowed
// name and the type alone, so the rest of a query cannot carry data out.
package dns

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

const (
	// Address is where the server listens in the sandbox, on port 53.
	Address = "127.0.0.53"
	// maxLookups bounds the lookups that wait for the host's name server, and lookupTimeout each wait.
	maxLookups    = 32
	lookupTimeout = 10 * time.Second
)

// ErrType says that the server does not look up records of the type that was asked for.
var ErrType = errors.New("only SRV, TXT and MX records are looked up, besides addresses")

// A Config says how to answer. Every field is required, and its functions are called from many goroutines.
type Config struct {
	Table *Table
	// Check returns an error if the canonical name is not to be resolved.
	Check func(name string) error
	// Refused gets that error, or ErrType, before the client gets its answer, once for all the queries of one lookup.
	Refused func(name string, err error)
	// Records returns the SRV, TXT or MX records of a name that has passed Check. It may block until ctx ends.
	Records func(ctx context.Context, name string, typ dnsmessage.Type) ([]dnsmessage.ResourceBody, error)
	// Tasks runs the server's goroutines.
	Tasks *task.Group
}

// A Server answers queries. It is safe for concurrent use.
type Server struct {
	config Config
	// lookups and streams hold a value for each call of Records, and each TCP connection, that is under way.
	lookups, streams chan struct{}

	// mu guards the description of the last lookup that was passed to Refused.
	mu           sync.Mutex
	refusedName  string
	refusedTypes map[dnsmessage.Type]bool
	refusedAt    time.Time
}

// NewServer returns a server that listens nowhere yet.
func NewServer(config Config) *Server {
	return &Server{config: config, lookups: make(chan struct{}, maxLookups), streams: make(chan struct{}, maxStreams)}
}

// handle calls send with the reply to query, unless the packet deserves none. If the reply needs the host's name
// server, that happens in a goroutine which pending counts, so that a slow answer holds up no other.
func (s *Server) handle(ctx context.Context, query []byte, pending *sync.WaitGroup, send func(dnsmessage.Message)) {
	reply, ok := startReply(query)
	if !ok {
		return
	}
	name := ""
	if reply.RCode == dnsmessage.RCodeSuccess {
		name = s.answer(&reply)
	}
	if name == "" {
		send(reply)
		return
	}
	select {
	case s.lookups <- struct{}{}:
	default:
		reply.RCode = dnsmessage.RCodeServerFailure
		send(reply)
		return
	}
	pending.Add(1)
	s.config.Tasks.Go("looking up records", func() {
		defer pending.Done()
		defer func() { <-s.lookups }()
		s.lookUp(ctx, name, &reply)
		send(reply)
	})
}

// startReply returns a reply without answers. If its code is a success, it has one question.
func startReply(query []byte) (reply dnsmessage.Message, ok bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return reply, false
	}
	reply.Header = dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, RecursionDesired: header.RecursionDesired,
		// Without the last two, glibc and Go take an empty answer for a broken server.
		Response: true, Authoritative: true, RecursionAvailable: true,
	}
	question, err := parser.Question()
	if err != nil {
		reply.RCode = dnsmessage.RCodeFormatError
		return reply, true
	}
	reply.Questions = []dnsmessage.Question{question}
	if header.OpCode != 0 || question.Class != dnsmessage.ClassINET {
		reply.RCode = dnsmessage.RCodeNotImplemented
	}
	return reply, true
}

// answer completes reply, or else returns the name whose records are to be looked up for it.
func (s *Server) answer(reply *dnsmessage.Message) (toLookUp string) {
	q := reply.Questions[0]
	name, ok := CanonicalName(q.Name.String())
	// Programs make reverse lookups in passing. No rule could give those an answer, so they are not reported.
	if !ok || strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa") {
		reply.RCode = dnsmessage.RCodeNameError
		return ""
	}
	// The records of a service belong to its host, and are allowed with it. An address is never a service's.
	host, isRecord := name, q.Type == dnsmessage.TypeSRV || q.Type == dnsmessage.TypeTXT || q.Type == dnsmessage.TypeMX
	if isRecord {
		host = ServiceHost(name)
	}
	err := s.config.Check(host)
	switch {
	case err != nil && isLocal(host):
		reply.Answers = loopbackAnswer(q)
	case err != nil:
		s.refuse(host, q.Type, err)
		reply.RCode = dnsmessage.RCodeNameError
	case q.Type == dnsmessage.TypeA:
		reply.Answers = answers(q, &dnsmessage.AResource{A: s.config.Table.address(name).As4()})
	case isLocal(host), isAskedInPassing(q.Type):
	case isRecord:
		return name
	default:
		s.refuse(name, q.Type, ErrType)
	}
	return ""
}

// isAskedInPassing reports whether a client that asks for the type only wants to connect, which the A record serves.
func isAskedInPassing(typ dnsmessage.Type) bool {
	return typ == dnsmessage.TypeAAAA || typ == dnsmessage.TypeCNAME ||
		typ == dnsmessage.TypeHTTPS || typ == dnsmessage.TypeSVCB
}

func (s *Server) lookUp(ctx context.Context, name string, reply *dnsmessage.Message) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	q := reply.Questions[0]
	found, err := s.config.Records(ctx, name, q.Type)
	if err != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
		return
	}
	reply.Answers = answers(q, found...)
}

// answers gives every record a TTL of 0, so that a client which heeds it never holds an address that the table has
// forgotten.
func answers(q dnsmessage.Question, bodies ...dnsmessage.ResourceBody) (list []dnsmessage.Resource) {
	for _, body := range bodies {
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		list = append(list, dnsmessage.Resource{Header: header, Body: body})
	}
	return list
}

// refuse calls Refused, unless the query belongs to the last refused lookup. One lookup asks for several types
// (A, AAAA, HTTPS) of one name within a second.
func (s *Server) refuse(name string, typ dnsmessage.Type, err error) {
	now := time.Now()
	s.mu.Lock()
	isNew := name != s.refusedName || s.refusedTypes[typ] || now.Sub(s.refusedAt) >= time.Second
	if isNew {
		s.refusedName, s.refusedTypes, s.refusedAt = name, map[dnsmessage.Type]bool{}, now
	}
	s.refusedTypes[typ] = true
	s.mu.Unlock()
	if isNew {
		s.config.Refused(name, err)
	}
}
