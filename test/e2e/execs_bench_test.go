package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

// compareExecs alternates "cordon run" with audit.execs and without, so that both meet the same load, and changes which
// goes first. It reports the medians over those pairs.
func compareExecs(b *testing.B, f *harness.Fixture, args ...string) {
	env := slices.Clip(f.Env)
	var execs int64
	run := func(isOn bool) time.Duration {
		f.Env = append(env, fmt.Sprint("CORDON_AUDIT_EXECS=", isOn))
		start := time.Now()
		result := f.Result(append([]string{"--yes", "--timeout", "5m"}, args...)...)
		took := time.Since(start)
		harness.ExitOf(result).Want(b, 0)
		if isOn {
			execs = result.Execs.Count
			if result.Execs.Unrecorded > 0 {
				b.Fatalf("not every exec was recorded: %+v", result.Execs)
			}
		}
		return took
	}
	run(false) // This fills the page cache.
	var ratios, added []float64
	for b.Loop() {
		var on, off time.Duration
		if len(ratios)%2 == 0 {
			on, off = run(true), run(false)
		} else {
			off, on = run(false), run(true)
		}
		ratios, added = append(ratios, float64(on)/float64(off)), append(added, float64((on-off).Microseconds()))
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(median(ratios), "of-unrecorded")
	b.ReportMetric(median(added)/float64(execs), "added-µs/exec")
	b.ReportMetric(float64(execs), "execs")
}

// BenchmarkExecsOneExec runs a program that does nothing, from a shell's loop.
func BenchmarkExecsOneExec(b *testing.B) {
	compareExecs(b, harness.NewFixture(b, harness.Self()), "-c", "for i in {1..1000}; do /usr/bin/true $i; done")
}

// BenchmarkExecsCBuild compiles the C of Go's runtime/cgo and of cordon with make. The files are small, so there are
// more execs in a second than in most builds.
func BenchmarkExecsCBuild(b *testing.B) {
	f := harness.NewFixture(b, harness.Self())
	cgo, own := hostSays(b, "go", "env", "GOROOT")+"/src/runtime/cgo/", harness.RepoPath(b, "sandbox/internal")
	names := strings.Fields(hostSays(b, "go", "list", "-f", `{{join .CFiles " "}}`, "runtime/cgo"))
	f.OnHost("cp " + cgo + "*.h " + cgo + strings.Join(names, " "+cgo) + " " + own + "/{pid1,nsops}/*.[ch] .")
	f.Write("ws/Makefile", "CFLAGS = -O2 -g\nall.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(AR) rcs $@ $^\n")
	compareExecs(b, f, "--", "make", "-sB", "-j2")
}

// BenchmarkExecsGoBuild compiles a part of Go's standard library, from a cold cache.
func BenchmarkExecsGoBuild(b *testing.B) {
	goroot := hostSays(b, "go", "env", "GOROOT")
	compareExecs(b, harness.NewFixture(b, harness.Self()), "--ro", goroot, "--",
		"env", "GOCACHE=/tmp/cache", goroot+"/bin/go", "build", "encoding/json")
}
