package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A Proxy is the host's proxy settings. The nil Proxy sends everything direct.
type Proxy struct {
	http, https, all *Server
	exceptions       []exception
}

// A Server is one proxy.
type Server struct {
	// Address is the proxy's host and port. It holds no password, and may be logged.
	// If unusable is set, Address is the variable that was meant to name the proxy.
	Address      string
	scheme, host string
	user         *url.Userinfo
	unusable     error
}

// An exception is an entry of NO_PROXY. An empty port means all.
type exception struct {
	domain, port string
	prefix       netip.Prefix
}

// ParseProxy reads HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, preferring their lower-case forms as curl does.
// A variable that cannot be used fails only the connections that it would have carried.
func ParseProxy(getenv func(string) string) *Proxy {
	read := func(name string) (variable, value string) {
		if getenv(strings.ToLower(name)) != "" {
			name = strings.ToLower(name)
		}
		return name, strings.TrimSpace(getenv(name))
	}
	server := func(name string) *Server {
		variable, value := read(name)
		s, err := parseServer(value)
		if err != nil {
			// The value may hold a password, so it is never quoted.
			return &Server{Address: "$" + variable, unusable: fmt.Errorf("%s cannot be used: %w", variable, err)}
		}
		return s
	}
	p := &Proxy{http: server("HTTP_PROXY"), https: server("HTTPS_PROXY"), all: server("ALL_PROXY")}
	_, exceptions := read("NO_PROXY")
	for entry := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(exceptions), ",", " ")) {
		p.exceptions = append(p.exceptions, parseException(entry))
	}
	return p
}

func parseServer(text string) (*Server, error) {
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	// If a password has an unescaped "/", "?" or "#", the part before that would pass for the address, and be logged.
	if err != nil || u.Hostname() == "" || u.User == nil && strings.Contains(text, "@") {
		return nil, errors.New("it is not a URL such as http://user:password@proxy.example.com:3128")
	}
	// GNOME writes "socks" for SOCKS5.
	usualPorts := map[string]string{"http": "80", "https": "443", "socks": "1080", "socks5": "1080", "socks5h": "1080"}
	usualPort, known := usualPorts[u.Scheme]
	if !known {
		return nil, errors.New("its scheme must be http, https, socks, socks5 or socks5h")
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usualPort))
	return &Server{Address: address, scheme: u.Scheme, host: u.Hostname(), user: u.User}, nil
}

func parseException(entry string) (e exception) {
	if host, port, err := net.SplitHostPort(entry); err == nil {
		entry, e.port = host, port
	}
	if addr, err := netip.ParseAddr(strings.Trim(entry, "[]")); err == nil {
		e.prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
	} else if prefix, err := netip.ParsePrefix(entry); err == nil {
		e.prefix = prefix
	} else {
		e.domain = strings.Trim(strings.TrimPrefix(entry, "*."), ".")
	}
	return e
}

func (e exception) matches(name string, addr netip.Addr, port uint16) bool {
	if e.port != "" && e.port != strconv.Itoa(int(port)) {
		return false
	}
	return e.domain == "*" || e.prefix.Contains(addr) || e.domain != "" && strings.HasSuffix("."+name, "."+e.domain)
}

// ServerFor returns the proxy for a name or else an address. It returns nil if the connection goes direct, whatever
// the name resolves to.
func (p *Proxy) ServerFor(name string, addr netip.Addr, port uint16) *Server {
	if p == nil || slices.ContainsFunc(p.exceptions, func(e exception) bool { return e.matches(name, addr, port) }) {
		return nil
	}
	switch port {
	case 80:
		return cmp.Or(p.http, p.all)
	case 443:
		return cmp.Or(p.https, p.all)
	}
	return cmp.Or(p.all, p.https)
}

// Serves reports whether a resolved address may be reached through the proxy.
// A loopback address never is, since the proxy's loopback is not the host's.
func (p *Proxy) Serves(addr netip.Addr, port uint16) bool {
	isExcepted := func(e exception) bool { return e.matches("", addr, port) }
	return !addr.IsLoopback() && !slices.ContainsFunc(p.exceptions, isExcepted)
}

// IsForEveryProtocol reports whether ALL_PROXY is set. The other two variables are for the web.
func (p *Proxy) IsForEveryProtocol() bool { return p.all != nil }
