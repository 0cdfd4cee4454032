package inspect

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// A recording is a ClientStream in memory. As a net.Conn it serves crypto/tls.
type recording struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (r *recording) Read(p []byte) (int, error)  { return r.in.Read(p) }
func (r *recording) Write(p []byte) (int, error) { return r.out.Write(p) }

func (r *recording) CopyN(n int64) error {
	_, err := io.CopyN(&r.out, r.in, n)
	return err
}

func (r *recording) CopyAll() error {
	_, err := r.out.ReadFrom(r.in)
	return err
}

const mismatch, unreadable = "mismatch", "unreadable"

// inspected returns what reached the server, and why the rest was refused.
func inspected(to Target, in io.Reader) (passed, reason string) {
	r := &recording{in: in}
	err := Copy(r, to)
	if _, ok := errors.AsType[*MismatchError](err); ok {
		reason = mismatch
	}
	if _, ok := errors.AsType[UnreadableError](err); ok {
		reason = unreadable
	}
	return r.out.String(), reason
}

func helloFor(name string) string {
	r := &recording{in: strings.NewReader("")}
	// It fails after the hello, for want of a server.
	_ = tls.Client(r, &tls.Config{ServerName: name, InsecureSkipVerify: true,
		CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	return r.out.String()
}

func inRecordsOf(size int, hello string) string {
	var records []byte
	for part := range slices.Chunk([]byte(hello[recordHeader:]), size) {
		records = append(append(records, recordHandshake, 3, 1, 0, byte(len(part))), part...)
	}
	return string(records)
}

const (
	get      = "GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"
	getOther = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	post     = "POST / HTTP/1.1\r\nHost: allowed.test\r\n"
	chunked  = post + "Transfer-Encoding: chunked\r\n\r\n"
	upgrade  = "GET / HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: websocket\r\n\r\n"
)

type inspectionCase struct {
	name string
	port uint16
	// passes must come through unchanged. What follows it must be refused for reason.
	passes, refused string
	reason          string
}

func inspectionCases() []inspectionCase {
	hello, otherHello := helloFor("Allowed.test"), helloFor("other.test")
	return []inspectionCase{
		{"TLS", 443, hello + "anything", "", ""},
		{"TLS with no name", 443, helloFor(""), "", ""},
		{"TLS in records", 443, inRecordsOf(1, hello), "", ""},
		{"other name", 443, "", otherHello, mismatch},
		{"other name in records", 8443, "", inRecordsOf(3, otherHello), mismatch},
		{"odd record version", 8443, "", "\x16\x00" + otherHello[2:], mismatch},
		{"alert first", 8443, "", "\x15\x03\x01\x00\x02\x01\x00" + otherHello, unreadable},
		{"huge hello", 443, "", "\x16\x03\x01\xff\xff\x01", unreadable},
		{"NUL in the name", 443, "", helloFor("allowed.test\x00.other.test"), unreadable},
		{"Postgres", 5432, sslRequest + hello, "", ""},
		{"Postgres without TLS", 5432, sslRequest + "\x00\x00\x00\x09\x00\x03\x00\x00\x00", "", ""},
		{"Postgres to another name", 5432, sslRequest, otherHello, mismatch},
		{"SSH on 443", 443, "SSH-2.0-x\r\n\x00\x01", "", ""},
		{"Redis", 6379, "GET key\r\n", "", ""},
		{"binary", 7, "\x16\x01\x00\x00\x00\x00" + strings.Repeat("\x00", 2*maxHead), "", ""},
		{"unknown on a web port", 80, "", "junk\r\n" + getOther, unreadable},
		{"kept alive", 80, get + "\r\n" + get + "GET / HTTP/1.0\r\nhOsT:\tALLOWED.test.:80 \r\n\r\n", getOther,
			mismatch},
		{"after empty lines", 8080, "", "\r\n\n" + getOther, mismatch},
		{"body", 80, post + "Content-Length: 36\r\n\r\n" + getOther + get, getOther, mismatch},
		{"chunks", 80, chunked + "24\r\n" + getOther + "\r\n0\r\nA: b\r\n\r\n", getOther, mismatch},
		{"absolute", 80, "GET http://allowed.test?a HTTP/1.1\r\n\r\n",
			"GET HTTP://other.test/ HTTP/1.1\r\nHost: allowed.test\r\n\r\n", mismatch},
		{"user in the target", 80, "", "GET http://allowed.test:80@other.test/ HTTP/1.1\r\n\r\n", unreadable},
		{"HTTP/0.9", 8080, "", "GET http://other.test/\r\n", unreadable},
		{"CONNECT", 80, "", "CONNECT other.test:80 HTTP/1.1\r\nHost: allowed.test\r\n\r\n", mismatch},
		{"CONNECT to another port", 80, "", "CONNECT allowed.test:22 HTTP/1.1\r\n\r\n", mismatch},
		{"TLS in a tunnel", 80, "CONNECT allowed.test:80 HTTP/1.1\r\n\r\n", otherHello, mismatch},
		{"WebSocket", 80, upgrade + "\x81\x82abcd\n\x00", "", ""},
		{"declined upgrade", 80, upgrade, getOther, mismatch},
		{"declined upgrade, then blanks", 80, upgrade, " \x00\r\n" + getOther, unreadable},
		{"declined upgrade, then a long method", 80, upgrade, strings.Repeat("A", maxHead) + getOther, unreadable},
		{"two hosts", 80, "", post + "Host: other.test\r\n\r\n", unreadable},
		{"space before the colon", 80, "", post + "Host : other.test\r\n\r\n", unreadable},
		{"folded", 80, "", post + " .other.test\r\n\r\n", unreadable},
		{"bare CR", 80, "", post + "A: b\rHost: other.test\r\n\r\n", unreadable},
		{"two framings", 80, "", post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", unreadable},
		{"signed length", 80, "", post + "Content-Length: +1\r\n\r\n", unreadable},
		{"overlong chunk", 80, chunked + "1\r\na", "b\r\n", unreadable},
		{"long request line", 8080, "", "GET /" + strings.Repeat("a", maxHead) + getOther[5:], unreadable},
		{"many headers", 80, "", post + strings.Repeat("A: b\r\n", maxFields), unreadable},
	}
}

func TestInspection(t *testing.T) {
	for _, c := range append(inspectionCases(), http2Cases()...) {
		to := Target{Name: "allowed.test", Port: c.port}
		if passed, reason := inspected(to, io.MultiReader(strings.NewReader(c.passes),
			strings.NewReader(c.refused))); passed != c.passes || reason != c.reason {
			t.Errorf("%s: %q, passed %.200q", c.name, reason, passed)
		}
		// However the bytes arrive, undecided ones may go ahead, but never a whole line of what is refused.
		for _, pace := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			passed, reason := inspected(to, pace(strings.NewReader(c.passes+c.refused)))
			early, ok := strings.CutPrefix(passed, c.passes)
			if !ok || reason != c.reason || !strings.HasPrefix(c.refused, early) ||
				bytes.Contains(trimBlanks([]byte(early)), []byte("\n")) {
				t.Errorf("%s, paced: %q, passed %.200q", c.name, reason, passed)
			}
		}
	}
}

func TestWhatServersReadDifferentlyIsRewritten(t *testing.T) {
	for in, want := range map[string]string{
		"GET / HTTP/1.1\nHost: allowed.test\n\n":                get,
		post + "Upgrade: a, h2c\r\n\r\n":                        post + "\r\n",
		chunked + "01;a=\"\r\nx\r\n0\r\nHost: other.test\r\n\n": chunked + "1\r\nx\r\n0\r\n\r\n",
	} {
		if passed, _ := inspected(Target{Name: "allowed.test", Port: 80}, strings.NewReader(in)); passed != want {
			t.Errorf("%q became %q", in, passed)
		}
	}
}

// Go's servers judge what the gate passed.
func FuzzInspection(f *testing.F) {
	for _, c := range inspectionCases() {
		if text := c.passes + c.refused; len(text) < 4096 {
			f.Add(text, c.port == 80 || c.port == 443, uint8(7))
		}
	}
	f.Fuzz(func(t *testing.T, text string, web bool, split uint8) {
		to := Target{Name: "allowed.test", Port: 8080}
		if web {
			to.Port = 80
		}
		at := min(int(split), len(text))
		passed, _ := inspected(to, io.MultiReader(strings.NewReader(text[:at]), strings.NewReader(text[at:])))
		check := func(host string) {
			if host != "" && strings.TrimSuffix(strings.ToLower(host), ".") != to.Name {
				t.Errorf("a server reads %q in %q", host, passed)
			}
		}
		_ = tls.Server(&recording{in: strings.NewReader(passed)},
			&tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if web {
					check(hello.ServerName)
				}
				return nil, io.EOF
			}}).Handshake()
		for in := bufio.NewReader(strings.NewReader(passed)); ; {
			r, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			host, _ := splitAuthority(r.Host)
			check(host)
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return
			}
		}
	})
}

func TestHelloThatServersCouldReadDifferentlyIsRefused(t *testing.T) {
	vector := func(text string) string { return string([]byte{0, byte(len(text))}) + text }
	entry := func(name string) string { return "\x00" + vector(name) }
	extension := func(body string) string { return "\x00\x00" + vector(body) }
	hello := func(rest string) string {
		return "\x01\x00" + vector(strings.Repeat("r", 34)+"\x00"+vector("cc")+"\x01\x00"+rest)
	}
	good := extension(vector(entry("a")))
	for message, want := range map[string]string{hello(vector("\x00\x05\x00\x00" + good)): "a", hello(""): ""} {
		if name, ok := serverName([]byte(message)); name != want || !ok {
			t.Errorf("%q: %q, %v", message, name, ok)
		}
	}
	for problem, message := range map[string]string{
		"two extensions":             hello(vector(good + good)),
		"two names":                  hello(vector(extension(vector(entry("a") + entry("b"))))),
		"an empty name":              hello(vector(extension(vector(entry(""))))),
		"another type of name":       hello(vector(extension(vector("\x01" + vector("a"))))),
		"bytes after the list":       hello(vector(extension(vector(entry("a")) + "x"))),
		"half an extension":          hello(vector(good + "x")),
		"bytes after the extensions": hello(vector(good) + "x"),
		"bytes after the message":    hello(vector(good)) + "x",
		"another message":            "\x02" + hello(vector(good))[1:],
	} {
		if name, ok := serverName([]byte(message)); ok {
			t.Errorf("%s: read as %q", problem, name)
		}
	}
}

func FuzzServerName(f *testing.F) {
	f.Add([]byte(helloFor("allowed.test")[recordHeader:]))
	f.Fuzz(func(t *testing.T, message []byte) {
		name, ok := serverName(message)
		if !ok {
			return
		}
		records := inRecordsOf(200, "12345"+string(message))
		_ = tls.Server(&recording{in: strings.NewReader(records)},
			&tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if hello.ServerName != name {
					t.Errorf("the gate reads %q, and a server %q", name, hello.ServerName)
				}
				return nil, io.EOF
			}}).Handshake()
	})
}
