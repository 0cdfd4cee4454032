package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	anyPort = 0
	maxPort = 65535
	// These are the bounds of the DNS.
	maxHostName, maxHostLabel = 253, 63
)

// A hostEntry is one entry of network.allow or network.deny. It has a name or a prefix.
type hostEntry struct {
	// name is in lower case, and may be "*" or start with "*.".
	name   string
	prefix netip.Prefix
	port   uint16
}

func (e hostEntry) matchesName(name string) bool {
	if suffix, ok := strings.CutPrefix(e.name, "*"); ok {
		return strings.HasSuffix(name, suffix)
	}
	return e.name != "" && e.name == name
}

func (e hostEntry) coversPort(port uint16) bool { return e.port == anyPort || e.port == port }

func (e hostEntry) isLoopback() bool { return e.prefix.IsSingleIP() && e.prefix.Addr().IsLoopback() }

// parseHostEntry returns one entry, except for localhost. Clients do not ask the DNS for that name, so it also stands
// for its two addresses.
func parseHostEntry(text string) ([]hostEntry, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "://") {
		return nil, errors.New("this is a URL; give only its host, as in example.com or example.com:8443")
	}
	host, port, err := splitHostEntry(text)
	if err != nil {
		return nil, err
	}
	e := hostEntry{port: port}
	address, _, _ := strings.Cut(host, "/")
	switch _, notAddress := netip.ParseAddr(address); {
	case notAddress == nil || strings.Contains(host, ":"):
		e.prefix, err = parseRange(host)
	case host == "*":
		e.name = host
	case strings.HasPrefix(host, "*."):
		e.name, err = parseHostName(host[2:])
		e.name = "*." + e.name
	default:
		e.name, err = parseHostName(host)
	}
	if err != nil {
		return nil, err
	}
	if e.name == "localhost" {
		return []hostEntry{
			e,
			{prefix: netip.MustParsePrefix("127.0.0.1/32"), port: port},
			{prefix: netip.MustParsePrefix("::1/128"), port: port},
		}, nil
	}
	return []hostEntry{e}, nil
}

func splitHostEntry(text string) (host string, port uint16, err error) {
	host, digits, hasPort := text, "", false
	colon := strings.LastIndexByte(text, ':')
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		var rest string
		var closed bool
		host, rest, closed = strings.Cut(inner, "]")
		digits, hasPort = strings.CutPrefix(rest, ":")
		if !closed || !hasPort && rest != "" || !strings.Contains(host, ":") {
			return "", 0, errors.New("brackets go round an IPv6 address or range, " +
				"as in [2001:db8::1]:22 or [fd00::/64]:22")
		}
	} else if strings.Count(text, ":") == 1 || strings.Contains(text[:colon+1], "/") {
		host, digits, hasPort = text[:colon], text[colon+1:], true
	}
	if hasPort {
		port, err = parsePort(digits)
	}
	return host, port, err
}

func parsePort(digits string) (uint16, error) {
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %q is not a number from 1 to %d", digits, maxPort)
	}
	return uint16(port), nil
}

// parseRange parses a range or a single address. IPv4-mapped IPv6 addresses become IPv4 addresses.
func parseRange(text string) (netip.Prefix, error) {
	const mappedBits = 96
	if addr, err := netip.ParseAddr(text); err == nil {
		text += "/" + strconv.Itoa(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, errors.New("this is not an address or range " +
			"such as 10.0.0.5, 10.0.0.0/24, fd00::/64 or [fd00::5]:22")
	}
	if masked := prefix.Masked(); masked != prefix {
		return prefix, fmt.Errorf("the range does not start at this address; write %v for the range, or %v alone",
			masked, prefix.Addr())
	}
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}

func parseHostName(text string) (string, error) {
	for _, c := range text {
		switch {
		case c == '*':
			return "", errors.New(`"*" stands only in network.allow and network.deny, alone or as in *.example.com`)
		case c == '/':
			return "", errors.New("a host has no path; give only its name")
		case c > '~':
			return "", errors.New("write an international name in its xn-- form")
		case !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.", c):
			return "", fmt.Errorf("a host name cannot contain %q", c)
		}
	}
	if strings.HasPrefix(text, ".") && len(text) > 1 {
		return "", fmt.Errorf("for the names beneath a domain, write *%s", text)
	}
	name := foldHostName(text)
	last := ""
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxHostLabel || len(name) > maxHostName {
			return "", fmt.Errorf("a host name has parts of 1 to %d characters, and %d in all",
				maxHostLabel, maxHostName)
		}
	}
	// The C library reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", errors.New("a name cannot end in a number; " +
			"write an address as four decimal numbers with no leading zeros")
	}
	return name, nil
}

func foldHostName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
