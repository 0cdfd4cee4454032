package egress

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
	http, https, all *proxyServer
	exceptions       []exception
}

type proxyServer struct {
	scheme, host, address string
	user                  *url.Userinfo
}

// An exception is an entry of NO_PROXY. An empty port means all.
type exception struct {
	domain, port string
	prefix       netip.Prefix
}

// ParseProxy reads HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, preferring their lower-case forms as curl does.
// Its errors never quote a value, which may hold a password.
func ParseProxy(getenv func(string) string) (*Proxy, error) {
	read := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv(strings.ToLower(name)), getenv(name)))
	}
	var failures error
	server := func(name string) *proxyServer {
		s, err := parseProxyServer(read(name))
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
		}
		return s
	}
	p := &Proxy{http: server("HTTP_PROXY"), https: server("HTTPS_PROXY"), all: server("ALL_PROXY")}
	if failures != nil {
		return nil, failures
	}
	for entry := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(read("NO_PROXY")), ",", " ")) {
		p.exceptions = append(p.exceptions, parseException(entry))
	}
	return p, nil
}

func parseProxyServer(text string) (*proxyServer, error) {
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	// After an unescaped "/", "?" or "#" in a password, its start would pass for the proxy's address, and be logged.
	if err != nil || u.Hostname() == "" || u.User == nil && strings.Contains(text, "@") {
		return nil, errors.New("it is not a URL such as http://user:password@proxy.example.com:3128")
	}
	usualPort, known := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[u.Scheme]
	if !known {
		return nil, errors.New("its scheme must be http, https, socks5 or socks5h")
	}
	return &proxyServer{u.Scheme, u.Hostname(), net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usualPort)), u.User}, nil
}

func parseException(entry string) (e exception) {
	if host, port, err := net.SplitHostPort(entry); err == nil {
		entry, e.port = host, port
	}
	if addr, err := netip.ParseAddr(strings.Trim(entry, "[]")); err == nil {
		e.prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
	} else if e.prefix, err = netip.ParsePrefix(entry); err != nil {
		e.domain = strings.Trim(strings.TrimPrefix(entry, "*."), ".")
	}
	return e
}

// serverFor returns nil for a target that goes direct whatever its address.
func (p *Proxy) serverFor(t target) *proxyServer {
	if p == nil || slices.ContainsFunc(p.exceptions, func(e exception) bool {
		return (e.port == "" || e.port == strconv.Itoa(int(t.port))) && (e.domain == "*" || e.prefix.Contains(t.addr) ||
			e.domain != "" && strings.HasSuffix("."+t.name, "."+e.domain))
	}) {
		return nil
	}
	switch t.port {
	case 80:
		return cmp.Or(p.http, p.all)
	case 443:
		return cmp.Or(p.https, p.all)
	}
	return cmp.Or(p.all, p.https)
}

// serves reports whether addr is reached through the proxy. The proxy's loopback is not the host's.
func (p *Proxy) serves(addr netip.Addr) bool {
	return !addr.IsLoopback() && !slices.ContainsFunc(p.exceptions, func(e exception) bool { return e.port == "" && e.prefix.Contains(addr) })
}
