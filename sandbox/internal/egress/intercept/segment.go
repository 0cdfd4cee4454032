package intercept

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// These are the offsets of the fields in a TCP header, and its flags.
const (
	tcpSeq, tcpAck, tcpLength, tcpFlags, tcpChecksum, tcpMinHeader = 4, 8, 12, 13, 16, 20

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
)

// An attemptID identifies one call of connect.
type attemptID struct {
	from, to netip.AddrPort
	seq      uint32
}

// A syn is the first segment of a connection, without any data.
type syn struct {
	attemptID
	header []byte
}

func parseIPv4SYN(packet []byte) (syn, bool) {
	const minHeader, source, destination = 20, 12, 16
	if len(packet) < minHeader {
		return syn{}, false
	}
	length := int(packet[0]&0x0f) * 4
	if length < minHeader || length > len(packet) {
		return syn{}, false
	}
	from, to := netip.AddrFrom4([4]byte(packet[source:])), netip.AddrFrom4([4]byte(packet[destination:]))
	return parseSYN(from, to, packet[length:])
}

func parseSYN(from, to netip.Addr, segment []byte) (syn, bool) {
	if len(segment) < tcpMinHeader || segment[tcpFlags]&(flagSYN|flagRST|flagACK) != flagSYN {
		return syn{}, false
	}
	length := int(segment[tcpLength]>>4) * 4
	if length < tcpMinHeader || length > len(segment) {
		return syn{}, false
	}
	return syn{attemptID{
		from: netip.AddrPortFrom(from, binary.BigEndian.Uint16(segment)),
		to:   netip.AddrPortFrom(to, binary.BigEndian.Uint16(segment[2:])),
		seq:  binary.BigEndian.Uint32(segment[tcpSeq:]),
	}, slices.Clone(segment[:length])}, true
}

// rejection returns the segment that makes connect fail with ECONNREFUSED.
func (a attemptID) rejection() []byte {
	segment := make([]byte, tcpMinHeader)
	binary.BigEndian.PutUint16(segment, a.to.Port())
	binary.BigEndian.PutUint16(segment[2:], a.from.Port())
	binary.BigEndian.PutUint32(segment[tcpAck:], a.seq+1)
	segment[tcpLength], segment[tcpFlags] = tcpMinHeader/4<<4, flagRST|flagACK
	return segment
}

// setChecksum fills in the checksum of a TCP header that has no data after it.
// Even a header that was copied from a packet needs it, since lo leaves checksums unfinished.
func setChecksum(from, to netip.Addr, header []byte) {
	const protocolTCP = 6
	clear(header[tcpChecksum : tcpChecksum+2])
	sum := uint32(protocolTCP + len(header))
	for pair := range slices.Chunk(slices.Concat(from.AsSlice(), to.AsSlice(), header), 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	binary.BigEndian.PutUint16(header[tcpChecksum:], ^uint16(sum))
}
