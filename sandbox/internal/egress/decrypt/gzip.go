package decrypt

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"github.com/cordon/cordon/sandbox/internal/egress/scrub"
)

// A gunzipper reads gzip's header with the first data, so that a slow body does not hold up the response's headers.
type gunzipper struct {
	from    io.Reader
	decoder *gzip.Reader
}

func (g *gunzipper) Read(p []byte) (n int, err error) {
	if g.decoder == nil {
		g.decoder, err = gzip.NewReader(g.from)
		if err != nil {
			return 0, err
		}
	}
	return g.decoder.Read(p)
}

const (
	// decoderLag bounds the output that a decoder can owe for the input it has taken: its window, and one match.
	decoderLag = 32<<10 + 258
	// maxUndecided bounds the input that is held. Only blocks that decode to nothing can reach it.
	maxUndecided = 4 << 20
)

var errSecretInBody = errors.New("the compressed body has a secret, or cannot be searched for one")

// A gzipCheck passes on a body that the client did not offer to decode, such as a stored .tar.gz that the server labels
// as encoded. The client may check a hash of those very bytes, so they are not changed. Each is passed on once all that
// it decodes to has been searched, and the body fails if a secret is found.
type gzipCheck struct {
	from    *bufio.Reader
	decoded io.Reader
	scratch []byte
	// lag is how much must be decoded after a byte was taken, before that byte can be part of no secret.
	lag int64

	// held has the bytes that the decoder has taken. The first cleared of them may be passed on.
	held    bytes.Buffer
	cleared int
	// pending more will be cleared once sincePending has reached lag.
	pending      int
	sincePending int64
	hasSecret    bool
	err          error
}

func newGzipCheck(body io.Reader, secrets *scrub.Set, found func(name string)) *gzipCheck {
	g := &gzipCheck{scratch: make([]byte, 32<<10), lag: int64(decoderLag + secrets.Longest())}
	note := func(name string) {
		g.hasSecret = true
		found(name)
	}
	// The body is searched as it is too, since gzip's header has a name and a comment that are not compressed.
	g.from = bufio.NewReader(secrets.Reader(body, note))
	g.decoded = secrets.Reader(&gunzipper{from: decoderInput{g}}, note)
	return g
}

func (g *gzipCheck) Read(p []byte) (int, error) {
	for g.cleared == 0 && g.err == nil {
		g.decodeMore()
	}
	if g.cleared == 0 {
		return 0, g.err
	}
	n := copy(p, g.held.Next(min(len(p), g.cleared)))
	g.cleared -= n
	return n, nil
}

func (g *gzipCheck) decodeMore() {
	var n int
	n, g.err = g.decoded.Read(g.scratch)
	g.sincePending += int64(n)
	switch {
	case g.hasSecret:
		g.err = errSecretInBody
	case errors.Is(g.err, io.EOF):
		g.cleared = g.held.Len()
	case g.sincePending >= g.lag:
		g.cleared, g.pending, g.sincePending = g.pending, g.held.Len()-g.pending, 0
	}
}

// decoderInput keeps what the decoder takes. With ReadByte, the decoder takes no more than it needs.
type decoderInput struct{ *gzipCheck }

func (d decoderInput) Read(p []byte) (int, error) {
	if d.held.Len() > maxUndecided {
		return 0, errSecretInBody
	}
	return io.TeeReader(d.from, &d.held).Read(p)
}

func (d decoderInput) ReadByte() (byte, error) {
	if d.held.Len() > maxUndecided {
		return 0, errSecretInBody
	}
	b, err := d.from.ReadByte()
	if err != nil {
		return 0, err
	}
	return b, d.held.WriteByte(b)
}
