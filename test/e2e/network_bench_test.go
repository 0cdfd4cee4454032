package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// BenchmarkNetworkThroughput alternates downloads in a sandbox and outside, so that both meet the same load.
func BenchmarkNetworkThroughput(b *testing.B) {
	const mebibytes = 1024
	block := make([]byte, 1<<20)
	o := harness.HTTPOrigin(b, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(mebibytes<<20))
		for range mebibytes {
			_, _ = w.Write(block) // curl fails on a short body
		}
	})
	f := harness.NewFixture(b, harness.Self())
	f.PinNames()
	c := f.Serve("--allow-host", o.Host)
	peakMiB := func() float64 {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Server.Process.Pid))
		harness.Check(b, err)
		return harness.Decode[float64](b, string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])) / 1024
	}
	c.Output("true")
	before := peakMiB()
	const timed = " -o /dev/null -w '%{time_total}'"
	var gated, direct float64
	for b.Loop() {
		gated += harness.Decode[float64](b, c.Output(harness.Curl(o.Host)+timed))
		direct += harness.Decode[float64](b, f.OnHost(harness.Curl("127.0.0.1:"+o.Port)+timed))
	}
	b.ReportMetric(direct/gated, "of-direct")
	b.ReportMetric(float64(b.N*mebibytes)/gated, "MiB/s")
	b.ReportMetric(peakMiB(), "peak-MiB")
	b.ReportMetric(peakMiB()/before, "of-idle-peak")
}
