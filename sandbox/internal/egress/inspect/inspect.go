// Package inspect checks the host that a client requests inside a connection, while it copies the client's bytes.
//
// Many hosts can share one address, as behind a CDN, and the server picks one by the name in the TLS ClientHello or in
// the HTTP request. So an allowed address is not enough. The parsers here refuse or rewrite every form that they and a
// server could read differently, which is why they do not use net/http. Nothing is decrypted.
package inspect

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// maxHead bounds the memory that a client can tie up with a ClientHello, or with one line of HTTP.
const maxHead = 32 << 10

// A ClientStream is the direction of a connection that leaves the sandbox.
// Read takes bytes from the client, and Write sends bytes to the server.
type ClientStream interface {
	io.ReadWriter
	// CopyN passes n bytes on unseen. It returns io.EOF if the client sends fewer.
	CopyN(n int64) error
	// CopyAll passes the rest on unseen.
	CopyAll() error
}

// An inspection follows what a client sends for as long as that can name a host.
// It has no timer, so waiting gains a client nothing.
type inspection struct {
	Target
	stream ClientStream
	in     *bufio.Reader
	// early counts the unconsumed bytes of in that have been passed on already.
	early int
}

type protocol int

const (
	undecided protocol = iota
	opaque
	protocolTLS
	protocolHTTP
	protocolSSH
	// postgresPrelude asks for encryption. A ClientHello may follow it.
	postgresPrelude
)

// A PostgreSQL client may open with one of these two messages.
const (
	sslRequest    = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	gssEncRequest = "\x00\x00\x00\x08\x04\xd2\x16\x30"
	preludeLength = 8
)

// Copy copies c to its end, unless the client requests a host that it may not. Such a request is not passed on, and
// Copy returns a *MismatchError, an UnreadableError or the error of CheckName.
func Copy(c ClientStream, to Target) error {
	i := inspection{Target: to, stream: c, in: bufio.NewReaderSize(c, maxHead)}
	err := i.follow()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := i.pass(int64(i.in.Buffered())); err != nil {
		return err
	}
	return c.CopyAll()
}

// follow returns nil when the rest of the stream needs no check.
func (i *inspection) follow() error {
	// On the web's ports many hosts share an address, so only a protocol that can be checked may pass there.
	strict := IsWebPort(i.Port)
	for {
		found, err := i.identify(strict)
		switch {
		case err != nil:
			return err
		case found == protocolHTTP:
			if err := i.followHTTP(); err != nil {
				return err
			}
			// The server may have declined to switch protocols, so what looks like HTTP is still checked.
			strict = false
		case i.ViaProxy:
			return UnreadableError("only HTTP can go to port 80 through the upstream proxy")
		case found == protocolTLS:
			return i.checkHello()
		case found == postgresPrelude:
			if err := i.pass(preludeLength); err != nil {
				return err
			}
		case found == opaque && strict:
			return UnreadableError("ports 80 and 443 carry only TLS, HTTP and SSH")
		default:
			return nil
		}
	}
}

// identify reads until it can tell the protocol, and consumes nothing. Unless strict, it passes the undecided bytes on
// meanwhile. They are not a whole request yet, and in an unknown protocol the client may be waiting for an answer.
func (i *inspection) identify(strict bool) (protocol, error) {
	for seen, blanks := 0, 0; ; seen = i.in.Buffered() {
		if _, err := i.in.Peek(seen + 1); err != nil {
			return undecided, err
		}
		start := i.buffered()
		blanks = len(start) - len(trimBlanks(start[blanks:]))
		// Nothing else can change the answer. Classifying after each byte would let a slow client cost quadratic time.
		if seen < preludeLength || len(start) == maxHead || bytes.IndexByte(start[max(seen, blanks):], '\n') >= 0 {
			if found := classify(start); found != undecided {
				return found, nil
			}
		}
		if !strict {
			if _, err := i.stream.Write(start[i.early:]); err != nil {
				return undecided, err
			}
			i.early = len(start)
		}
	}
}

// classify errs towards TLS and HTTP, since whatever a lenient server would take for them must be checked.
func classify(start []byte) protocol {
	const changeCipherSpec, heartbeat = 20, 24
	if start[0] >= changeCipherSpec && start[0] <= heartbeat {
		hasVersion := len(start) > 1 && start[1] == 3
		hasHello := len(start) > recordHeader && start[0] == recordHandshake && start[recordHeader] == clientHello
		if hasVersion || hasHello {
			return protocolTLS
		}
		if len(start) <= recordHeader {
			return undecided
		}
	}
	if bytes.HasPrefix(start, []byte(sslRequest)) || bytes.HasPrefix(start, []byte(gssEncRequest)) {
		return postgresPrelude
	}
	line, _, whole := bytes.Cut(trimBlanks(start), []byte("\n"))
	if !whole && len(start) < maxHead {
		return undecided
	}
	if !whole {
		// What starts like a request line, and outgrows the buffer, is left for the parser to refuse.
		if words := bytes.Fields(start); len(words) == 0 || isToken(string(words[0])) {
			return protocolHTTP
		}
	}
	words := strings.Fields(string(line))
	isVersion := func(word string) bool { return strings.HasPrefix(strings.ToUpper(word), "HTTP/") }
	switch n := len(words); {
	case n > 1 && isVersion(words[n-1]), n > 2 && isVersion(words[2]):
		return protocolHTTP
	case n > 1 && words[0] == "GET" && strings.Contains(words[1], "://"):
		return protocolHTTP // HTTP/0.9 has no version.
	case whole && bytes.HasPrefix(start, []byte("SSH-2.0-")):
		return protocolSSH
	}
	return opaque
}

// trimBlanks drops what some servers skip before a request, control characters included.
func trimBlanks(text []byte) []byte {
	return bytes.TrimLeftFunc(text, func(c rune) bool { return c <= ' ' })
}

// buffered returns the bytes that were read and not yet consumed.
func (i *inspection) buffered() []byte {
	data, _ := i.in.Peek(i.in.Buffered()) // It does not read, so it cannot fail.
	return data
}

// pass sends the next n bytes on unchanged.
func (i *inspection) pass(n int64) error {
	buffered := i.buffered()
	buffered = buffered[:min(n, int64(len(buffered)))]
	if err := i.send(buffered); err != nil {
		return err
	}
	if _, err := i.in.Discard(len(buffered)); err != nil || n == int64(len(buffered)) {
		return err
	}
	return i.stream.CopyN(n - int64(len(buffered)))
}

// send writes p, less the start of it that identify has passed on already.
func (i *inspection) send(p []byte) error {
	skip := min(i.early, len(p))
	i.early -= skip
	if skip == len(p) {
		return nil
	}
	_, err := i.stream.Write(p[skip:])
	return err
}
