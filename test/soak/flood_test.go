//go:build soak

package soak

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

const (
	// The totals are small, so that a flood is harmless even if its limit fails. It takes floodAttempts at most.
	floodConfig = "limits: {max_sessions: 32, max_jobs: 32, max_connections: 128, " +
		"total_memory: 512M, total_spool: 256M}\n"
	floodAttempts = 2000
	// floodWorkers try again and again, without a pause, once the share is used up.
	floodWorkers = 4
	mostSlowdown = 3
)

// A flooder is the tenant that takes all it can.
type flooder struct {
	*soakClient
	ctx context.Context
	// origin is a host that its commands may connect to.
	origin *harness.Origin
	// taken counts the attempts that were not refused.
	taken  atomic.Int64
	isFull atomic.Bool
	// first is the id of the first job whose output was kept.
	first atomic.Pointer[string]
}

// A flood tries to take one more of a resource, and returns what it was told. refusal is a part of the answer that
// shows the share to be used up.
type flood struct {
	name, refusal string
	attempt       func(f *flooder, n int64) string
}

func (f *flooder) run(in harness.Arguments) string {
	result, err := f.bash(f.ctx, in)
	return fmt.Sprintf("%v %+v %v", result.Error, result, err)
}

// keepRunning starts a job for as long as there is room, and otherwise returns the refusal.
func (f *flooder) keepRunning(script string, n int64) string {
	return f.run(harness.Arguments{Command: script, Background: true, Timeout: 120, SessionID: fmt.Sprint(n % 4)})
}

func (f *flooder) post(token, body string) string {
	r, err := http.NewRequestWithContext(f.ctx, "POST", f.server.URL+"/mcp", strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response, err := harness.BearerTransport{Token: token, Next: f.server.Transport}.RoundTrip(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return fmt.Sprint(string(text), err)
}

// hold opens a connection that stays until the flood or the server ends it, and returns the start of any answer.
func (f *flooder) hold(request string, wait time.Duration) string {
	conn, err := new(net.Dialer).DialContext(f.ctx, "tcp", strings.TrimPrefix(f.server.URL, "http://"))
	if err != nil {
		return err.Error()
	}
	// Any of these may fail, because the server is free to hang up.
	_, _ = io.WriteString(conn, request)
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	answer := make([]byte, 1024)
	n, _ := conn.Read(answer)
	_ = conn.SetReadDeadline(time.Time{})
	stop := context.AfterFunc(f.ctx, func() { conn.Close() })
	go func() {
		defer stop()
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	}()
	return string(answer[:n])
}

func floods() []flood {
	const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":` +
		`{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"flood","version":"1"}}}`
	return []flood{
		{"sessions", "limits.max_sessions", func(f *flooder, n int64) string {
			return f.run(harness.Arguments{Command: "true", SessionID: fmt.Sprint(n)})
		}},
		{"MCP sessions", "MCP sessions", func(f *flooder, _ int64) string { return f.post(f.token, initialize) }},
		{"jobs", "limits.max_jobs", func(f *flooder, n int64) string { return f.keepRunning("sleep 120", n) }},
		{"CPU", "limits.max_jobs", func(f *flooder, n int64) string { return f.keepRunning("while :; do :; done", n) }},
		// Each command is below its own limit of 64M, and all of them together are at most 1.4G.
		{"memory", "limits.per_token.memory", func(f *flooder, n int64) string {
			said := f.keepRunning(`perl -e '$x = "x" x 25e6; sleep 120'`, n)
			return said + f.run(harness.Arguments{Command: "probe allocate 50"})
		}},
		{"spool", "limits.total_spool", func(f *flooder, _ int64) string {
			result, _ := f.bash(f.ctx, harness.Arguments{Command: "head -c 30M /dev/zero"}) // A failure has no job.
			first := f.firstJob(result.JobID)
			page, err := askTool[supervisor.JobPage](f.ctx, f.soakClient, "job_output", struct {
				ID string `json:"job_id"`
			}{first})
			return fmt.Sprint(page.Hints, err)
		}},
		{"connections", "limits.max_connections", func(f *flooder, _ int64) string {
			return f.hold("GET /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer "+f.token+"\r\n\r\n", time.Second)
		}},
		{"the commands' connections", "opened", func(f *flooder, n int64) string {
			result, err := f.bash(f.ctx, harness.Arguments{SessionID: fmt.Sprint(n % 20), Command: `for i in {1..500}; do ` +
				harness.DialOn("{fd}", f.origin.Host) + ` || break; done; sleep 120 &`})
			if strings.Contains(fmt.Sprint(result.Hints), "file descriptors") {
				return "opened all that it may"
			}
			return fmt.Sprint(result.Error, err)
		}},
		{"anonymous connections", "dropped", func(f *flooder, n int64) string {
			f.hold("POST /mcp HTTP/1.1\r\nHost: localhost\r\n", time.Millisecond)
			if f.isFull.Load() || n%100 == 0 && f.server.figure(
				f.server.Request("GET", "/metrics", f.server.watcher, "").Stdout, "cordon_dropped_connections_total") > 0 {
				return "dropped"
			}
			return ""
		}},
		{"bad tokens", "not valid", func(f *flooder, _ int64) string { return f.post("wrong", initialize) }},
	}
}

func (f *flooder) firstJob(id string) string {
	if id != "" {
		f.first.CompareAndSwap(nil, &id)
	}
	return *cmp.Or(f.first.Load(), &id)
}

// start floods until f.ctx ends. It returns once the share is used up.
func (f *flooder) start(t *testing.T, kind flood, working *sync.WaitGroup) {
	var attempts atomic.Int64
	var last atomic.Pointer[string]
	for range floodWorkers {
		working.Go(func() {
			for f.ctx.Err() == nil && f.taken.Load() < floodAttempts {
				said := kind.attempt(f, attempts.Add(1))
				last.Store(&said)
				if strings.Contains(said, kind.refusal) {
					f.isFull.Store(true)
				} else {
					f.taken.Add(1)
				}
			}
		})
	}
	for deadline := time.Now().Add(harness.Timeout); !f.isFull.Load(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the flood was never refused, in %d attempts; the last: %.1500s", attempts.Load(), *last.Load())
		}
	}
}

// medianCall makes calls that must all succeed, and returns their median time.
func medianCall(t *testing.T, c *soakClient) time.Duration {
	times := make([]time.Duration, 150)
	for i := range times {
		began := time.Now()
		result, err := c.bash(context.Background(), harness.Arguments{Command: "echo hello"})
		times[i] = time.Since(began)
		if err != nil || result.Stdout != "hello\n" {
			t.Fatal(unexpected(result), err)
		}
	}
	slices.Sort(times)
	return times[len(times)/2]
}

// useEverything is a caller that arrives during the flood, and needs a little of each resource.
func useEverything(t *testing.T, s *soakServer, token string, origin *harness.Origin) {
	c := &soakClient{server: s, token: token, revision: "2025-11-25"}
	harness.Check(t, c.connect())
	defer c.close()
	result, err := c.bash(context.Background(), harness.Arguments{
		Command: harness.DialOn("3", origin.Host) + " && probe allocate 20 && yes | head -c 1M",
	})
	if err != nil || result.Status != supervisor.StatusSuccess || result.JobID == "" {
		t.Fatalf("%.1500v, %v", unexpected(result), err)
	}
	page, err := askTool[supervisor.JobPage](context.Background(), c, "job_output", struct {
		ID     string `json:"job_id"`
		Offset int    `json:"offset"`
	}{result.JobID, 900 << 10})
	if err != nil || page.Output == "" {
		t.Errorf("its output was not kept: %v, %v", page.Hints, err)
	}
}

func TestSoakOneTenantFloods(t *testing.T) {
	for _, kind := range floods() {
		t.Run(kind.name, func(t *testing.T) {
			f, origin := soakFixture(t), harness.TCPOrigin(t, func(conn *net.TCPConn) {
				_, _ = conn.Read(make([]byte, 1)) // It returns when the connection ends.
			})
			f.Configure(floodConfig +
				"network: {max_connections: 500, hosts: {allowed.test: 127.0.0.1}, allow: [" + origin.Host + "]}")
			tokens, s := lastingTokens(f, 3), serveSoak(f)
			clients := s.connectAll(newLedger(), tokens[:2])
			steady := clients[1]
			idle := medianCall(t, steady)

			ctx, stop := context.WithCancel(context.Background())
			var working sync.WaitGroup
			defer working.Wait()
			defer stop()
			greedy := &flooder{soakClient: clients[0], ctx: ctx, origin: origin}
			greedy.start(t, kind, &working)
			flooded := medianCall(t, steady)
			useEverything(t, s, tokens[2], origin)

			t.Logf("the median was %v, and %v during the flood: %.1f times", idle, flooded, float64(flooded)/float64(idle))
			if flooded > mostSlowdown*idle {
				t.Errorf("that is more than %d times", mostSlowdown)
			}
		})
	}
}
