package test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// BenchmarkNetworkThroughput alternates downloads in a sandbox and outside, so that both meet the same load.
func BenchmarkNetworkThroughput(b *testing.B) {
	const mebibytes = 1024
	block := make([]byte, 1<<20)
	o := httpOrigin(b, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(mebibytes<<20))
		for range mebibytes {
			_, _ = w.Write(block) // curl fails on a short body
		}
	})
	f := newFixture(b, self())
	f.pinNames()
	c := f.serve("--allow-host", o.host)
	peakMiB := func() float64 {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.Process.Pid))
		check(b, err)
		return decode[float64](b, string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])) / 1024
	}
	c.output("true")
	before := peakMiB()
	const timed = " -o /dev/null -w '%{time_total}'"
	var gated, direct float64
	for b.Loop() {
		gated += decode[float64](b, c.output(curl(o.host)+timed))
		direct += decode[float64](b, f.onHost(curl("127.0.0.1:"+o.port)+timed))
	}
	b.ReportMetric(direct/gated, "of-direct")
	b.ReportMetric(float64(b.N*mebibytes)/gated, "MiB/s")
	b.ReportMetric(peakMiB(), "peak-MiB")
	b.ReportMetric(peakMiB()/before, "of-idle-peak")
}

// BenchmarkNetworkUnusedGate compares the medians of alternate launches.
func BenchmarkNetworkUnusedGate(b *testing.B) {
	gated, gateless := newFixture(b, self()), newFixture(b, self())
	// With nothing allowed, a sandbox whose gate cannot open does without one.
	gateless.env = append(gateless.env, "ALL_PROXY=unknown://proxy.test")
	times := map[*fixture][]time.Duration{gated: nil, gateless: nil}
	for f := range times {
		if routes := f.cordon("run", "--", "cat", "/proc/net/route").want(b, 0).stdout; strings.Contains(routes, "lo\t") != (f == gated) {
			b.Fatalf("want the gate's routes in one sandbox only:\n%s", routes)
		}
	}
	for b.Loop() {
		for _, f := range []*fixture{gated, gateless} {
			start := time.Now()
			f.cordon("run", "--", "true").want(b, 0)
			times[f] = append(times[f], time.Since(start))
		}
	}
	median := func(f *fixture) float64 { return slices.Sorted(slices.Values(times[f]))[b.N/2].Seconds() }
	b.ReportMetric(median(gated)/median(gateless), "of-gateless")
	b.ReportMetric(1000*(median(gated)-median(gateless)), "added-ms")
}
