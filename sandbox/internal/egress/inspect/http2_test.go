package inspect

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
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

// hostsInFrames reads frames as a lenient server would: it decodes every fragment of a header block that it can,
// whole or not, and validates nothing. Go's own server runs goroutines, whose changing coverage stalls the fuzzer.
func hostsInFrames(frames []byte) (hosts []string) {
	decoder := hpack.NewDecoder(initialTable, func(f hpack.HeaderField) {
		if strings.EqualFold(f.Name, ":authority") || strings.EqualFold(f.Name, "host") {
			hosts = append(hosts, f.Value)
		}
	})
	decoder.SetAllowedMaxDynamicTableSize(1 << 30)
	for len(frames) >= 9 {
		end := min(9+int(frames[0])<<16+int(frames[1])<<8+int(frames[2]), len(frames))
		kind, flags, payload := frames[3], frames[4], frames[9:end]
		frames = frames[end:]
		if kind != 1 && kind != 5 && kind != 9 {
			continue
		}
		if flags&0x8 != 0 && len(payload) > 0 {
			payload = payload[1:max(1, len(payload)-int(payload[0]))]
		}
		if flags&0x20 != 0 {
			payload = payload[min(5, len(payload)):]
		}
		// Such a server goes on after what it cannot decode.
		_, _ = decoder.Write(payload)
		if flags&0x4 != 0 {
			_ = decoder.Close()
		}
	}
	return hosts
}

func FuzzHTTP2(f *testing.F) {
	for _, c := range http2Cases() {
		frames, ok := strings.CutPrefix(c.passes+c.refused, http2Preface)
		if !ok || len(frames) > 1024 {
			continue
		}
		if strings.Contains(c.name, "another name") && !slices.Contains(hostsInFrames([]byte(frames)), "other.test") {
			f.Fatalf("%s: the judge misses the other host", c.name)
		}
		f.Add(frames)
	}
	f.Fuzz(func(t *testing.T, frames string) {
		sent := http2Preface + frames
		passed, _ := inspected(Target{Name: "allowed.test", Port: 80}, strings.NewReader(sent))
		if !strings.HasPrefix(sent, passed) {
			t.Fatalf("%q became %q", sent, passed)
		}
		for _, authority := range hostsInFrames([]byte(passed[len(http2Preface):])) {
			if host, _ := splitAuthority(authority); strings.TrimSuffix(strings.ToLower(host), ".") != "allowed.test" {
				t.Errorf("a server reads %q in %q", authority, passed)
			}
		}
	})
}
