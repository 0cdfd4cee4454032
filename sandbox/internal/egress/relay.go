package egress

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// relay carries a connection until both directions have ended, reports it, and closes both ends.
// carry moves what leaves the sandbox. The other direction never waits for it, so a server may speak first.
func (g *Gate) relay(e Event, inner *net.TCPConn, outer net.Conn, carry func(*stream) error) {
	// Deadlines stop both directions without a sign to either peer, so the report can come first.
	interrupt := func() {
		// These fail only on a closed connection.
		_, _ = inner.SetDeadline(time.Unix(1, 0)), outer.SetDeadline(time.Unix(1, 0))
	}
	defer context.AfterFunc(g.ctx, interrupt)()
	unpace(inner)
	out := &stream{from: inner, to: outer, pipes: &g.pipes}
	in := &stream{from: outer, to: inner, pipes: &g.pipes}
	ended := make(chan error, 2)
	run := func(s *stream, carry func(*stream) error) {
		err := carry(s)
		if err == nil {
			err = s.closeWrite()
		}
		// A peer that has stopped reading may still have an answer on its way, such as the reason.
		if err != nil && !s.writeFailed {
			interrupt()
		}
		ended <- err
	}
	go run(out, carry)
	go run(in, (*stream).copyAll)

	var idle <-chan time.Time
	if g.opts.IdleTimeout > 0 {
		idle = time.After(g.opts.IdleTimeout)
	}
	var refused error
	var cut bool
	for running := 2; running > 0; {
		select {
		case err := <-ended:
			running--
			cut = cut || err != nil
			if _, ok := errors.AsType[*refusal](err); ok {
				refused = err
			}
		case <-idle:
			if left := g.opts.IdleTimeout - idleTime(inner); left > 0 {
				idle = time.After(left)
			} else {
				e.Reason = Idle
				interrupt()
			}
		}
	}
	e.Sent, e.Received = out.written, in.written
	g.report(e, refused)
	for _, s := range []*stream{out, in} {
		// A reset would discard what a finished direction has yet to deliver.
		if cut && !s.finished {
			reset(s.to)
		} else {
			s.to.Close()
		}
	}
}

// unpace takes a connection over the sandbox's loopback, where nothing can be congested, off the
// host's default algorithm. BBR would set a timer for each packet. Every kernel has Reno, and allows it.
func unpace(conn *net.TCPConn) {
	// A refusal costs only speed.
	_ = control(conn, func(fd int) error { return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
}

// idleTime asks the kernel, which spares the copying loops any bookkeeping. Both directions cross conn.
func idleTime(conn *net.TCPConn) (idle time.Duration) {
	// Without an answer the connection counts as busy, and is asked about again.
	_ = control(conn, func(fd int) error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			idle = time.Duration(min(info.Last_data_recv, info.Last_data_sent)) * time.Millisecond
		}
		return err
	})
	return idle
}
