package httpd

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/fleet"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// latencyBounds are the upper bounds of the histogram's buckets, in seconds.
var latencyBounds = [...]float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}

// Metrics counts calls for /metrics. Its zero value is ready, and it is safe for concurrent use.
//
// Prometheus's text format is written by hand. Its client library would be initialised
// again at every launch of every sandbox, for these few figures.
type Metrics struct {
	// AuditCopyStalled, if it is set before the first request, says for how long the copy of the log has been waiting.
	AuditCopyStalled func() time.Duration

	refusedTokens, droppedConnections atomic.Int64
	reloads, failedReloads            atomic.Int64
	forwarded, unanswered             atomic.Int64

	mu sync.Mutex
	// Both maps are keyed by the labels as they are printed: calls by tool and status, and latencies by tool.
	calls, latencies map[string]tally
}

type tally struct {
	count int64
	spent time.Duration
	// within counts the calls that took no longer than each of latencyBounds.
	within [len(latencyBounds)]int64
}

func (t tally) plus(spent time.Duration) tally {
	t.count++
	t.spent += spent
	for i, bound := range latencyBounds {
		if spent.Seconds() <= bound {
			t.within[i]++
		}
	}
	return t
}

// CountCall counts a call of a tool.
func (m *Metrics) CountCall(tool string, status supervisor.Status, spent time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == nil {
		m.calls, m.latencies = map[string]tally{}, map[string]tally{}
	}
	byTool := fmt.Sprintf("tool=%q", tool)
	byStatus := fmt.Sprintf("%s,status=%q", byTool, status)
	m.calls[byStatus], m.latencies[byTool] = m.calls[byStatus].plus(spent), m.latencies[byTool].plus(spent)
}

// CountReload counts a reload, which failed unless err is nil.
func (m *Metrics) CountReload(err error) {
	m.reloads.Add(1)
	if err != nil {
		m.failedReloads.Add(1)
	}
}

// countForward counts a request to another pod, and returns its error.
func (m *Metrics) countForward(err error) error {
	m.forwarded.Add(1)
	if _, isUnanswered := errors.AsType[*fleet.Error](err); isUnanswered {
		m.unanswered.Add(1)
	}
	return err
}

// A page is text in Prometheus's format.
type page struct{ strings.Builder }

func (p *page) family(name, kind, help string) {
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

func (p *page) single(name, kind, help string, value int64) {
	p.family(name, kind, help)
	fmt.Fprintln(p, name, value)
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	var out page
	s.writeLoad(&out)
	writeRuntime(&out)
	s.Metrics.writeCalls(&out)
	writeUsage(&out, TenantOf(r).Usage())
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write([]byte(out.String())) // A scraper that has gone needs no answer.
}

func (s *Server) writeLoad(out *page) {
	m := s.Metrics
	sessions, jobs := s.Supervisor.Load()
	out.single("cordon_sessions", "gauge", "Live sessions.", int64(sessions))
	out.single("cordon_jobs", "gauge", "Commands that are running.", int64(jobs))
	out.single("cordon_refused_tokens_total", "counter", "HTTP requests with a missing or bad token.",
		m.refusedTokens.Load())
	out.single("cordon_unrecorded_refusals_total", "counter", "Refusals that came too fast for an audit record each.",
		s.Supervisor.Server().UnrecordedRefusals())
	out.single("cordon_anonymous_connections", "gauge", "Connections that have shown no token.",
		int64(s.listener.countAnonymous()))
	out.single("cordon_dropped_connections_total", "counter", "Connections that were closed for showing no token.",
		m.droppedConnections.Load())
	out.single("cordon_reloads_total", "counter", "Reloads, failed ones too.", m.reloads.Load())
	out.single("cordon_failed_reloads_total", "counter", "Reloads that changed nothing, because of an error.",
		m.failedReloads.Load())
	if s.Fleet != nil {
		out.single("cordon_forwarded_requests_total", "counter", "Requests sent to another pod.", m.forwarded.Load())
		out.single("cordon_unanswered_requests_total", "counter", "Those of them that got no reply.",
			m.unanswered.Load())
	}
	if m.AuditCopyStalled != nil {
		out.single("cordon_audit_stdout_stalled_seconds", "gauge", "How long a record has waited for standard output.",
			int64(m.AuditCopyStalled().Seconds()))
	}
}

func writeRuntime(out *page) {
	out.single("cordon_goroutines", "gauge", "Goroutines of the server.", int64(runtime.NumGoroutine()))
	out.single("cordon_heap_bytes", "gauge", "Heap that the last garbage collection found in use.",
		runtimeFigure("/gc/heap/live:bytes"))
	out.single("cordon_gc_cycles_total", "counter", "Garbage collections.", runtimeFigure("/gc/cycles/total:gc-cycles"))
	// A gap in the series is truer than a zero.
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		out.single("cordon_open_descriptors", "gauge", "File descriptors of the server.", int64(len(open)))
	}
}

func (m *Metrics) writeCalls(out *page) {
	m.mu.Lock()
	calls, latencies := maps.Clone(m.calls), maps.Clone(m.latencies)
	m.mu.Unlock()
	labels := slices.Sorted(maps.Keys(calls))
	out.family("cordon_calls_total", "counter", "Tool calls, by tool and status.")
	for _, l := range labels {
		fmt.Fprintf(out, "cordon_calls_total{%s} %d\n", l, calls[l].count)
	}
	out.family("cordon_call_seconds_total", "counter", "Time spent in tool calls, by tool and status.")
	for _, l := range labels {
		fmt.Fprintf(out, "cordon_call_seconds_total{%s} %v\n", l, calls[l].spent.Seconds())
	}

	const name = "cordon_call_duration_seconds"
	out.family(name, "histogram", "The duration of tool calls, by tool.")
	for _, l := range slices.Sorted(maps.Keys(latencies)) {
		t := latencies[l]
		for i, bound := range latencyBounds {
			fmt.Fprintf(out, "%s_bucket{%s,le=\"%v\"} %d\n", name, l, bound, t.within[i])
		}
		fmt.Fprintf(out, "%s_bucket{%s,le=\"+Inf\"} %d\n", name, l, t.count)
		fmt.Fprintf(out, "%s_sum{%s} %v\n%[1]s_count{%[2]s} %[4]d\n", name, l, t.spent.Seconds(), t.count)
	}
}

func writeUsage(out *page, tenants []supervisor.TenantUsage) {
	type usage = supervisor.TenantUsage
	// A revoked token's name can be given to another before all that it held is gone. A series must not appear twice.
	tenants = slices.CompactFunc(tenants, func(a, b usage) bool { return a.Name == b.Name })
	for _, figure := range []struct {
		name, kind, help string
		needsCgroup      bool
		value            func(usage) float64
	}{
		{"sessions", "gauge", "Live sessions", false, func(u usage) float64 { return float64(u.Sessions) }},
		{"mcp_sessions", "gauge", "MCP's own sessions", false, func(u usage) float64 { return float64(u.MCPSessions) }},
		{"jobs", "gauge", "Running commands", false, func(u usage) float64 { return float64(u.Jobs) }},
		{"connections", "gauge", "HTTP connections", false, func(u usage) float64 { return float64(u.Connections) }},
		{"spool_bytes", "gauge", "Output kept on disk", false, func(u usage) float64 { return float64(u.SpoolBytes) }},
		{"memory_bytes", "gauge", "Memory of sandboxes", true, func(u usage) float64 { return float64(u.MemoryBytes) }},
		{"cpu_seconds_total", "counter", "CPU time of sandboxes", true, func(u usage) float64 { return u.CPU.Seconds() }},
	} {
		name := "cordon_token_" + figure.name
		out.family(name, figure.kind, figure.help+", by token.")
		for _, u := range tenants {
			if u.HasCgroup || !figure.needsCgroup {
				fmt.Fprintf(out, "%s{token=%q} %s\n", name, u.Name, strconv.FormatFloat(figure.value(u), 'f', -1, 64))
			}
		}
	}
}

// runtimeFigure does not stop the world, as runtime.ReadMemStats would.
func runtimeFigure(name string) int64 {
	sample := []runtimemetrics.Sample{{Name: name}}
	runtimemetrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
