package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// forEachHTTPVersion runs a benchmark with two ways to run curl on a URL of the origin: through the gate with a
// secret, and outside the sandbox. Each returns what curl prints.
func forEachHTTPVersion(b *testing.B, o *harness.Origin, run func(b *testing.B, c *harness.Client, gated, direct func(string) string)) {
	for _, version := range []string{"http1.1", "http2"} {
		b.Run(version, func(b *testing.B) {
			f := harness.NewFixture(b, harness.Self())
			holdSecret(f, o)
			c, curl := f.Serve("--secret", "TOKEN@"+o.Host), withToken+"-f --"+version+" "
			c.Output("true")
			run(b, c, func(args string) string { return c.Output(curl + args) },
				func(args string) string { return f.OnHost(curl + "--resolve " + o.Host + ":127.0.0.1 " + args) })
		})
	}
}

// BenchmarkSecretDownload alternates downloads over TLS in a sandbox and outside, so that both meet the same load.
func BenchmarkSecretDownload(b *testing.B) {
	const mebibytes = 1024
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block) // It never fails.
	o := harness.HTTPSOrigin(b, needingLogin(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(mebibytes<<20))
		for range mebibytes {
			_, _ = w.Write(block) // curl fails on a short body.
		}
	}))
	forEachHTTPVersion(b, o, func(b *testing.B, c *harness.Client, gated, direct func(string) string) {
		peakMiB := func() float64 {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Server.Process.Pid))
			harness.Check(b, err)
			return harness.Decode[float64](b, string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])) / 1024
		}
		before, download := peakMiB(), "-o /dev/null -w '%{time_total}' https://"+o.Host
		var inside, outside float64
		for b.Loop() {
			inside += harness.Decode[float64](b, gated(download))
			outside += harness.Decode[float64](b, direct(download))
		}
		b.ReportMetric(outside/inside, "of-direct")
		b.ReportMetric(float64(b.N*mebibytes)/inside, "MiB/s")
		b.ReportMetric(peakMiB()-before, "added-peak-MiB")
	})
}

// BenchmarkSecretFirstByte compares the median times to the first byte of a streamed response, on a warm connection.
func BenchmarkSecretFirstByte(b *testing.B) {
	o := harness.HTTPSOrigin(b, needingLogin(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for range 2 {
			_, _ = io.WriteString(w, "data: more\n\n")
			_ = http.NewResponseController(w).Flush()
		}
	}))
	forEachHTTPVersion(b, o, func(b *testing.B, _ *harness.Client, gated, direct func(string) string) {
		// curl makes these requests on one connection, and the first is left out.
		requests := "-o /dev/null -w '%{time_starttransfer} ' 'https://" + o.Host + "/[0-200]'"
		var inside, outside []string
		for b.Loop() {
			inside = append(inside, strings.Fields(gated(requests))[1:]...)
			outside = append(outside, strings.Fields(direct(requests))[1:]...)
		}
		// The times have the same number of digits, so they sort as text.
		medianMS := func(times []string) float64 {
			return 1000 * harness.Decode[float64](b, slices.Sorted(slices.Values(times))[len(times)/2])
		}
		b.ReportMetric(medianMS(inside)-medianMS(outside), "added-ms")
		b.ReportMetric(medianMS(inside)/medianMS(outside), "of-direct")
	})
}
