package inspect

import (
	"encoding/binary"

	"golang.org/x/crypto/cryptobyte"
)

const (
	// A TLS record's header has a type, a version of 2 bytes and a length of 2 bytes.
	recordHeader, recordHandshake = 5, 22
	clientHello                   = 1
	extensionServerName           = 0
	nameTypeHost                  = 0
)

// checkHello checks the server name in a ClientHello, which may span any number of records. It consumes nothing.
func (i *inspection) checkHello() error {
	var message []byte
	for end := 0; !isWhole(message); {
		seen, err := i.peekHello(end + recordHeader)
		if err != nil {
			return err
		}
		length := int(binary.BigEndian.Uint16(seen[end+3:]))
		if seen[end] != recordHandshake || length == 0 {
			return UnreadableError("TLS must start with a ClientHello")
		}
		end += recordHeader + length
		seen, err = i.peekHello(end)
		if err != nil {
			return err
		}
		message = append(message, seen[end-length:]...)
	}
	name, ok := serverName(message)
	if !ok {
		return UnreadableError("the TLS ClientHello is malformed")
	}
	// Without a name the server gives its default host, as it would to a client of its address.
	if name == "" {
		return nil
	}
	return i.checkHost(name)
}

func (i *inspection) peekHello(n int) ([]byte, error) {
	if n > maxHead {
		return nil, UnreadableError("the TLS ClientHello is over 32 KiB")
	}
	return i.in.Peek(n)
}

// isWhole reports whether message holds a handshake message's type, its length and that many bytes.
func isWhole(message cryptobyte.String) bool {
	var body cryptobyte.String
	return message.Skip(1) && message.ReadUint24LengthPrefixed(&body)
}

// serverName returns the name in a ClientHello, or "" if there is none.
// It refuses whatever two servers could read differently, such as a second name or bytes after the end of a field.
func serverName(message cryptobyte.String) (name string, ok bool) {
	const versionAndRandom = 2 + 32
	var kind uint8
	var hello, sessionID, cipherSuites, compressionMethods, extensions cryptobyte.String
	ok = message.ReadUint8(&kind) && kind == clientHello &&
		message.ReadUint24LengthPrefixed(&hello) && message.Empty() &&
		hello.Skip(versionAndRandom) &&
		hello.ReadUint8LengthPrefixed(&sessionID) &&
		hello.ReadUint16LengthPrefixed(&cipherSuites) &&
		hello.ReadUint8LengthPrefixed(&compressionMethods)
	if !ok || hello.Empty() {
		return "", ok
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return "", false
	}
	for !extensions.Empty() {
		var extension uint16
		var body cryptobyte.String
		if !extensions.ReadUint16(&extension) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", false
		}
		if extension != extensionServerName {
			continue
		}
		if name != "" {
			return "", false
		}
		name, ok = onlyHostName(body)
		if !ok {
			return "", false
		}
	}
	return name, true
}

// onlyHostName reads a server_name extension, whose list must hold exactly one host name.
func onlyHostName(body cryptobyte.String) (name string, ok bool) {
	var nameType uint8
	var list, host cryptobyte.String
	ok = body.ReadUint16LengthPrefixed(&list) && body.Empty() &&
		list.ReadUint8(&nameType) && nameType == nameTypeHost &&
		list.ReadUint16LengthPrefixed(&host) && list.Empty() && !host.Empty()
	return string(host), ok
}
