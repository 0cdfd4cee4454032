package egress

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
	// blank is the empty lines that came before it.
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

// followHTTP checks and passes requests. It returns nil after one that asks for another protocol.
func (i *inspection) followHTTP() error {
	for {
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
		// HTTP/2 names hosts where the gate does not look. A server that is not offered it stays with HTTP/1.
		if slices.ContainsFunc(r.values("upgrade"), func(v string) bool { return strings.Contains(strings.ToLower(v), "h2") }) {
			r.remove("upgrade")
		}
		if i.forwarding != nil {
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
		if err != nil || r.method == "CONNECT" || r.values("upgrade") != nil {
			return err
		}
	}
}

// readLine returns a line that has no control characters, and apart from it, its end.
func (i *inspection) readLine() (line, end string, err error) {
	raw, err := i.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", "", unreadable("a line of HTTP is over 32 KiB")
	} else if err != nil {
		return "", "", err
	}
	line = strings.TrimSuffix(string(raw[:len(raw)-1]), "\r")
	if strings.ContainsFunc(line, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }) {
		return "", "", unreadable("a line of HTTP has a control character")
	}
	return line, string(raw[len(line):]), nil
}

func (i *inspection) readRequest() (r *request, err error) {
	r = new(request)
	var line, end string
	for line == "" {
		const maxBlank = 16
		if r.blank += end; len(r.blank) > maxBlank {
			return nil, unreadable("an HTTP request starts with too many empty lines")
		}
		if line, end, err = i.readLine(); err != nil {
			return nil, err
		}
	}
	words := strings.Split(line, " ")
	if len(words) != 3 || !isToken(words[0]) || strings.Contains(line, "\t") || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return nil, unreadable("the request is not HTTP/1.0 or HTTP/1.1")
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
			return nil, unreadable("an HTTP header is malformed")
		}
		fields = append(fields, field{strings.ToLower(name), strings.Trim(value, " \t"), line})
		size += len(line)
	}
	return nil, unreadable("the HTTP headers are over 64 KiB")
}

// sendFields ends every line with CRLF, since servers differ over a bare LF.
func (i *inspection) sendFields(first string, fields []field) error {
	text := []byte(first)
	for _, f := range fields {
		text = append(append(text, f.line...), "\r\n"...)
	}
	return i.send(append(text, "\r\n"...))
}

func isToken(text string) bool { return text != "" && consistsOf(text, "!#$%&'*+-.^_`|~") }

func (i *inspection) checkRequest(r *request) error {
	hosts := r.values("host")
	if len(hosts) > 1 {
		return unreadable("the HTTP request has two Host headers")
	}
	for _, authority := range hosts {
		host, _ := splitAuthority(authority)
		if err := i.checkClaim(host); err != nil {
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
			return unreadable("the HTTP request's target is neither a path nor an http URL")
		}
		authority, usualPort = r.target[len(scheme):], "80"
		if end := strings.IndexAny(authority, "/?"); end >= 0 {
			authority = authority[:end]
		}
	}
	// Such a target asks the server to connect onwards, so its port counts too.
	host, port := splitAuthority(authority)
	if port == "" {
		port = usualPort
	}
	if err := i.checkClaim(host); err != nil {
		return err
	} else if port != strconv.Itoa(int(i.port)) {
		return &refusal{reason: Mismatch, claimed: i.host(), detail: "the HTTP request is for another port"}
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
	// A proxy may answer TRACE or OPTIONS itself, and the answer to TRACE would show the job its password.
	if strings.EqualFold(r.method, "TRACE") || strings.EqualFold(r.method, "CONNECT") || r.target == "*" {
		return unreadable("TRACE, CONNECT and OPTIONS * cannot go through the upstream proxy")
	}
	if strings.HasPrefix(r.target, "/") {
		r.target = "http://" + strings.TrimSuffix(net.JoinHostPort(i.host(), ""), ":") + r.target
	} else if host, _, _ := strings.Cut(r.target[len("http://"):], "/"); i.name == "" && host != i.host() {
		// The proxy would resolve a name whose addresses the gate has not seen.
		return unreadable("a request to an address cannot name another URL through the upstream proxy")
	}
	// After an upgrade that it declined, the client would be speaking to the proxy unchecked.
	r.remove("upgrade")
	r.remove("proxy-authorization")
	if line := i.forwarding.authorization(); line != "" {
		r.fields = append(r.fields, field{line: line})
	}
	return nil
}
