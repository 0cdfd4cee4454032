package decrypt

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxServerConns bounds the connections that one HTTP/2 client can cause to a server that has only HTTP/1.
	maxServerConns = 16
	// maxUnread bounds what an HTTP/2 server can send of one response while the client does not read.
	maxUnread = 2 << 20
	// maxUnusedTime is how long a server is trusted to keep a connection open on which it has heard nothing.
	maxUnusedTime = 3 * time.Second
)

// A server is the far side of one client's connection.
type server struct {
	opts           Options
	sent, received atomic.Int64

	mu        sync.Mutex
	transport *http.Transport
	// unused is Options.First, until a request takes it. From firstExpires on, that request makes a new connection.
	unused       *serverConn
	firstExpires time.Time
	// hasOwn says that a connection which is not an extra one is open, or is being made. See Options.Dial.
	hasOwn bool
	// open is nil once the server is closed.
	open map[*serverConn]bool
}

func newServer(opts Options) *server {
	s := &server{opts: opts, firstExpires: time.Now().Add(maxUnusedTime), hasOwn: true}
	s.unused = &serverConn{Conn: opts.First.Socket, server: s}
	s.open = map[*serverConn]bool{s.unused: true}
	return s
}

// transportFor returns the transport of the connection that r came on. It offers the server no newer a version of
// HTTP than the client chose. It has no proxy and follows no redirect, so each request goes to the destination.
func (s *server) transportFor(r *http.Request) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != nil {
		return s.transport
	}
	isHTTP2, isForwarded := r.ProtoMajor == 2, s.opts.First.IsForwarded
	var protocols http.Protocols
	protocols.SetHTTP2(isHTTP2)
	// Without TLS there is no negotiation, so the server is taken to speak what the client does.
	protocols.SetUnencryptedHTTP2(isHTTP2 && r.TLS == nil && !isForwarded)
	protocols.SetHTTP1(!protocols.UnencryptedHTTP2())
	s.transport = &http.Transport{
		DialContext: s.dial, Protocols: &protocols, DisableCompression: true,
		TLSClientConfig: &tls.Config{RootCAs: s.opts.Roots}, TLSHandshakeTimeout: headTimeout,
		MaxConnsPerHost: maxServerConns, MaxIdleConnsPerHost: maxServerConns,
		MaxResponseHeaderBytes: 1 << 20, ExpectContinueTimeout: time.Second,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: maxUnread},
	}
	if isForwarded {
		// This only makes the transport write whole URLs, as a proxy wants them. dial ignores the address.
		s.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.invalid"})
	}
	return s.transport
}

func (s *server) dial(context.Context, string, string) (net.Conn, error) {
	s.mu.Lock()
	conn := s.unused
	s.unused = nil
	s.mu.Unlock()
	if conn != nil && time.Now().Before(s.firstExpires) {
		return conn, nil
	}
	if conn != nil {
		conn.Close()
	}
	return s.dialAgain()
}

func (s *server) dialAgain() (net.Conn, error) {
	s.mu.Lock()
	isExtra := s.hasOwn
	s.hasOwn = true
	s.mu.Unlock()
	dialled, err := s.opts.Dial(isExtra)
	s.mu.Lock()
	if err != nil {
		s.hasOwn = s.hasOwn && isExtra
		s.mu.Unlock()
		return nil, err
	}
	conn := &serverConn{Conn: dialled.Socket, server: s, isExtra: isExtra, release: dialled.Release}
	isOpen := s.open != nil
	if isOpen {
		s.open[conn] = true
	}
	s.mu.Unlock()
	// Requests are admitted by the kind of the first connection.
	first := s.opts.First
	if !isOpen || dialled.IsLoopback != first.IsLoopback || dialled.IsForwarded != first.IsForwarded {
		conn.Close()
		return nil, errors.New("the way to the server has changed")
	}
	return conn, nil
}

// close closes every connection, which ends the transport's goroutines and the requests that are under way.
func (s *server) close() {
	s.mu.Lock()
	open := s.open
	s.open, s.unused = nil, nil
	s.mu.Unlock()
	for conn := range open {
		conn.Close()
	}
}

// A serverConn counts the bytes of one connection to the server.
type serverConn struct {
	net.Conn
	server  *server
	isExtra bool
	release func()
	closing sync.Once
}

func (c *serverConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.server.received.Add(int64(n))
	return n, err
}

func (c *serverConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.server.sent.Add(int64(n))
	return n, err
}

func (c *serverConn) Close() (err error) {
	c.closing.Do(func() {
		err = c.Conn.Close()
		c.server.mu.Lock()
		delete(c.server.open, c)
		c.server.hasOwn = c.server.hasOwn && c.isExtra
		c.server.mu.Unlock()
		if c.release != nil {
			c.release()
		}
	})
	return err
}
