package httpd

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// Metrics counts calls for /metrics. Its zero value is ready, and it is safe for concurrent use.
//
// Prometheus's text format is written by hand. Its client library would be initialised
// again at every launch of every sandbox, for these few figures.
type Metrics struct {
	refusedTokens atomic.Int64

	mu sync.Mutex
	// calls is keyed by the labels as they are printed.
	calls map[string]tally
}

type tally struct {
	count int64
	spent time.Duration
}

// CountCall counts a call of a tool.
func (m *Metrics) CountCall(tool string, status supervisor.Status, spent time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == nil {
		m.calls = map[string]tally{}
	}
	labels := fmt.Sprintf("{tool=%q,status=%q}", tool, status)
	m.calls[labels] = tally{m.calls[labels].count + 1, m.calls[labels].spent + spent}
}

func (s *Server) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	var out strings.Builder
	family := func(name, kind, help string) {
		fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	single := func(name, kind, help string, value int64) {
		family(name, kind, help)
		fmt.Fprintln(&out, name, value)
	}
	sessions, jobs := s.Supervisor.Load()
	single("cordon_sessions", "gauge", "Live sessions.", int64(sessions))
	single("cordon_jobs", "gauge", "Commands that are running.", int64(jobs))
	single("cordon_refused_tokens_total", "counter", "HTTP requests with a missing or bad token.",
		s.Metrics.refusedTokens.Load())
	single("cordon_goroutines", "gauge", "Goroutines of the server.", int64(runtime.NumGoroutine()))
	single("cordon_heap_bytes", "gauge", "Heap that the last garbage collection found in use.",
		runtimeFigure("/gc/heap/live:bytes"))
	single("cordon_gc_cycles_total", "counter", "Garbage collections.", runtimeFigure("/gc/cycles/total:gc-cycles"))
	// A gap in the series is truer than a zero.
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		single("cordon_open_descriptors", "gauge", "File descriptors of the server.", int64(len(open)))
	}

	s.Metrics.mu.Lock()
	calls := maps.Clone(s.Metrics.calls)
	s.Metrics.mu.Unlock()
	labels := slices.Sorted(maps.Keys(calls))
	family("cordon_calls_total", "counter", "Tool calls, by tool and status.")
	for _, l := range labels {
		fmt.Fprintln(&out, "cordon_calls_total"+l, calls[l].count)
	}
	family("cordon_call_seconds_total", "counter", "Time spent in tool calls, by tool and status.")
	for _, l := range labels {
		fmt.Fprintln(&out, "cordon_call_seconds_total"+l, calls[l].spent.Seconds())
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write([]byte(out.String())) // A scraper that has gone needs no answer.
}

// runtimeFigure does not stop the world, as runtime.ReadMemStats would.
func runtimeFigure(name string) int64 {
	sample := []runtimemetrics.Sample{{Name: name}}
	runtimemetrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
