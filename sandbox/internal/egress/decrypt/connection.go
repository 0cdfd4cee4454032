package decrypt

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

const (
	// headTimeout bounds the wait for a client's first byte, for each TLS handshake, and for a request's headers.
	headTimeout = 30 * time.Second
	// maxHeaderBytes and maxStreams bound the memory that one connection can tie up in the supervisor.
	maxHeaderBytes, maxStreams = 128 << 10, 100
	// maxSessionStreams bounds the HTTP/2 requests of a session, as the cap on connections does those in HTTP/1.
	maxSessionStreams = 256
	// tlsHandshake is the first byte of a TLS connection.
	tlsHandshake = 22
)

// discard is the log of package net/http. What it would say, a client can cause at will, and the reports have it.
var discard = log.New(io.Discard, "", 0)

// A Dialled is a connection that leads to the destination.
type Dialled struct {
	upstream.Conn
	// IsLoopback says that it does not leave the host.
	IsLoopback bool
	// Release, unless it is nil, is called once the connection is closed.
	Release func()
}

// Options describe a client's connection that the gate has allowed. All but Roots are required.
type Options struct {
	Keyring *Keyring
	// Either Name, which is canonical, or Addr is set. Keyring.Covers must be true of them.
	Name string
	Addr netip.Addr
	Port uint16
	// First is connected already. Dial makes another connection, with the same checks. The gate counts the client's
	// connection and one to the server as one, and isExtra says that the client still has that one.
	First Dialled
	Dial  func(isExtra bool) (Dialled, error)
	// Roots vouch for the server. Nil means the system's.
	Roots *x509.CertPool
	// Report is called from many goroutines.
	Report func(Request)
	Tasks  *task.Group
}

// An Outcome says how a connection ended.
type Outcome struct {
	// Sent and Received count the bytes to and from the server.
	Sent, Received int64
	// Problem is why no request could be read.
	Problem *Problem
	// IsCutShort says that a response ended early. The client must not take the end of the connection for its end.
	IsCutShort bool
}

// A connection is one client's.
type connection struct {
	Options
	// entries are the secrets that may go to the destination.
	entries []*entry
	// serverName is the host that the client's certificate is for. It is empty without TLS.
	serverName string
	client     *clientConn
	server     *server
	isCutShort atomic.Bool

	// mu orders the start of a handler before or after the end of the connection.
	mu       sync.Mutex
	isOver   bool
	handlers sync.WaitGroup
}

// Serve carries a client's requests until it is done or ctx ends. It closes the connections to the server, and leaves
// closing the client's to its caller. It leaves no handler running.
func Serve(ctx context.Context, client net.Conn, opts Options) Outcome {
	c := &connection{Options: opts, entries: opts.Keyring.covering(opts.Name, opts.Addr, opts.Port)}
	c.server = newServer(opts)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.client = &clientConn{Conn: client, reader: bufio.NewReader(client), close: cancel, done: ctx.Done()}
	stop := context.AfterFunc(ctx, c.client.interrupt)
	defer stop()

	conn, refused := c.accept(ctx, c.client)
	if conn != nil {
		c.serveHTTP(ctx, conn)
	}
	c.server.close()
	c.mu.Lock()
	c.isOver = true
	c.mu.Unlock()
	c.handlers.Wait()
	return Outcome{c.server.sent.Load(), c.server.received.Load(), refused, c.isCutShort.Load()}
}

func (c *connection) destination() string { return cmp.Or(c.Name, c.Addr.String()) }

func (c *connection) authority(host string) string {
	return net.JoinHostPort(host, strconv.Itoa(int(c.Port)))
}

// accept returns the connection from which HTTP can be read. It returns neither that nor a problem if the client left.
func (c *connection) accept(ctx context.Context, client *clientConn) (net.Conn, *Problem) {
	// These fail only on a closed connection, and then so does the read.
	_ = client.SetDeadline(time.Now().Add(headTimeout))
	defer func() { _ = client.SetDeadline(time.Time{}) }()

	first, err := client.reader.Peek(1)
	switch {
	case ctx.Err() != nil || err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil
	case err == nil && first[0] >= 'A' && first[0] <= 'Z':
		return client, nil
	case err != nil || first[0] != tlsHandshake || c.First.IsForwarded:
		return nil, problem(NotHTTP, "", "a port that has a secret carries only HTTP and HTTPS")
	}

	secure := tls.Server(client, &tls.Config{
		GetCertificate: c.certificateFor, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		// Records that start small are for a lossy network.
		DynamicRecordSizingDisabled: true,
	})
	err = secure.Handshake()
	if refused, isRefusal := errors.AsType[*Problem](err); isRefusal {
		return nil, refused
	}
	switch {
	case err == nil:
		return secure, nil
	case ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return nil, nil
	}
	return nil, problem(Handshake, "", "%v", err)
}

// certificateFor checks the server name that the client asks for. A client of an address sends none.
func (c *connection) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	host, refused := c.checkHost(cmp.Or(hello.ServerName, c.destination()))
	if refused != nil {
		// This stops the alert, at which the command could exit before the gate has reported the refusal.
		c.client.close()
		return nil, refused
	}
	c.serverName = host
	return c.Keyring.authority.issue(host)
}

// serveHTTP returns when ctx ends, as it does when package net/http closes conn.
func (c *connection) serveHTTP(ctx context.Context, conn net.Conn) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: c, Protocols: &protocols, ErrorLog: discard, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: headTimeout, MaxHeaderBytes: maxHeaderBytes,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	_ = server.Serve(&singleListener{conn: conn, addr: conn.LocalAddr(), done: ctx.Done()}) // It is net.ErrClosed.
}

// ServeHTTP handles one request.
func (c *connection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	if c.isOver {
		c.mu.Unlock()
		return
	}
	c.handlers.Add(1)
	c.mu.Unlock()
	defer c.handlers.Done()

	// Package net/http would recover from a panic too, but would not get it into cordon's log.
	err := c.Tasks.Try("passing a request on", func() error { return newExchange(c, r).run(w) })
	if err == nil {
		return
	}
	// HTTP/2 resets only the one stream.
	if r.ProtoMajor == 1 {
		c.isCutShort.Store(true)
		// This stops the alert that closes TLS, which in HTTP/1.0 would say that the body is whole.
		c.client.close()
	}
	panic(http.ErrAbortHandler)
}
