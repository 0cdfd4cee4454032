package egress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
)

// maxHead bounds the memory that a client can tie up with a ClientHello, or with one line of HTTP.
const maxHead = 32 << 10

// A conduit is the direction of a connection that leaves the sandbox.
type conduit interface {
	io.ReadWriter
	// copyN passes n bytes on unseen, and copyAll the rest.
	copyN(n int64) error
	copyAll() error
}

// An inspection follows what a client sends for as long as that can name a host.
// It has no timer, so waiting gains a client nothing.
type inspection struct {
	target
	forwarding *proxyServer

	conduit conduit
	in      *bufio.Reader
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

const preludeLength = 8

// inspect carries c to its end, unless the client names a host that it may not.
func inspect(c conduit, i inspection) error {
	i.conduit, i.in = c, bufio.NewReaderSize(c, maxHead)
	if err := i.follow(); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := i.pass(int64(i.in.Buffered())); err != nil {
		return err
	}
	return c.copyAll()
}

// follow returns nil when the rest of the stream needs no check.
func (i *inspection) follow() error {
	// The web's ports are where many hosts share an address, so only what the gate can read may pass there.
	strict := isWebPort(i.port)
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
		case i.forwarding != nil:
			return unreadable("only HTTP can go to port 80 through the upstream proxy")
		case found == protocolTLS:
			return i.checkHello()
		case found == postgresPrelude:
			if err := i.pass(preludeLength); err != nil {
				return err
			}
		case found == opaque && strict:
			return unreadable("ports 80 and 443 carry only TLS, HTTP/1 and SSH")
		default:
			return nil
		}
	}
}

// identify reads until the protocol is plain. Unless strict, it passes the undecided bytes on meanwhile:
// they are not a whole request yet, and in an unknown protocol the client may be waiting for an answer to them.
func (i *inspection) identify(strict bool) (protocol, error) {
	for seen, blanks := 0, 0; ; seen = i.in.Buffered() {
		if _, err := i.in.Peek(seen + 1); err != nil {
			return undecided, err
		}
		start, _ := i.in.Peek(i.in.Buffered())
		blanks = len(start) - len(trimBlanks(start[blanks:]))
		// Only these can change the answer. Asking for each byte would let a slow client cost quadratic time.
		if seen < preludeLength || len(start) == maxHead || bytes.IndexByte(start[max(seen, blanks):], '\n') >= 0 {
			if found := classify(start); found != undecided {
				return found, nil
			}
		}
		if !strict {
			if _, err := i.conduit.Write(start[i.early:]); err != nil {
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
		if len(start) > 1 && start[1] == 3 || len(start) > recordHeader && start[0] == recordHandshake && start[recordHeader] == clientHello {
			return protocolTLS
		} else if len(start) <= recordHeader {
			return undecided
		}
	}
	// These are SSLRequest and GSSENCRequest.
	if bytes.HasPrefix(start, []byte("\x00\x00\x00\x08\x04\xd2\x16\x2f")) || bytes.HasPrefix(start, []byte("\x00\x00\x00\x08\x04\xd2\x16\x30")) {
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

// pass sends the next n bytes on unchanged.
func (i *inspection) pass(n int64) error {
	buffered, _ := i.in.Peek(int(min(n, int64(i.in.Buffered()))))
	if err := i.send(buffered); err != nil {
		return err
	}
	if _, err := i.in.Discard(len(buffered)); err != nil || n == int64(len(buffered)) {
		return err
	}
	return i.conduit.copyN(n - int64(len(buffered)))
}

// send writes p, less the part of it that went early.
func (i *inspection) send(p []byte) error {
	skip := min(i.early, len(p))
	if i.early -= skip; skip == len(p) {
		return nil
	}
	_, err := i.conduit.Write(p[skip:])
	return err
}
