package egress

import "encoding/binary"

const (
	recordHeader, recordHandshake = 5, 22
	messageHeader, clientHello    = 4, 1
	extensionServerName           = 0
)

// checkHello checks the server name of a ClientHello, which may come in any number of records. It consumes nothing.
func (i *inspection) checkHello() error {
	var message []byte
	for end := 0; len(message) < messageHeader || len(message) < messageHeader+number(message[1:messageHeader]); {
		seen, err := i.peekHello(end + recordHeader)
		if err != nil {
			return err
		}
		length := number(seen[end+3:])
		if seen[end] != recordHandshake || length == 0 {
			return unreadable("TLS must start with a ClientHello")
		}
		end += recordHeader + length
		if seen, err = i.peekHello(end); err != nil {
			return err
		}
		message = append(message, seen[end-length:]...)
	}
	name, ok := serverName(message)
	if !ok {
		return unreadable("the TLS ClientHello is malformed")
	}
	// Without a name the server gives its default host, as it would to a client of its address.
	if name == "" {
		return nil
	}
	return i.checkClaim(name)
}

func (i *inspection) peekHello(n int) ([]byte, error) {
	if n > maxHead {
		return nil, unreadable("the TLS ClientHello is over 32 KiB")
	}
	return i.in.Peek(n)
}

// serverName refuses whatever two servers could read differently, such as two names.
func serverName(message []byte) (name string, ok bool) {
	const versionAndRandom = 2 + 32
	all := cursor{data: message}
	kind, hello := all.take(1), all.vector(3)
	hello.take(versionAndRandom)
	hello.vector(1) // the session
	hello.vector(2) // the cipher suites
	hello.vector(1) // the compression methods
	if !all.atEnd() || kind[0] != clientHello {
		return "", false
	} else if hello.atEnd() {
		return "", true
	}
	extensions := hello.vector(2)
	for len(extensions.data) > 0 {
		kind, body := extensions.take(2), extensions.vector(2)
		if extensions.short || binary.BigEndian.Uint16(kind) != extensionServerName {
			continue
		}
		list := body.vector(2)
		nameKind, host := list.take(1), list.vector(2)
		if name != "" || !body.atEnd() || !list.atEnd() || nameKind[0] != 0 || len(host.data) == 0 {
			return "", false
		}
		name = string(host.data)
	}
	return name, hello.atEnd() && extensions.atEnd()
}

// A cursor reads TLS's encoding. Once it has run short it stays empty.
type cursor struct {
	data  []byte
	short bool
}

func (c *cursor) take(n int) (taken []byte) {
	if n > len(c.data) {
		*c = cursor{short: true}
		return nil
	}
	taken, c.data = c.data[:n], c.data[n:]
	return taken
}

// vector reads a length of so many bytes, and what it measures.
func (c *cursor) vector(lengthBytes int) cursor {
	data := c.take(number(c.take(lengthBytes)))
	return cursor{data, c.short}
}

func (c *cursor) atEnd() bool { return !c.short && len(c.data) == 0 }

func number(bigEndian []byte) (n int) {
	for _, b := range bigEndian {
		n = n<<8 | int(b)
	}
	return n
}
