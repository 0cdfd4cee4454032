package inspect

import (
	"bytes"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func frame(kind, flags byte, payload string) string {
	length := binary.BigEndian.AppendUint32(nil, uint32(len(payload)))[1:]
	return string(append(length, kind, flags, 0, 0, 0, 1)) + payload
}

// blocks encodes a header block from each list of names and values. The blocks share one HPACK table.
func blocks(lists ...[]string) (encoded []string) {
	var out bytes.Buffer
	encoder := hpack.NewEncoder(&out)
	for _, list := range lists {
		for i := 0; i < len(list); i += 2 {
			_ = encoder.WriteField(hpack.HeaderField{Name: list[i], Value: list[i+1]}) // A Buffer takes every write.
		}
		encoded = append(encoded, out.String())
		out.Reset()
	}
	return encoded
}

func http2Cases() []inspectionCase {
	const end = flagEndHeaders
	whole := func(block string) string { return frame(frameHeaders, end, block) }
	headers := func(list ...string) string { return whole(blocks(list)[0]) }
	to := func(authority string, more ...string) []string {
		return append([]string{":method", "POST", ":scheme", "http", ":path", "/a", ":authority", authority}, more...)
	}
	split := func(block string) string {
		return frame(frameHeaders, flagPadded|flagPriority,
			"\x02\x00\x00\x00\x00\x10"+block[:5]+"\x00\x00") + frame(frameContinuation, end, block[5:])
	}
	start := http2Preface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	good, other := headers(to("Allowed.test:50051")...), headers(to("other.test")...)
	// The last block of each has the value of :authority only as an index into the table.
	again := blocks(to("allowed.test"), to("allowed.test"))
	indexed := blocks(to("allowed.test", "x", "other.test"), to("other.test"))
	offer := "GET / HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: h2c\r\n\r\n"
	return []inspectionCase{
		{"h2", 50051, start + good + frame(0, 0, other) + headers("grpc-status", "0"), other, mismatch},
		{"h2 on port 80", 80, start + good + frame(0xf0, 0, strings.Repeat("a", 2*maxHead)), other, mismatch},
		{"h2 with the table", 80, start + whole(again[0]) + whole(again[1]), "", ""},
		{"h2 with the table, to another name", 80, start + whole(indexed[0]), whole(indexed[1]), mismatch},
		{"h2 in pieces", 80, start + split(again[0]), split(blocks(to("other.test"))[0]), mismatch},
		{"h2 with a Host", 80, start, headers(to("allowed.test", "host", "other.test")...), mismatch},
		{"h2 with a Host in the trailer", 80, start + good, headers("host", "other.test"), mismatch},
		{"h2 WebSocket", 80, start + headers(":method", "CONNECT", ":protocol", "websocket", ":authority",
			"allowed.test"), "", ""},
		{"h2 CONNECT", 80, start + headers(":method", "CONNECT", ":authority", "allowed.test:80"),
			headers(":method", "CONNECT", ":authority", "allowed.test:22"), mismatch},
		{"h2c accepted", 80, offer + start + good, other, mismatch},
		{"h2c declined", 80, offer + get, getOther, mismatch},
		{"h2c without a preface", 8080, offer, other + "\n", unreadable},
		{"h2 with a bad preface", 8080, "", "PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n" + other, unreadable},
		{"h2 with two authorities", 80, start, headers(to("allowed.test", ":authority", "other.test")...), unreadable},
		{"h2 with a user", 80, start, headers(to("allowed.test@other.test")...), unreadable},
		{"h2 with a URL for a path", 80, start, headers(":path", "http://other.test/"), unreadable},
		{"h2 with a URL for a scheme", 80, start, headers(":scheme", "http://other.test/?"), unreadable},
		{"h2 with a line break", 80, start, headers("a", "b\r\nHost: other.test"), unreadable},
		{"h2 in upper case", 80, start, headers("Host", "other.test"), unreadable},
		{"h2 with an unknown index", 80, start, whole("\xff\x10"), unreadable},
		{"h2 with a stray CONTINUATION", 80, start, frame(frameContinuation, end, again[0]), unreadable},
		{"h2 with an interrupted block", 80, start, frame(frameHeaders, 0, "") + other, unreadable},
		{"h2 with endless frames", 80, start,
			frame(frameHeaders, 0, "") + strings.Repeat(frame(frameContinuation, 0, ""), maxHead), unreadable},
		{"h2 with large fields", 80, start,
			whole(blocks([]string{"a", strings.Repeat("b", 4000)})[0] + strings.Repeat("\xbe", 20)), unreadable},
	}
}

func TestHTTP2IsNotSentToAForwardingProxy(t *testing.T) {
	to := Target{Name: "allowed.test", Port: 80, ViaProxy: true}
	if passed, reason := inspected(to, strings.NewReader(http2Preface)); passed != "" || reason != unreadable {
		t.Errorf("%q, passed %q", reason, passed)
	}
}

// Go's HTTP/2 server judges what the gate passed.
func FuzzHTTP2(f *testing.F) {
	for _, c := range http2Cases() {
		if frames, ok := strings.CutPrefix(c.passes+c.refused, http2Preface); ok && len(frames) < 4096 {
			f.Add(frames)
		}
	}
	var named atomic.Pointer[string]
	conns := make(channelListener)
	defer close(conns)
	judge := http.Server{
		Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			host, _ := splitAuthority(r.Host)
			if host != "" && strings.TrimSuffix(strings.ToLower(host), ".") != "allowed.test" {
				named.Store(&host)
			}
		}),
	}
	judge.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = judge.Serve(conns) }() // It ends when conns is closed.
	f.Fuzz(func(t *testing.T, frames string) {
		sent := http2Preface + frames
		passed, _ := inspected(Target{Name: "allowed.test", Port: 80}, strings.NewReader(sent))
		if !strings.HasPrefix(sent, passed) {
			t.Fatalf("%q became %q", sent, passed)
		}
		client, server := net.Pipe()
		defer client.Close()
		conns <- server
		// The server may hang up at any point, so errors mean nothing.
		go func() { _, _ = io.Copy(io.Discard, client) }()
		_, _ = io.WriteString(client, passed)
		runtime.Gosched()
		if host := named.Load(); host != nil {
			t.Fatalf("a server read %q, in or shortly before %q", *host, passed)
		}
	})
}

// A channelListener accepts the connections that it is sent.
type channelListener chan net.Conn

func (l channelListener) Accept() (net.Conn, error) {
	conn, ok := <-l
	if !ok {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l channelListener) Close() error   { return nil }
func (l channelListener) Addr() net.Addr { return new(net.TCPAddr) }
