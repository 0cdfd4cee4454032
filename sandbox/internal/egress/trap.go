package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A trap is a raw socket that sees the sandbox's attempts to connect, in one address family, and answers them.
type trap struct {
	domain int
	file   *os.File
	raw    syscall.RawConn
}

func (g *Gate) startTraps() error {
	file, err := g.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE, func(fd int) error {
		if _, err := g.startTrap(unix.AF_INET); err != nil {
			return fmt.Errorf("watching for connections: %w", err)
		}
		if err := routeIPv4(netlink(fd)); err != nil {
			return fmt.Errorf("routing IPv4: %w", err)
		}
		t, err := g.startTrap(unix.AF_INET6)
		if err == nil {
			err = routeIPv6(netlink(fd), t.file)
		}
		// EACCES means that IPv6 is switched off. Names work without it, whatever they resolve to.
		if err != nil && !isUnsupported(err) && !errors.Is(err, unix.EACCES) {
			return fmt.Errorf("routing IPv6: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return file.Close()
}

func (g *Gate) startTrap(domain int) (*trap, error) {
	// A SYN that finds no room is repeated only after a second. This is a ceiling, not an allocation.
	const backlogBytes = 1 << 20
	file, err := g.socket(domain, unix.SOCK_RAW, unix.IPPROTO_TCP, func(fd int) (err error) {
		if domain == unix.AF_INET6 {
			err = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		}
		return errors.Join(err, impersonate(fd, domain, trapFilter(domain)),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, gateMark),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, backlogBytes))
	})
	if err != nil {
		return nil, err
	}
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	t := &trap{domain, file, raw}
	return t, g.serve(file, func() {
		for {
			if s, ok, err := t.receive(); ok {
				g.answer(t, s)
			} else if err != nil && !g.pause() {
				return
			}
		}
	})
}

func (t *trap) receive() (s syn, ok bool, err error) {
	// The longest IPv4 and TCP headers have 60 bytes each.
	var packet [120]byte
	var info [64]byte
	var n, infoLength int
	var from unix.Sockaddr
	var recvErr error
	err = t.raw.Read(func(fd uintptr) bool {
		n, infoLength, _, from, recvErr = unix.Recvmsg(int(fd), packet[:], info[:], 0)
		return !errors.Is(recvErr, unix.EAGAIN)
	})
	if err := errors.Join(err, recvErr); err != nil {
		return s, false, err
	}
	if from6, is6 := from.(*unix.SockaddrInet6); !is6 {
		s, ok = parseIPv4SYN(packet[:n])
	} else if infoLength >= unix.CmsgLen(unix.SizeofInet6Pktinfo) {
		s, ok = parseSYN(netip.AddrFrom16(from6.Addr), netip.AddrFrom16([16]byte(info[unix.CmsgLen(0):])), packet[:n])
	}
	// A socket can have received packets before it had its filter.
	return s, ok && (!s.to.Addr().IsLoopback() || isStandIn(s.to.Addr())), nil
}

func (t *trap) send(from, to netip.Addr, header []byte) error {
	setChecksum(from, to, header)
	source := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: from.As16()})
	if t.domain == unix.AF_INET {
		source = unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()})
	}
	return control(t.file, func(fd int) error {
		return unix.Sendmsg(fd, header, source, sockaddr(netip.AddrPortFrom(to, 0)), 0)
	})
}

// replay sends the client's SYN again, marked, for a door to take.
func (t *trap) replay(s syn) error { return t.send(s.from.Addr(), s.to.Addr(), s.header) }

func (t *trap) reject(s syn) {
	// Should this be lost, the client repeats its SYN and is judged again.
	_ = t.send(s.to.Addr(), s.from.Addr(), s.rejection())
}
