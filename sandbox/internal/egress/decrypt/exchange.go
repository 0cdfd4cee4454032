package decrypt

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/scrub"
)

// errCutShort says that the client got the start of a response, and cannot get its end.
var errCutShort = errors.New("the response was cut short")

// An exchange is one request and its response.
type exchange struct {
	*connection
	in    *http.Request
	start time.Time
	// These are set before the request is passed on.
	host     string
	secrets  []string
	scrubber *scrub.Set

	// mu guards the next two fields, because the transport reads early responses on a goroutine of its own.
	mu sync.Mutex
	// status is 0 until the request has been reported.
	status int
	// echoed names the first secret that was found in the response.
	echoed string
}

func newExchange(c *connection, r *http.Request) *exchange {
	return &exchange{connection: c, in: r, start: time.Now()}
}

// run answers the request. It returns an error if the client must see the response fail.
func (x *exchange) run(w http.ResponseWriter) (err error) {
	if x.in.ProtoMajor == 2 {
		defer x.Keyring.streams.Add(-1)
		if others := x.Keyring.streams.Add(1) - 1; others >= maxSessionStreams {
			x.refuse(w, problem(TooMany, "", "the session has %d HTTP/2 requests under way", maxSessionStreams))
			return nil
		}
	}
	if refused := x.prepare(); refused != nil {
		x.refuse(w, refused)
		return nil
	}
	// ReverseProxy panics with this value when it cannot copy all of a body.
	defer func() {
		if value := recover(); value == http.ErrAbortHandler { //nolint:errorlint // It is no error, but a panic's value.
			err = errCutShort
		} else if value != nil {
			panic(value)
		}
	}()

	// A server may answer while the client still sends, as git's does. HTTP/2 needs no call for that, and ignores it.
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x.server.transportFor(x.in), FlushInterval: -1, BufferPool: buffers{},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { x.refuse(w, x.explain(err)) },
		ErrorLog:     discard,
	}
	proxy.ModifyResponse = func(res *http.Response) error {
		// A flush would part the headers from the end of the stream, and a client of gRPC would lose its status.
		if res.ContentLength == 0 && x.in.ProtoMajor == 2 {
			proxy.FlushInterval = 0
		}
		return x.receive(res, w.Header())
	}
	proxy.ServeHTTP(scrubbingWriter{w, x}, x.in)
	// The trailers are sent once the handler has returned.
	x.scrubHeaders(w.Header())
	x.finishUpload()
	return nil
}

// prepare checks the request, and puts the secrets into its headers.
func (x *exchange) prepare() (refused *Problem) {
	x.host, refused = x.checkAuthority(x.in)
	if refused != nil {
		return refused
	}
	used, refused := x.admit(x.in)
	if refused != nil {
		return refused
	}
	for _, e := range used {
		value, err := x.Keyring.value(x.in.Context(), e)
		if err != nil {
			return problem(Unavailable, e.Name, "%v", err)
		}
		e.swap(x.in.Header, value)
		x.secrets = append(x.secrets, e.Name)
	}
	x.scrubber = x.Keyring.scrubber()
	// After an upgrade to any other protocol, the gate could neither check requests nor search responses.
	if !strings.EqualFold(x.in.Header.Get("Upgrade"), "websocket") {
		x.in.Header.Del("Upgrade")
	}
	return nil
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User = "https", x.authority(x.host), nil
	if x.serverName == "" {
		out.URL.Scheme = "http"
	}
	// ReverseProxy drops the parameters that Go cannot parse, but no decision here rests on the query.
	out.URL.RawQuery = r.In.URL.RawQuery
	if x.First.Authorization != "" {
		out.Header.Set("Proxy-Authorization", x.First.Authorization)
	}
	askForSearchableResponse(out.Header)
	keepTrailers(out, r.In)
}

// explain turns an error of the transport or of receive into a problem.
func (x *exchange) explain(err error) *Problem {
	if p, isProblem := errors.AsType[*Problem](err); isProblem {
		return p
	}
	if x.in.Context().Err() != nil {
		return problem(Failed, "", "the client closed its side of the connection, or gave up, before the server answered")
	}
	cause := Failed
	if _, isUnverified := errors.AsType[*tls.CertificateVerificationError](err); isUnverified {
		cause = Unverified
	}
	// The error may quote what the server sent.
	return problem(cause, "", "%s", x.scrubber.String(err.Error(), x.found))
}

// refuse answers in the server's place.
func (x *exchange) refuse(w http.ResponseWriter, p *Problem) {
	x.report(p.status(), p)
	http.Error(w, "cordon ("+string(p.Cause)+"): "+p.Detail, p.status())
}

// report reports the request with the status that the client is about to get.
func (x *exchange) report(status int, p *Problem) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.status = status
	if p == nil && x.echoed != "" {
		p = echoOf(x.echoed)
	}
	x.Report(Request{x.in.Method, pathOf(x.in), status, x.secrets, x.start, p})
}

// found is told of each secret in the response. It has the first one reported.
func (x *exchange) found(name string) {
	x.mu.Lock()
	isFirst, status := x.echoed == "", x.status
	if isFirst {
		x.echoed = name
	}
	x.mu.Unlock()
	if isFirst && status != 0 {
		x.report(status, nil)
	}
}

func echoOf(name string) *Problem {
	return problem(Echoed, name, "the response had the value of %s", name)
}

// buffers is a httputil.BufferPool.
type buffers struct{}

const bufferSize = 64 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func (buffers) Get() []byte {
	buffer, _ := bufferPool.Get().(*[bufferSize]byte) // The pool holds nothing else.
	return buffer[:]
}

func (buffers) Put(buffer []byte) { bufferPool.Put((*[bufferSize]byte)(buffer)) }
