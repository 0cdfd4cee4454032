package egress

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Socket filters reach the packet's mark and its IP header at these negative offsets.
const (
	markOffset     = 1<<32 - 0x1000 + 20
	ipHeaderOffset = 1<<32 - 0x100000

	loadWord = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	loadByte = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
	mask     = unix.BPF_ALU | unix.BPF_AND | unix.BPF_K
	ifEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	verdict  = unix.BPF_RET | unix.BPF_K
	keepAll  = 1<<32 - 1
)

// trapFilter passes only the SYNs that jobs send beyond their own loopback. Other traffic never wakes the gate.
func trapFilter(domain int) []unix.SockFilter {
	// An IPv6 raw socket sees the TCP header first. Its destination starts with 32 zero bits if it is ::1.
	program := []unix.SockFilter{{Code: loadByte, K: tcpFlags}}
	var destination, bits, loopback uint32 = 24, 1<<32 - 1, 0
	if domain == unix.AF_INET {
		program = []unix.SockFilter{
			{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},
			{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: tcpFlags},
		}
		destination, bits, loopback = 16, 1<<32-standInCount, 127<<24
	}
	return append(program, []unix.SockFilter{
		{Code: mask, K: flagSYN | flagACK},
		{Code: ifEqual, K: flagSYN, Jf: 6},
		{Code: loadWord, K: markOffset},
		{Code: ifEqual, K: gateMark, Jt: 4},
		{Code: loadWord, K: ipHeaderOffset + destination},
		{Code: mask, K: bits},
		{Code: ifEqual, K: loopback, Jt: 1},
		{Code: verdict, K: keepAll},
		{Code: verdict},
	}...)
}

// doorFilter drops the SYNs that the gate did not send, so that no client slips in beside an admitted one.
func doorFilter() []unix.SockFilter {
	return []unix.SockFilter{
		{Code: loadByte, K: tcpFlags},
		{Code: mask, K: flagSYN | flagACK},
		{Code: ifEqual, K: flagSYN, Jf: 2},
		{Code: loadWord, K: markOffset},
		{Code: ifEqual, K: gateMark, Jf: 1},
		{Code: verdict, K: keepAll},
		{Code: verdict},
	}
}

// impersonate lets a socket speak for addresses that the namespace does not have, and filters what it hears.
func impersonate(fd, domain int, filter []unix.SockFilter) error {
	level, option := unix.SOL_IP, unix.IP_TRANSPARENT
	if domain == unix.AF_INET6 {
		level, option = unix.SOL_IPV6, unix.IPV6_TRANSPARENT
	}
	return errors.Join(
		unix.SetsockoptInt(fd, level, option, 1),
		unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
	)
}
