package decrypt

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// uploadGrace is how long a client in HTTP/1 may go on sending a body that the server has answered in full.
const uploadGrace = time.Second

// keepTrailers makes the outgoing request end in the trailers that the client has announced. ReverseProxy copies them
// before they have values. Any others are dropped, since the rules have not seen their names.
func keepTrailers(out, in *http.Request) {
	if out.Body != nil && len(out.Trailer) > 0 {
		out.Body = trailerCopier{out.Body, in, out.Trailer}
	}
}

type trailerCopier struct {
	io.ReadCloser
	from *http.Request
	to   http.Header
}

func (c trailerCopier) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		for name := range c.to {
			c.to[name] = c.from.Trailer[name]
		}
	}
	return n, err
}

// finishUpload discards the rest of a request's body. In full duplex, package net/http cannot read the next request
// unless the handler has done so.
//
// The end of the response is sent only after this, and the client may be waiting for that and sending nothing. Such a
// client gets its response after uploadGrace, and then the connection ends.
func (x *exchange) finishUpload() {
	if x.in.ProtoMajor != 1 || x.in.ContentLength == 0 {
		return
	}
	giveUp := time.AfterFunc(uploadGrace, x.client.stopReading)
	defer giveUp.Stop()
	_ = x.in.Body.Close() // After an error, the read of the next request fails too.
}
