package decrypt

import (
	"bufio"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A clientConn lends the client's socket to package net/http. Closing it stops all use of the socket, and leaves the
// socket open, so that the gate can report the connection before the client sees it end.
type clientConn struct {
	net.Conn
	reader *bufio.Reader
	// close closes done.
	close func()
	done  <-chan struct{}
	// deadlines keeps a new deadline from undoing that of interrupt.
	deadlines sync.Mutex
	// hasStoppedReading says that stopReading has been called.
	hasStoppedReading atomic.Bool
}

func (c *clientConn) isClosed() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// interrupt ends the reads and writes that are under way. It is called once done is closed.
func (c *clientConn) interrupt() {
	c.deadlines.Lock()
	defer c.deadlines.Unlock()
	_ = c.Conn.SetDeadline(time.Unix(1, 0)) // It fails only on a closed socket.
}

// stopReading fails the read that is under way, and all later ones. Writes go on.
func (c *clientConn) stopReading() {
	c.hasStoppedReading.Store(true)
	_ = c.SetReadDeadline(time.Unix(1, 0)) // It fails only on a closed connection.
}

func (c *clientConn) setDeadline(set func(time.Time) error, t time.Time) error {
	c.deadlines.Lock()
	defer c.deadlines.Unlock()
	if c.isClosed() {
		return net.ErrClosed
	}
	return set(t)
}

func (c *clientConn) SetDeadline(t time.Time) error { return c.setDeadline(c.Conn.SetDeadline, t) }

func (c *clientConn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(c.Conn.SetReadDeadline, t)
}

func (c *clientConn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(c.Conn.SetWriteDeadline, t)
}

func (c *clientConn) Close() error {
	c.close()
	return nil
}

func (c *clientConn) Read(p []byte) (int, error) {
	if c.isClosed() {
		return 0, net.ErrClosed
	}
	// Package net/http answers most other errors with a 400.
	if c.hasStoppedReading.Load() {
		return 0, io.EOF
	}
	return c.reader.Read(p)
}

func (c *clientConn) Write(p []byte) (int, error) {
	if c.isClosed() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

// A singleListener accepts one connection, and then waits for done to be closed.
type singleListener struct {
	conn net.Conn
	addr net.Addr
	done <-chan struct{}
}

func (l *singleListener) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *singleListener) Close() error { return nil }

func (l *singleListener) Addr() net.Addr { return l.addr }
