package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel answers a SYN for a closed port with a reset only if the route to it is of the local kind.
// The routes here deliver to lo without being of that kind, so the gate gets to answer first.
// Nothing's safety rests on them: the namespace has no device that leads anywhere.

const (
	loopbackIndex = 1
	// gateMark is on the packets that the gate makes. Marking needs a capability that jobs lack.
	gateMark = 0xc0d0
	// markedTable holds the route for marked packets.
	markedTable = 100
)

// routeIPv4 leads stand-ins and outside addresses to the trap.
func routeIPv4(n netlink) error {
	own := netip.MustParseAddr(resolverAddress).AsSlice()
	source := attribute(unix.RTA_PREFSRC, 127, 0, 0, 1)
	err := errors.Join(
		// Under AI_ADDRCONFIG, glibc resolves IPv4 only if there is an address besides 127.0.0.1.
		n.create(unix.RTM_NEWADDR, []byte{unix.AF_INET, 32, 0, unix.RT_SCOPE_HOST}, word(loopbackIndex), attribute(unix.IFA_LOCAL, own...)),
		// This must be in the local table, to come before that table's 127/8.
		n.addRoute(unix.AF_INET, standInBits, unix.RT_TABLE_LOCAL, unix.RTN_UNICAST, source, attribute(unix.RTA_DST, standIn(0).AsSlice()...)),
		n.addRoute(unix.AF_INET, 0, unix.RT_TABLE_MAIN, unix.RTN_UNICAST, source),
	)
	if err != nil {
		return err
	}
	// A kernel without policy routing lets UDP time out, where this rule makes it fail at once.
	if err := n.routeOnlyTCP(unix.AF_INET); !isUnsupported(err) {
		return err
	}
	return nil
}

// routeIPv6 leads outside addresses to the trap. It needs any IPv6 socket of the namespace.
func routeIPv6(n netlink, socket *os.File) error {
	err := errors.Join(
		n.routeOnlyTCP(unix.AF_INET6),
		// An IPv6 listener takes a SYN only over a local route, so the gate's copies get one.
		n.create(unix.RTM_NEWRULE, ruleHeader(unix.AF_INET6, markedTable, unix.FR_ACT_TO_TBL, 0), attribute(unix.FRA_FWMARK, word(gateMark)...)),
		n.addRoute(unix.AF_INET6, 0, markedTable, unix.RTN_LOCAL),
	)
	if err != nil {
		return err
	}
	// An IPv6 route to lo rejects everything unless it is flagged local or anycast, and netlink cannot set the latter.
	const rtfAnycast = 0x00100000
	route := struct { // struct in6_rtmsg
		dst, src, gateway [16]byte
		kind              uint32
		dstBits, srcBits  uint16
		metric            uint32
		info              uintptr
		flags             uint32
		device            int32
	}{kind: unix.RTN_ANYCAST, flags: unix.RTF_UP | rtfAnycast, device: loopbackIndex}
	return control(socket, func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
			return errno
		}
		return nil
	})
}

// isUnsupported recognises a kernel that lacks IPv6 or policy routing.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP)
}

// A netlink is the descriptor of a routing socket.
type netlink int

func (n netlink) addRoute(family, bits, table, kind byte, attributes ...[]byte) error {
	header := []byte{family, bits, 0, 0, table, unix.RTPROT_STATIC, unix.RT_SCOPE_LINK, kind, 0, 0, 0, 0}
	return n.create(unix.RTM_NEWROUTE, header, attribute(unix.RTA_OIF, word(loopbackIndex)...), slices.Concat(attributes...))
}

func (n netlink) routeOnlyTCP(family byte) error {
	return n.create(unix.RTM_NEWRULE, ruleHeader(family, 0, unix.FR_ACT_UNREACHABLE, unix.FIB_RULE_INVERT), attribute(unix.FRA_IP_PROTO, unix.IPPROTO_TCP))
}

func ruleHeader(family, table, action byte, flags uint32) []byte {
	return append([]byte{family, 0, 0, 0, table, 0, 0, action}, word(flags)...)
}

// create makes one request. The kernel has queued its answer by the time the send returns.
func (n netlink) create(request uint16, parts ...[]byte) error {
	body := slices.Concat(parts...)
	message := binary.NativeEndian.AppendUint16(word(uint32(unix.NLMSG_HDRLEN+len(body))), request)
	message = binary.NativeEndian.AppendUint16(message, unix.NLM_F_REQUEST|unix.NLM_F_ACK|unix.NLM_F_CREATE)
	// With the kernel named as the destination, only our own capabilities count, not those of the socket's maker.
	if err := unix.Sendto(int(n), slices.Concat(message, word(0), word(0), body), 0, &unix.SockaddrNetlink{}); err != nil {
		return err
	}
	var answer [unix.NLMSG_HDRLEN + 4]byte
	if _, err := unix.Read(int(n), answer[:]); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.NLMSG_HDRLEN:])); code != 0 {
		return fmt.Errorf("netlink request %d: %w", request, unix.Errno(-code))
	}
	return nil
}

func attribute(kind uint16, value ...byte) []byte {
	header := binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(value)))
	return slices.Concat(binary.NativeEndian.AppendUint16(header, kind), value, make([]byte, -len(value)&3))
}

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
