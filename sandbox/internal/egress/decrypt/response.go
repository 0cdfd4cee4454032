package decrypt

import (
	"io"
	"net/http"
	"slices"
	"strings"
)

// messageCodings lists the headers with which gRPC and Connect offer to compress each message of a body, and those
// with which they say that they did.
var messageCodings = map[string]string{
	"Grpc-Accept-Encoding": "Grpc-Encoding", "Connect-Accept-Encoding": "Connect-Content-Encoding",
}

// askForSearchableResponse changes a request's headers so that the server uses no compression but gzip.
func askForSearchableResponse(h http.Header) {
	h.Del("Sec-Websocket-Extensions")
	for offer := range messageCodings {
		if h[offer] != nil {
			h.Set(offer, "identity")
		}
	}
	if takesGzip(h) {
		h.Set("Accept-Encoding", "gzip")
	} else if h["Accept-Encoding"] != nil {
		h.Set("Accept-Encoding", "identity")
	}
}

// takesGzip reports whether a request offers to undo gzip. A range of a compressed body could not be decoded.
func takesGzip(h http.Header) bool {
	offers := strings.Split(strings.ToLower(strings.Join(h.Values("Accept-Encoding"), ",")), ",")
	return h.Get("Range") == "" && slices.ContainsFunc(offers, func(offer string) bool {
		coding, weight, hasWeight := strings.Cut(strings.ReplaceAll(offer, " ", ""), ";q=")
		return coding == "gzip" && (!hasWeight || strings.Trim(weight, "0.") != "")
	})
}

// receive makes a response safe for the client, and reports the request. reply holds the headers for the client.
func (x *exchange) receive(res *http.Response, reply http.Header) error {
	if err := x.scrubBody(res); err != nil {
		return err
	}
	x.scrubHeaders(res.Header)
	res.Status = "" // The reason phrase of a 101 would be passed on.
	// This keeps package net/http from adding the headers where the server has sent none.
	reply["Content-Type"], reply["Date"] = nil, nil
	x.report(res.StatusCode, nil)
	return nil
}

func (x *exchange) scrubBody(res *http.Response) error {
	if res.StatusCode == http.StatusSwitchingProtocols {
		socket, isSocket := res.Body.(io.ReadWriteCloser)
		if !isSocket || res.Header["Sec-Websocket-Extensions"] != nil {
			return problem(Unsearchable, "", "the server switched to a protocol that was not asked for")
		}
		res.Body = newWebSocket(socket, x.scrubber, x.found)
		return nil
	}

	var body io.Reader
	hasBody := res.ContentLength != 0 && x.in.Method != http.MethodHead && res.StatusCode != http.StatusNotModified
	coding := strings.ToLower(strings.Join(res.Header.Values("Content-Encoding"), ","))
	switch {
	case hasBody && hasCompressedMessages(res.Header):
		return problem(Unsearchable, "", "the response's messages are compressed, and cannot be searched for the secret")
	case !hasBody || coding == "" || coding == "identity":
		body = x.scrubber.Reader(res.Body, x.found)
	case coding != "gzip" && coding != "x-gzip" || res.StatusCode == http.StatusPartialContent:
		return problem(Unsearchable, "", "the response is compressed in a way that cannot be searched for the secret")
	case takesGzip(x.in.Header):
		// The client would decode the body too, so it can as well get it decoded.
		body, res.ContentLength = x.scrubber.Reader(&gunzipper{from: res.Body}, x.found), -1
		res.Header.Del("Content-Encoding")
		res.Header.Del("Content-Length")
	default:
		body = newGzipCheck(res.Body, x.scrubber, x.found)
	}
	res.Body = struct {
		io.Reader
		io.Closer
	}{body, res.Body}
	return nil
}

func hasCompressedMessages(h http.Header) bool {
	for _, name := range messageCodings {
		if slices.ContainsFunc(h[name], func(coding string) bool { return coding != "identity" }) {
			return true
		}
	}
	return false
}

func (x *exchange) scrubHeaders(h http.Header) {
	for _, values := range h {
		for i, text := range values {
			values[i] = x.scrubber.String(text, x.found)
		}
	}
}

// A scrubbingWriter takes secrets out of the headers of early responses, such as 103, which receive does not see.
type scrubbingWriter struct {
	http.ResponseWriter
	exchange *exchange
}

func (w scrubbingWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		w.exchange.scrubHeaders(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap lets a http.ResponseController flush and hijack.
func (w scrubbingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
