package intercept

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// A socket filter returns the number of bytes to keep.
	keep, drop = math.MaxUint32, 0
	// ipHeader is SKF_NET_OFF, the negative offset at which a filter finds the packet's IP header.
	ipHeader = 1<<32 - 0x100000
	// These are the offsets of the destination address in the IP header.
	ipv4Destination, ipv6Destination = 16, 24
)

// A filter is a classic BPF program, or a piece of one.
type filter []bpf.Instruction

// returnIf ends the program with verdict if the accumulator compares with value as test says.
func returnIf(test bpf.JumpTest, value, verdict uint32) filter {
	return filter{bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, bpf.RetConstant{Val: verdict}}
}

func mask(bits uint32) bpf.Instruction { return bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: bits} }

// rawFilter keeps only the SYNs that jobs send beyond their own loopback, so other traffic never wakes the gate.
func rawFilter(domain int, fakeIPs netip.Prefix) filter {
	// An IPv6 raw socket sees the TCP header first, and an IPv4 one sees an IP header of varying length before it.
	loadFlags := filter{bpf.LoadAbsolute{Off: tcpFlags, Size: 1}}
	// The first word of ::1 is zero, and that of any address outside is not.
	dropLoopback := slices.Concat(
		filter{bpf.LoadAbsolute{Off: ipHeader + ipv6Destination, Size: 4}},
		returnIf(bpf.JumpEqual, 0, drop),
	)
	if domain == unix.AF_INET {
		loadFlags = filter{bpf.LoadMemShift{Off: 0}, bpf.LoadIndirect{Off: tcpFlags, Size: 1}}
		dropLoopback = slices.Concat(
			filter{bpf.LoadAbsolute{Off: ipHeader + ipv4Destination, Size: 4}},
			filter{mask(math.MaxUint32 << (32 - fakeIPs.Bits()))},
			returnIf(bpf.JumpEqual, binary.BigEndian.Uint32(fakeIPs.Addr().AsSlice()), keep),
			filter{mask(0xff << 24)},
			returnIf(bpf.JumpEqual, 127<<24, drop),
		)
	}
	return slices.Concat(
		loadFlags,
		filter{mask(flagSYN | flagACK)},
		returnIf(bpf.JumpNotEqual, flagSYN, drop),
		filter{bpf.LoadExtension{Num: bpf.ExtMark}},
		returnIf(bpf.JumpEqual, gateMark, drop),
		dropLoopback,
		filter{bpf.RetConstant{Val: keep}},
	)
}

// listenerFilter drops the SYNs that the gate did not send, so that no client slips in beside an admitted one.
func listenerFilter() filter {
	return slices.Concat(
		filter{bpf.LoadAbsolute{Off: tcpFlags, Size: 1}, mask(flagSYN | flagACK)},
		returnIf(bpf.JumpNotEqual, flagSYN, keep),
		filter{bpf.LoadExtension{Num: bpf.ExtMark}},
		returnIf(bpf.JumpEqual, gateMark, keep),
		filter{bpf.RetConstant{Val: drop}},
	)
}

func attachFilter(fd int, f filter) error {
	assembled, err := bpf.Assemble(f)
	if err != nil {
		return err
	}
	code := make([]unix.SockFilter, len(assembled))
	for i, raw := range assembled {
		code[i] = unix.SockFilter{Code: raw.Op, Jt: raw.Jt, Jf: raw.Jf, K: raw.K}
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
}
