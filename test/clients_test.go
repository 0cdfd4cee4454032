//go:build clients

package test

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
)

// nodeCommand runs a script of test/clients in the fixture's workspace.
func nodeCommand(f *fixture, script string, args ...string) *exec.Cmd {
	f.t.Helper()
	path, err := filepath.Abs(filepath.Join("clients", script))
	check(f.t, err)
	if _, err := os.Stat("clients/node_modules"); err != nil {
		f.t.Fatalf("start these tests with test/clients/run: %v", err)
	}
	cmd := f.plain("node", append([]string{path}, args...)...)
	// A server that the script started would otherwise hold its output open after a timeout.
	cmd.WaitDelay = patience
	return cmd
}

func nodeToken(f *fixture) string {
	f.t.Helper()
	token := strings.TrimSpace(f.cordon("token", "create", "--ttl", "never").want(f.t, 0).stdout)
	// One set for apply_changes, and one for discard_changes.
	f.configure("stage: {apply: allow}")
	for range 2 {
		f.cordon("run", "--stage", "--token", token, "-c", "echo one > staged").want(f.t, 0)
	}
	return token
}

// nodeServe starts an HTTP server and returns its URL.
func nodeServe(f *fixture) string {
	f.t.Helper()
	log, err := os.Create(f.path("serve.log"))
	check(f.t, err)
	defer log.Close()
	cmd := f.command("serve", "--workspace", f.workspace, "--tools", "all", "--http", "127.0.0.1:0")
	cmd.Stderr = log
	check(f.t, cmd.Start())
	f.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // Wait reports a server that had already died
		if err := cmd.Wait(); err != nil || f.t.Failed() {
			f.t.Errorf("the server ended with %v, having logged:\n%s", cmd.ProcessState, f.read("serve.log"))
		}
	})
	var found []string
	eventually(f.t, "the server's URL", func() bool {
		found = regexp.MustCompile(`url=(http://\S+/mcp)`).FindStringSubmatch(f.read("serve.log"))
		return found != nil
	})
	return found[1]
}

// nodeProxy adds the token, which the conformance tool cannot send. Host and Origin stay as the tool wrote them.
func nodeProxy(t *testing.T, server, token string) string {
	t.Helper()
	target, err := url.Parse(server)
	check(t, err)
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
	for name, target := range map[string]func(f *fixture) []string{
		"stdio": func(f *fixture) []string {
			return []string{filepath.Join(binDir, "cordon"), "serve", "--workspace", f.workspace, "--tools", "all"}
		},
		"http": func(f *fixture) []string { return []string{nodeServe(f)} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, self())
			token := nodeToken(f)
			cmd := nodeCommand(f, "sdk.js", append([]string{name}, target(f)...)...)
			cmd.Env = append(cmd.Environ(), "CLIENT_TOKEN="+token)
			t.Log("\n" + f.finish(cmd).want(t, 0, "ok: a bad token is refused").stdout)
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
		"server-sse-multiple-streams", "dns-rebinding-protection", "http-header-validation", "input-required-result-unsupported-methods",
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

// nodeConform judges each check, since the tool's exit status passes over warnings and a scenario that checked nothing.
func nodeConform(t *testing.T, revision, scenario string) {
	f := newFixture(t, self())
	o := f.finish(nodeCommand(f, "node_modules/.bin/conformance", "server", "--url", nodeProxy(t, nodeServe(f), nodeToken(f)),
		"--spec-version", revision, "--scenario", scenario, "--output-dir", f.path("results")))
	reports, err := fs.Glob(os.DirFS(f.dir), "results/*/checks.json")
	if err != nil || len(reports) != 1 {
		t.Fatalf("want one report, got %q (%v) after %+v", reports, err, o)
	}
	passed, excused := 0, 0
	for _, c := range decode[[]struct {
		ID, Status, ErrorMessage string
		Details                  json.RawMessage
	}](t, f.read(reports[0])) {
		switch excuse, ok := nodeExcused[c.ID]; {
		case c.Status == "SUCCESS":
			passed++
		case ok && strings.HasPrefix(c.ErrorMessage, excuse):
			excused++
		case c.Status != "INFO":
			t.Errorf("%s: %s: %s\n%s", c.ID, c.Status, c.ErrorMessage, c.Details)
		}
	}
	if passed == 0 || o.status != 0 && excused == 0 {
		t.Errorf("%d checks passed, and the tool ended with %+v", passed, o)
	}
	t.Logf("%d checks passed, %d do not apply", passed, excused)
}
