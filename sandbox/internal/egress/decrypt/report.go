package decrypt

import (
	"fmt"
	"net/http"
	"time"
)

// A Cause says why the gate answered a request itself, ended a connection, or changed a response.
type Cause string

// These causes are refusals.
const (
	HostMismatch Cause = "host_mismatch" // the client named another host than the one it connected to
	NotHTTP      Cause = "unreadable"    // the client speaks another protocol, or asks for a tunnel
	Handshake    Cause = "tls_handshake" // the client broke off TLS, as it does if it does not trust the session's CA
	NoRule       Cause = "request_not_allowed"
	OtherHost    Cause = "secret_for_another_host"
	PlainHTTP    Cause = "secret_without_tls"
	Unavailable  Cause = "secret_unavailable" // the secret's source failed
	Unverified   Cause = "unverified_server"  // the server's certificate was not accepted
	Unsearchable Cause = "unreadable_response"
	TooMany      Cause = "too_many_requests" // the session is at its cap on connections, or on HTTP/2 requests
)

// These causes concern requests that were passed on.
const (
	Failed Cause = "failed"          // the server could not be reached, or did not answer in HTTP
	Echoed Cause = "secret_in_reply" // the response had a secret, which the client did not get
)

// A Problem is an error with a Cause. Its texts hold no secret.
type Problem struct {
	Cause  Cause
	Detail string
	// Secret names the secret that it concerns, and RequestedHost the other host that the client named.
	Secret, RequestedHost string
}

func problem(cause Cause, secret, format string, args ...any) *Problem {
	return &Problem{Cause: cause, Secret: secret, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// status returns that of the gate's own response.
func (p *Problem) status() int {
	switch p.Cause {
	case Unavailable, Unverified, Unsearchable, Failed:
		return http.StatusBadGateway
	case TooMany:
		return http.StatusServiceUnavailable
	}
	return http.StatusForbidden
}

// A Request is the report of one, which is made before the client gets the response. If a secret then turns up in the
// response, a second report says so.
type Request struct {
	// Path has its percent escapes, and no query.
	Method, Path string
	Status       int
	// Secrets names those that were put into the request.
	Secrets []string
	Start   time.Time
	// Problem is nil if the client gets the server's response as it is.
	Problem *Problem
}
