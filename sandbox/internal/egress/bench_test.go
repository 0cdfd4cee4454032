package egress

import (
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

// BenchmarkThroughput alternates between the gate and plain loopback, so that both meet the same load.
func BenchmarkThroughput(b *testing.B) {
	const blocks = 64
	block := make([]byte, 1<<20)
	s := newSite(b, allow("allowed.test 7"), Options{IdleTimeout: time.Minute})
	s.serveWith(func(conn *net.TCPConn) {
		for request := make([]byte, 1); ; {
			if _, err := conn.Read(request); err != nil {
				return
			}
			for range blocks {
				must(conn.Write(block))
			}
		}
	})
	buffer := make([]byte, 128<<10)
	download := func(conn net.Conn) time.Duration {
		start := time.Now()
		must(conn.Write([]byte{0}))
		for range blocks * len(block) / len(buffer) {
			must(io.ReadFull(conn, buffer))
		}
		return time.Since(start)
	}
	gated, direct := must(s.connectTo("allowed.test:7")), must(net.Dial("tcp", s.server))
	defer direct.Close()
	var gatedTime, directTime time.Duration
	b.ReportAllocs()
	for b.Loop() {
		gatedTime += download(gated)
		directTime += download(direct)
	}
	b.ReportMetric(float64(b.N*blocks)/gatedTime.Seconds(), "gate-MiB/s")
	b.ReportMetric(directTime.Seconds()/gatedTime.Seconds(), "of-direct")
}

// BenchmarkUnusedGate reports a median, since the kernel's removal of earlier namespaces stalls some rounds.
// It leaves out the five calls of Options.Socket, whose cost is the caller's.
func BenchmarkUnusedGate(b *testing.B) {
	var times []time.Duration
	b.ReportAllocs()
	for b.Loop() {
		ns := newNamespace(b)
		start := time.Now()
		var excluded time.Duration
		socket := func(domain, typ, proto int) (*os.File, error) {
			defer func(asked time.Time) { excluded += time.Since(asked) }(time.Now())
			return ns.socket(domain, typ, proto)
		}
		must(Open(Options{Socket: socket, Rules: func() Rules { return allow() }})).Close()
		times = append(times, time.Since(start)-excluded)
		ns.close()
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Nanoseconds()), "ns/op")
}

func BenchmarkConnection(b *testing.B) {
	s := newSite(b, allow(publicAddress+" 7"), Options{})
	s.serveWith(echo)
	for b.Loop() {
		conn := must(s.connectTo(publicAddress + ":7"))
		must(exchange(conn, "x"))
		conn.Close()
		s.nextEvent()
	}
}
