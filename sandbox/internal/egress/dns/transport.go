package dns

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// maxDatagram is the size that every client can take over UDP. After a longer answer it retries over TCP.
	maxDatagram = 512
	// maxStreams bounds the TCP connections, and streamTimeout the wait for a query on one, or for room to answer.
	maxStreams    = 32
	streamTimeout = 10 * time.Second
)

// ServeDatagram waits for a packet on conn, and answers it if it is a query. The end of ctx ends its lookup.
func (s *Server) ServeDatagram(ctx context.Context, conn net.PacketConn) error {
	query := make([]byte, maxDatagram)
	n, client, err := conn.ReadFrom(query)
	if err != nil {
		return err
	}
	s.handle(ctx, query[:n], new(sync.WaitGroup), func(reply dnsmessage.Message) {
		packed := pack(reply, maxDatagram)
		if packed == nil {
			return
		}
		_, err := conn.WriteTo(packed, client)
		if err != nil && ctx.Err() == nil {
			s.config.Tasks.Warn("sending an answer", err)
		}
	})
	return nil
}

// ServeStream waits for a TCP connection, and has its queries answered until it or ctx ends.
func (s *Server) ServeStream(ctx context.Context, listener net.Listener) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	select {
	case s.streams <- struct{}{}:
	default:
		return conn.Close()
	}
	s.config.Tasks.Go("answering lookups over TCP", func() {
		defer func() { <-s.streams }()
		defer conn.Close()
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		defer stop()
		s.answerStream(ctx, conn)
	})
	return nil
}

// answerStream answers the queries on conn, each of which follows its length, in the order in which they are ready.
func (s *Server) answerStream(ctx context.Context, conn net.Conn) {
	var pending sync.WaitGroup
	defer pending.Wait()
	// A deadline fails to be set only on a closed connection, and then the read or the write fails too.
	send := func(reply dnsmessage.Message) {
		packed := pack(reply, math.MaxUint16)
		_ = conn.SetWriteDeadline(time.Now().Add(streamTimeout))
		// Package net does not interleave two writes.
		_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
		if err != nil {
			conn.Close()
		}
	}
	for {
		_ = conn.SetReadDeadline(time.Now().Add(streamTimeout))
		var length uint16
		if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
			return
		}
		query := make([]byte, length)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		s.handle(ctx, query, &pending, send)
	}
}

// pack returns reply in at most limit bytes. If its answers do not fit, it has none and is marked as truncated.
// It returns nil for a reply that cannot be packed, which takes a malformed name in the client's own question.
func pack(reply dnsmessage.Message, limit int) []byte {
	packed, err := reply.Pack()
	if err == nil && len(packed) > limit {
		reply.Answers, reply.Truncated = nil, true
		packed, err = reply.Pack()
	}
	if err != nil {
		return nil
	}
	return packed
}
