package supervisor

import (
	"context"
	"os/exec"
	"testing"
	"time"
)

// BenchmarkWarmRun takes turns with a bare exec, so that the ratio holds on a busy machine.
func BenchmarkWarmRun(b *testing.B) {
	caller := newSupervisor(b).As(Operator())
	request := Request{Argv: []string{"/bin/true"}}
	caller.Run(b.Context(), request)
	var confined, bare time.Duration
	for b.Loop() {
		began := time.Now()
		if result := caller.Run(b.Context(), request); result.Status != StatusSuccess {
			b.Fatal(result.Error)
		}
		between := time.Now()
		if err := exec.Command("/bin/true").Run(); err != nil {
			b.Fatal(err)
		}
		confined, bare = confined+between.Sub(began), bare+time.Since(between)
	}
	b.ReportMetric(confined.Seconds()*1000/float64(b.N), "ms/run")
	b.ReportMetric(float64(confined)/float64(bare), "x-bare-exec")
}

// BenchmarkCancel measures from the cancellation to the result, for a command that ignores SIGTERM.
func BenchmarkCancel(b *testing.B) {
	s := newSupervisor(b)
	var slowest time.Duration
	for b.Loop() {
		ctx, cancel := context.WithCancel(b.Context())
		result := started(ctx, s)
		began := time.Now()
		cancel()
		<-result
		slowest = max(slowest, time.Since(began))
	}
	b.ReportMetric(slowest.Seconds(), "s-slowest")
}
