package inspect

import (
	"bufio"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
)

// maxFields bounds the header of a request, or its trailer, in bytes.
const maxFields = 2 * maxHead

// A request is the head of an HTTP/1 request.
// The gate refuses every form in which it and a server could disagree on the host, or on where the request ends.
type request struct {
	// blank is the empty lines that came before the request line.
	blank                   string
	method, target, version string
	fields                  []field
}

// A field keeps its line as it came. Its name is in lower case.
type field struct{ name, value, line string }

func (r *request) values(name string) (values []string) {
	for _, f := range r.fields {
		if f.name == name {
			values = append(values, f.value)
		}
	}
	return values
}

func (r *request) remove(name string) {
	r.fields = slices.DeleteFunc(r.fields, func(f field) bool { return f.name == name })
}

// followHTTP checks and passes requests. It returns nil after one that asks for a protocol other than HTTP/2.
func (i *inspection) followHTTP() error {
	for {
		if i.startsHTTP2() {
			return i.followHTTP2()
		}
		r, err := i.readRequest()
		if err != nil {
			return err
		}
		if err := i.checkRequest(r); err != nil {
			return err
		}
		length, chunked, err := r.framing()
		if err != nil {
			return err
		}
		// After an offer of h2c alone, only HTTP/1 or HTTP/2 can follow, and this loop reads both. Among other offers
		// the gate could not tell which the server chose. A server that is offered nothing stays with HTTP/1.
		offers := strings.ToLower(strings.Join(r.values("upgrade"), ","))
		if offers != "h2c" && strings.Contains(offers, "h2") {
			r.remove("upgrade")
		}
		if i.ViaProxy {
			if err := i.addressToProxy(r); err != nil {
				return err
			}
		}
		if err := i.sendFields(r.blank+r.method+" "+r.target+" "+r.version+"\r\n", r.fields); err != nil {
			return err
		}
		if chunked {
			err = i.passChunks()
		} else {
			err = i.pass(length)
		}
		if err != nil || r.method == "CONNECT" || r.values("upgrade") != nil && offers != "h2c" {
			return err
		}
	}
}

// readLine returns a line and, separately, its LF or CRLF. It refuses a line that has a control character.
func (i *inspection) readLine() (line, end string, err error) {
	raw, err := i.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", "", UnreadableError("a line of HTTP is over 32 KiB")
	}
	if err != nil {
		return "", "", err
	}
	line = strings.TrimSuffix(string(raw[:len(raw)-1]), "\r")
	if strings.ContainsFunc(line, isControl) {
		return "", "", UnreadableError("a line of HTTP has a control character")
	}
	return line, string(raw[len(line):]), nil
}

func isControl(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }

func (i *inspection) readRequest() (r *request, err error) {
	r = new(request)
	var line, end string
	for line == "" {
		const maxBlank = 16
		r.blank += end
		if len(r.blank) > maxBlank {
			return nil, UnreadableError("an HTTP request starts with too many empty lines")
		}
		line, end, err = i.readLine()
		if err != nil {
			return nil, err
		}
	}
	words := strings.Split(line, " ")
	isWellFormed := len(words) == 3 && isToken(words[0]) && !strings.Contains(line, "\t")
	if !isWellFormed || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return nil, UnreadableError("the request is not HTTP/1.0 or HTTP/1.1")
	}
	r.method, r.target, r.version = words[0], words[1], words[2]
	r.fields, err = i.readFields()
	return r, err
}

func (i *inspection) readFields() (fields []field, err error) {
	for size := 0; size <= maxFields; {
		line, _, err := i.readLine()
		if err != nil || line == "" {
			return fields, err
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !isToken(name) {
			return nil, UnreadableError("an HTTP header is malformed")
		}
		fields = append(fields, field{strings.ToLower(name), strings.Trim(value, " \t"), line})
		size += len(line)
	}
	return nil, UnreadableError("the HTTP headers are over 64 KiB")
}

// sendFields ends every line with CRLF, since servers differ over a bare LF.
func (i *inspection) sendFields(first string, fields []field) error {
	text := []byte(first)
	for _, f := range fields {
		text = append(append(text, f.line...), "\r\n"...)
	}
	return i.send(append(text, "\r\n"...))
}

// isToken reports whether text can be the name of a method or a header.
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool {
		isAlnum := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
		return !isAlnum && !strings.ContainsRune("!#$%&'*+-.^_`|~", c)
	})
}

// checkRequest checks the Host header, and also the request's target if that names a host.
func (i *inspection) checkRequest(r *request) error {
	hosts := r.values("host")
	if len(hosts) > 1 {
		return UnreadableError("the HTTP request has two Host headers")
	}
	for _, authority := range hosts {
		host, _ := splitAuthority(authority)
		if err := i.checkHost(host); err != nil {
			return err
		}
	}
	authority, usualPort := r.target, ""
	if r.method != "CONNECT" {
		if strings.HasPrefix(r.target, "/") || r.target == "*" {
			return nil
		}
		const scheme = "http://"
		if len(r.target) < len(scheme) || !strings.EqualFold(r.target[:len(scheme)], scheme) {
			return UnreadableError("the HTTP request's target is neither a path nor an http URL")
		}
		authority, usualPort = r.target[len(scheme):], "80"
		if end := strings.IndexAny(authority, "/?"); end >= 0 {
			authority = authority[:end]
		}
	}
	return i.checkOnwardTarget(authority, usualPort)
}

// checkOnwardTarget checks an authority that asks the server to connect onwards, so that its port counts too.
func (i *inspection) checkOnwardTarget(authority, usualPort string) error {
	host, port := splitAuthority(authority)
	if port == "" {
		port = usualPort
	}
	if err := i.checkHost(host); err != nil {
		return err
	}
	if port != strconv.Itoa(int(i.Port)) {
		return &MismatchError{Host: i.host(), Detail: "the HTTP request is for another port"}
	}
	return nil
}

// splitAuthority leaves anything odd, such as a user name, in the host, which then fails its check.
func splitAuthority(authority string) (host, port string) {
	for _, text := range []string{authority, authority + ":"} {
		if host, port, err := net.SplitHostPort(text); err == nil && strings.Trim(port, "0123456789") == "" {
			return host, port
		}
	}
	return authority, ""
}

// addressToProxy turns a checked request into one for the upstream proxy.
func (i *inspection) addressToProxy(r *request) error {
	// A proxy may answer TRACE or OPTIONS itself, and the answer to TRACE would show the job the proxy's password.
	if strings.EqualFold(r.method, "TRACE") || strings.EqualFold(r.method, "CONNECT") || r.target == "*" {
		return UnreadableError("TRACE, CONNECT and OPTIONS * cannot go through the upstream proxy")
	}
	if strings.HasPrefix(r.target, "/") {
		r.target = "http://" + strings.TrimSuffix(net.JoinHostPort(i.host(), ""), ":") + r.target
	} else if host, _, _ := strings.Cut(r.target[len("http://"):], "/"); i.Name == "" && host != i.host() {
		// The proxy would resolve a name whose addresses the gate has not seen.
		return UnreadableError("a request to an address cannot name another URL through the upstream proxy")
	}
	// If the proxy declined an upgrade, the client would go on speaking to the proxy unchecked.
	r.remove("upgrade")
	r.remove("proxy-authorization")
	if i.ProxyAuthorization != "" {
		r.fields = append(r.fields, field{line: "Proxy-Authorization: " + i.ProxyAuthorization})
	}
	return nil
}
