package egress

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// handshakeTimeout matters only if the client gave up during the dial, or the machine stalls.
const handshakeTimeout = 5 * time.Second

// A door is a listener that lasts while some admitted client has yet to complete its handshake.
// A lasting one would keep jobs from listening on its port on 0.0.0.0.
type door struct {
	listener *net.TCPListener
	// forced says that a job has the port too, and so that connections arrive in repair mode.
	forced bool
	// expected is keyed by the client's address.
	expected map[netip.AddrPort]chan *net.TCPConn
}

type doors struct {
	mu   sync.Mutex
	open map[netip.AddrPort]*door
}

// handshake lets the client's call of connect succeed, and returns the gate's end.
func (g *Gate) handshake(t *trap, s syn) (*net.TCPConn, error) {
	arrival := make(chan *net.TCPConn, 1)
	if err := g.expect(s.attempt, arrival); err != nil {
		return nil, err
	}
	var conn *net.TCPConn
	err := t.replay(s)
	if err == nil {
		select {
		case conn = <-arrival:
		case <-time.After(handshakeTimeout):
			err = errors.New("the client gave up")
		case <-g.ctx.Done():
			err = net.ErrClosed
		}
	}
	g.doors.forget(s.attempt)
	if len(arrival) > 0 {
		return <-arrival, nil
	}
	return conn, err
}

func (g *Gate) expect(a attempt, arrival chan *net.TCPConn) error {
	g.doors.mu.Lock()
	defer g.doors.mu.Unlock()
	d := g.doors.open[a.to]
	if d == nil {
		var err error
		if d, err = g.openDoor(a.to); err != nil {
			return err
		}
		if g.doors.open == nil {
			g.doors.open = map[netip.AddrPort]*door{}
		}
		g.doors.open[a.to] = d
		g.running.Go(func() { g.acceptAll(d.listener, func(conn *net.TCPConn) { g.doors.deliver(d, conn) }) })
	}
	if d.expected[a.from] != nil {
		return errors.New("an earlier attempt from the same port is still pending")
	}
	d.expected[a.from] = arrival
	return nil
}

// openDoor listens even where a job does so on 0.0.0.0. A socket in repair mode, which needs a capability
// that jobs lack, may bind any port, and the kernel gives a SYN to the listener with the exact address.
func (g *Gate) openDoor(at netip.AddrPort) (*door, error) {
	d := &door{expected: map[netip.AddrPort]chan *net.TCPConn{}}
	prepare := func(fd int) error {
		if d.forced {
			// If a security module refuses this, bind reports the clash.
			_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
		}
		return impersonate(fd, domainOf(at.Addr()), doorFilter())
	}
	var err error
	d.listener, err = g.listenInside(at, prepare)
	if _, d.forced = errors.AsType[*refusal](err); d.forced {
		d.listener, err = g.listenInside(at, prepare)
	}
	return d, err
}

// endRepair makes conn an ordinary connection. That clears SO_REUSEADDR, without which it would keep a job off its port.
func endRepair(conn *net.TCPConn) error {
	return control(conn, func(fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		)
	})
}

func (ds *doors) deliver(d *door, conn *net.TCPConn) {
	if d.forced && endRepair(conn) != nil {
		reset(conn)
		return
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	peer, _ := conn.RemoteAddr().(*net.TCPAddr)
	select {
	case d.expected[peer.AddrPort()] <- conn:
	default:
		reset(conn)
	}
}

func (ds *doors) forget(a attempt) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.open[a.to]
	if delete(d.expected, a.from); len(d.expected) == 0 {
		d.listener.Close()
		delete(ds.open, a.to)
	}
}

// acceptAll returns when listener is closed.
func (g *Gate) acceptAll(listener *net.TCPListener, handle func(*net.TCPConn)) {
	for {
		conn, err := listener.AcceptTCP()
		if err == nil {
			handle(conn)
		} else if errors.Is(err, net.ErrClosed) || !g.pause() {
			return
		}
	}
}
