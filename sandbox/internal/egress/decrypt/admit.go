package decrypt

import (
	"cmp"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
)

const localhost = "localhost"

// overrideHeaders make some servers take another method or path than that of the request line.
var overrideHeaders = []string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
}

// checkHost returns the canonical form of a host that the client names, if that means the connection's destination.
func (c *connection) checkHost(requested string) (string, *Problem) {
	if addr, err := netip.ParseAddr(requested); err == nil && addr.Zone() == "" {
		requested = addr.Unmap().String()
	} else if name, isName := dns.CanonicalName(requested); isName {
		requested = name
	} else {
		return "", problem(NotHTTP, "", "the client named a malformed host")
	}
	// Clients find localhost in /etc/hosts, so the gate sees only the address.
	if requested == c.destination() || requested == localhost && c.Addr.IsLoopback() {
		return requested, nil
	}
	return "", c.mismatch(requested)
}

func (c *connection) mismatch(requested string) *Problem {
	p := problem(HostMismatch, "", "the client named %s on a connection to %s", requested, c.authority(c.destination()))
	p.RequestedHost = requested
	return p
}

// checkAuthority returns the host that a request names, if that agrees with the destination and the TLS server name.
func (c *connection) checkAuthority(r *http.Request) (string, *Problem) {
	requested, port, err := net.SplitHostPort(r.Host)
	if err != nil {
		requested, port = strings.TrimSuffix(strings.TrimPrefix(r.Host, "["), "]"), ""
	}
	host, refused := c.checkHost(cmp.Or(requested, c.serverName, c.destination()))
	switch {
	case refused != nil:
		return "", refused
	case c.serverName != "" && host != c.serverName:
		return "", c.mismatch(host)
	case port != "" && port != strconv.Itoa(int(c.Port)):
		return "", problem(HostMismatch, "", "the client named another port than %d, which it connected to", c.Port)
	}
	return host, nil
}

// admit decides on a request, and returns the secrets whose placeholders it has.
func (c *connection) admit(r *http.Request) ([]*entry, *Problem) {
	if r.Method == http.MethodConnect || r.URL.Opaque != "" {
		return nil, problem(NotHTTP, "", "a host that has a secret takes only HTTP requests, and no tunnel")
	}
	if first := c.entries[0]; c.maySend(first) {
		logInForPip(r, first)
	}
	var used []*entry
	for _, e := range c.Keyring.entries {
		switch {
		case !e.isIn(r.Header):
			continue
		case !slices.Contains(c.entries, e):
			return nil, problem(OtherHost, e.Name, "the secret %s is not for %s", e.Name, c.authority(c.destination()))
		case !c.maySend(e):
			return nil, problem(PlainHTTP, e.Name, "the secret %s may not be sent without TLS (plain_http)", e.Name)
		}
		if refused := e.check(r); refused != nil {
			return nil, refused
		}
		used = append(used, e)
	}
	// A request with no secret must be one that some secret of this host allows.
	if used == nil && !slices.ContainsFunc(c.entries, func(e *entry) bool { return e.check(r) == nil }) {
		return nil, c.entries[0].check(r)
	}
	return used, nil
}

// maySend reports whether the connection is private enough for a secret.
func (c *connection) maySend(e *entry) bool {
	return c.serverName != "" || c.First.IsLoopback || e.PlainHTTP
}

// check applies the secret's rules.
func (e *entry) check(r *http.Request) *Problem {
	if e.CheckRequest == nil {
		return nil
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(r.Header)), maps.Keys(r.Trailer)) {
		// CGI and its heirs make an underscore of each hyphen.
		if slices.Contains(overrideHeaders, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			return problem(NoRule, e.Name, "the secret %s has rules, which the header %s could get round", e.Name, name)
		}
	}
	if err := e.CheckRequest(r.Method, pathOf(r)); err != nil {
		return problem(NoRule, e.Name, "%v", err)
	}
	return nil
}

// pathOf returns the path exactly as it is passed on.
func pathOf(r *http.Request) string { return cmp.Or(r.URL.EscapedPath(), "/") }
