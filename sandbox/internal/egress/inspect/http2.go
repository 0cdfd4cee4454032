package inspect

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/net/http2/hpack"
)

// These are from RFC 9113. Package http2 has them too, but would add Unicode's tables to every start of cordon.
const (
	http2Preface                                      = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeaderSize                                   = 9
	frameHeaders, framePushPromise, frameContinuation = 0x1, 0x5, 0x9
	flagEndHeaders, flagPadded, flagPriority          = 0x4, 0x8, 0x20
	// Every HPACK table starts with initialTable bytes. A client may enlarge its table as far as the server permits,
	// and the gate, which keeps a copy, follows it up to maxTable.
	initialTable, maxTable = 4096, 1 << 20
)

const (
	errMalformedBlock = UnreadableError("an HTTP/2 header block is malformed")
	errLargeBlock     = UnreadableError("the HTTP/2 headers are over 64 KiB")
)

type frameHeader struct {
	length      int
	kind, flags byte
	stream      uint32
}

// startsHTTP2 reports whether the next request has the method that is reserved for HTTP/2's preface.
func (i *inspection) startsHTTP2() bool {
	const method = "PRI "
	for n := 1; n <= len(method); n++ {
		// After an error the HTTP/1 parser reads again, and meets the end of the stream itself.
		start, err := i.in.Peek(n)
		if err != nil || string(start) != method[:n] {
			return false
		}
	}
	return true
}

// followHTTP2 checks every header block of a plaintext HTTP/2 connection, and passes all frames on unchanged.
// It returns only with an error, which is io.EOF at the end of the stream.
func (i *inspection) followHTTP2() error {
	if i.ViaProxy {
		return UnreadableError("the upstream proxy forwards only HTTP/1 to port 80; " +
			"for plaintext HTTP/2, list the host in NO_PROXY")
	}
	preface, err := i.in.Peek(len(http2Preface))
	if err != nil {
		return err
	}
	if string(preface) != http2Preface {
		return UnreadableError("the HTTP/2 preface is malformed")
	}
	if err := i.pass(int64(len(preface))); err != nil {
		return err
	}
	decoder := hpack.NewDecoder(initialTable, nil)
	decoder.SetAllowedMaxDynamicTableSize(maxTable)
	decoder.SetMaxStringLength(maxFields)
	for {
		header, err := i.peekFrameHeader()
		if err != nil {
			return err
		}
		switch header.kind {
		case frameHeaders:
			err = i.passHeaderBlock(decoder)
		case frameContinuation, framePushPromise:
			err = errMalformedBlock
		default:
			err = i.pass(int64(frameHeaderSize + header.length))
		}
		if err != nil {
			return err
		}
	}
}

func (i *inspection) peekFrameHeader() (frameHeader, error) {
	raw, err := i.in.Peek(frameHeaderSize)
	if err != nil {
		return frameHeader{}, err
	}
	return frameHeader{
		length: int(binary.BigEndian.Uint32(raw) >> 8), kind: raw[3], flags: raw[4],
		stream: binary.BigEndian.Uint32(raw[5:]),
	}, nil
}

// passHeaderBlock holds back a HEADERS frame and its CONTINUATION frames until it has checked them all.
// The blocks of a connection share decoder's table.
func (i *inspection) passHeaderBlock(decoder *hpack.Decoder) error {
	frames, block, err := i.readHeaderBlock()
	if err != nil {
		return err
	}
	// One byte can stand for a whole entry of the table, so the decoded size needs a bound of its own.
	var fields []hpack.HeaderField
	size := 0
	decoder.SetEmitFunc(func(f hpack.HeaderField) {
		fields, size = append(fields, f), size+int(f.Size())
		decoder.SetEmitEnabled(size <= maxFields)
	})
	_, err = decoder.Write(block)
	switch {
	case errors.Join(err, decoder.Close()) != nil:
		return errMalformedBlock
	case size > maxFields:
		return errLargeBlock
	}
	if err := i.checkHeaderBlock(fields); err != nil {
		return err
	}
	return i.send(frames)
}

// readHeaderBlock consumes the frames of one header block. It returns them as they came, and the block that they hold.
func (i *inspection) readHeaderBlock() (frames, block []byte, err error) {
	var stream uint32
	for {
		header, err := i.peekFrameHeader()
		if err != nil {
			return nil, nil, err
		}
		start, size := len(frames), frameHeaderSize+header.length
		switch {
		case start > 0 && (header.kind != frameContinuation || header.stream != stream):
			return nil, nil, errMalformedBlock
		case start+size > maxFields:
			return nil, nil, errLargeBlock
		}
		stream, frames = header.stream, append(frames, make([]byte, size)...)
		_, err = io.ReadFull(i.in, frames[start:])
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = io.EOF
		}
		if err != nil {
			return nil, nil, err
		}
		fragment, ok := header.fragment(frames[start+frameHeaderSize:])
		if !ok {
			return nil, nil, errMalformedBlock
		}
		block = append(block, fragment...)
		if header.flags&flagEndHeaders != 0 {
			return frames, block, nil
		}
	}
}

// fragment returns the payload of a HEADERS or CONTINUATION frame without its padding and priority.
func (h frameHeader) fragment(payload cryptobyte.String) (_ []byte, ok bool) {
	const prioritySize = 5
	// A CONTINUATION frame has neither, but a server that shares code for the two frames might heed the flags.
	if h.kind == frameContinuation {
		return payload, h.flags&(flagPadded|flagPriority) == 0
	}
	var padding uint8
	if h.flags&flagPadded != 0 && !payload.ReadUint8(&padding) ||
		h.flags&flagPriority != 0 && !payload.Skip(prioritySize) || int(padding) > len(payload) {
		return nil, false
	}
	return payload[:len(payload)-int(padding)], true
}

// checkHeaderBlock checks :authority and Host, in a request or in its trailer.
//
// A server may hand the request on as HTTP/1. So no field may hold what would there start another line or name a host.
func (i *inspection) checkHeaderBlock(fields []hpack.HeaderField) error {
	var r request
	for _, f := range fields {
		isMalformed := strings.ContainsFunc(f.Value, isControl)
		switch f.Name {
		case ":method", ":scheme":
			isMalformed = !isToken(f.Value)
		case ":path":
			isMalformed = isMalformed || strings.ContainsAny(f.Value, " \t") ||
				!strings.HasPrefix(f.Value, "/") && f.Value != "*"
		}
		if isMalformed || !isToken(strings.TrimPrefix(f.Name, ":")) || f.Name != strings.ToLower(f.Name) {
			return UnreadableError("an HTTP/2 header is malformed")
		}
		r.fields = append(r.fields, field{name: f.Name, value: f.Value})
	}
	authorities, hosts, methods := r.values(":authority"), r.values("host"), r.values(":method")
	if len(authorities) > 1 || len(hosts) > 1 || len(methods) > 1 {
		return UnreadableError("the HTTP/2 request has two :authority, Host or :method headers")
	}
	// With :protocol, CONNECT opens a WebSocket to the server itself (RFC 8441).
	isTunnel := len(methods) == 1 && strings.EqualFold(methods[0], "CONNECT") && r.values(":protocol") == nil
	for _, authority := range append(authorities, hosts...) {
		host, _ := splitAuthority(authority)
		err := i.checkHost(host)
		if err == nil && isTunnel {
			err = i.checkOnwardTarget(authority, "")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
