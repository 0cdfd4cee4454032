//go:build clients

package clients

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// nodeCommand runs a script of test/clients in the fixture's workspace.
func nodeCommand(f *harness.Fixture, script string, args ...string) *exec.Cmd {
	f.T.Helper()
	path, err := filepath.Abs(script)
	harness.Check(f.T, err)
	if _, err := os.Stat("node_modules"); err != nil {
		f.T.Fatalf("start these tests with test/clients/run: %v", err)
	}
	cmd := f.Unconfined("node", append([]string{path}, args...)...)
	// A server that the script started would otherwise hold its output open after a timeout.
	cmd.WaitDelay = harness.Timeout
	return cmd
}

func nodeToken(f *harness.Fixture) string {
	f.T.Helper()
	token := strings.TrimSpace(f.Cordon("token", "create", "--ttl", "never").Want(f.T, 0).Stdout)
	// Stage one change set for apply_changes, and one for discard_changes.
	f.Configure("stage: {apply: allow}")
	for range 2 {
		f.Cordon("run", "--stage", "--token", token, "-c", "echo one > staged").Want(f.T, 0)
	}
	return token
}

// nodeServe starts an HTTP server and returns its URL.
func nodeServe(f *harness.Fixture) string {
	f.T.Helper()
	log, err := os.Create(f.Path("serve.log"))
	harness.Check(f.T, err)
	defer log.Close()
	cmd := f.Command("serve", "--workspace", f.Workspace, "--tools", "all", "--http", "127.0.0.1:0")
	cmd.Stderr = log
	harness.Check(f.T, cmd.Start())
	f.T.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // Wait reports a server that had already died
		if err := cmd.Wait(); err != nil || f.T.Failed() {
			f.T.Errorf("the server ended with %v, having logged:\n%s", cmd.ProcessState, f.Read("serve.log"))
		}
	})
	var found []string
	harness.Eventually(f.T, "the server's URL", func() bool {
		found = regexp.MustCompile(`url=(http://\S+/mcp)`).FindStringSubmatch(f.Read("serve.log"))
		return found != nil
	})
	return found[1]
}

// nodeProxy starts a proxy that adds the token, which the conformance tool cannot send. It leaves the Host and Origin
// headers as they are.
func nodeProxy(t *testing.T, server, token string) string {
	t.Helper()
	target, err := url.Parse(server)
	harness.Check(t, err)
	transport := &http.Transport{}
	forward := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host
			r.Out.Header.Set("Authorization", "Bearer "+token)
		},
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise a quick reply closes the request's body under the transport, which then drops the connection.
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	t.Cleanup(transport.CloseIdleConnections)
	return proxy.URL + target.Path
}

func TestClientsTypeScriptSDK(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(f *harness.Fixture) []string{
		"stdio": func(f *harness.Fixture) []string {
			return []string{
				filepath.Join(harness.BinDir, "cordon"), "serve", "--workspace", f.Workspace, "--tools", "all",
			}
		},
		"http": func(f *harness.Fixture) []string {
			// The SDK checks each result against its schema, so one of the two runs has the schemas with types.
			f.Env = append(f.Env, "CORDON_SERVER_FULL_SCHEMAS=true")
			return []string{nodeServe(f)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := harness.NewFixture(t, harness.Self())
			token := nodeToken(f)
			cmd := nodeCommand(f, "sdk.js", append([]string{name}, target(f)...)...)
			cmd.Env = append(cmd.Environ(), "CLIENT_TOKEN="+token)
			t.Log("\n" + f.Finish(cmd).Want(t, 0, "ok: a bad token is refused").Stdout)
		})
	}
}

// nodeScenarios are those that apply, by revision of the protocol. The others call tools, prompts
// or resources of the suite's own demonstration server, or test features that cordon does not offer.
var nodeScenarios = map[string][]string{
	"2025-11-25": {
		"server-initialize", "server-session-lifecycle", "ping", "tools-list", "resources-list", "prompts-list",
		"server-sse-multiple-streams", "dns-rebinding-protection",
	},
	"2026-07-28": {
		"server-stateless", "tools-list", "resources-list", "prompts-list", "sep-2164-resource-not-found", "caching",
		"server-sse-multiple-streams", "dns-rebinding-protection", "http-header-validation",
		"input-required-result-unsupported-methods",
	},
}

// nodeExcused are the checks of server-stateless that need a tool of the demonstration server, with how
// their message starts when it is missing. The last two call one that would change a list, and ignore its refusal.
var nodeExcused = map[string]string{
	"sep-2575-server-rejects-undeclared-capability":              "Not testable",
	"sep-2575-missing-capability-http-400":                       "Not testable",
	"sep-2575-http-server-no-independent-requests-on-stream":     "Not testable",
	"sep-2575-server-no-log-without-loglevel":                    "Not testable",
	"sep-2575-server-sends-prompts-list-changed-on-subscription": "Mutated the prompt list",
	"sep-2575-server-sends-tools-list-changed-on-subscription":   "Mutated the tool list",
}

func TestClientsConformance(t *testing.T) {
	t.Parallel()
	for revision, scenarios := range nodeScenarios {
		for _, scenario := range scenarios {
			t.Run(revision+"/"+scenario, func(t *testing.T) {
				t.Parallel()
				nodeConform(t, revision, scenario)
			})
		}
	}
}

// nodeConform runs a scenario and examines each of its checks. The tool's exit status would ignore warnings, and a
// scenario that checked nothing.
func nodeConform(t *testing.T, revision, scenario string) {
	f := harness.NewFixture(t, harness.Self())
	o := f.Finish(nodeCommand(f, "node_modules/.bin/conformance", "server",
		"--url", nodeProxy(t, nodeServe(f), nodeToken(f)),
		"--spec-version", revision, "--scenario", scenario, "--output-dir", f.Path("results")))
	reports, err := fs.Glob(os.DirFS(f.Dir), "results/*/checks.json")
	if err != nil || len(reports) != 1 {
		t.Fatalf("want one report, got %q (%v) after %+v", reports, err, o)
	}
	passed, excused := 0, 0
	for _, c := range harness.Decode[[]struct {
		ID, Status, ErrorMessage string
		Details                  json.RawMessage
	}](t, f.Read(reports[0])) {
		switch excuse, ok := nodeExcused[c.ID]; {
		case c.Status == "SUCCESS":
			passed++
		case ok && strings.HasPrefix(c.ErrorMessage, excuse):
			excused++
		case c.Status != "INFO":
			t.Errorf("%s: %s: %s\n%s", c.ID, c.Status, c.ErrorMessage, c.Details)
		}
	}
	if passed == 0 || o.Status != 0 && excused == 0 {
		t.Errorf("%d checks passed, and the tool ended with %+v", passed, o)
	}
	t.Logf("%d checks passed, %d do not apply", passed, excused)
}
