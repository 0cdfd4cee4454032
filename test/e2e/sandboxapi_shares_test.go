package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// These tests are about where the sandbox API meets the shares, the reloads and the drain of its server.

func TestSandboxAPICountsInItsTokensShare(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	s := serveLogged(f.WithoutWarmSandboxes(), "--sandbox-api", "--drain", "1h")
	ann, bob := f.CreateToken("--name", "ann", "--sessions", "1", "--jobs", "1"), f.CreateToken()
	anns, bobs := newAPISandbox(s.HTTPServer, ann), newAPISandbox(s.HTTPServer, bob)

	s.Request("POST", "/sandboxes", ann, "{}").Want(t, http.StatusTooManyRequests, "limits.per_token.sessions")
	if !slices.ContainsFunc(f.Records(), func(r audit.Record) bool {
		return r.Event == audit.Reject && r.User == "ann" && strings.Contains(r.Error, "limits.per_token.sessions")
	}) {
		t.Error("the refused creation has no record")
	}

	runInAPISandbox(t, anns, "head -c 32M /dev/zero > fill").Want(t, 0)
	if used := metric(s.HTTPServer, ann, `cordon_token_memory_bytes{token="ann"}`); f.HasCgroups() && used < 32<<20 {
		t.Errorf("with a file of 32M, ann uses %v bytes", used)
	}

	events, err := anns.Start("sleep 300")
	harness.Check(t, err)
	defer events.Close()
	askAPISandbox(s.HTTPServer, anns.Access, "GET", "/files?path=fill").
		Want(t, http.StatusTooManyRequests, "limits.per_token.jobs")
	runInAPISandbox(t, bobs, "touch file").Want(t, 0)

	harness.Check(t, s.Cmd.Process.Signal(syscall.SIGTERM))
	harness.Eventually(t, "the drain", func() bool { return s.Request("GET", "/readyz", "", "").Status == 503 })
	s.Request("POST", "/sandboxes", bob, "{}").Want(t, http.StatusServiceUnavailable, "shutting down")
	askAPISandbox(s.HTTPServer, bobs.Access, "GET", "/files?path=file").Want(t, http.StatusServiceUnavailable)
	askAPISandbox(s.HTTPServer, anns.Access, "GET", "/health").Want(t, http.StatusNoContent)
	// The end of the last command ends the drain, although bob still has a sandbox.
	s.Request("DELETE", "/sandboxes/"+anns.ID, ann, "").Want(t, http.StatusNoContent)
	harness.Check(t, s.Cmd.Wait())
}

func TestSandboxAPIHasOnlyItsTokensHostsAndSecrets(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	api, plain := newAPI(t, harness.HTTPOrigin), harness.HTTPOrigin(t, harness.Greet)
	config := fmt.Sprintf("network: {hosts: {allowed.test: 127.0.0.1, other.test: 127.0.0.1}}\n"+
		"secrets: [{name: TOKEN, from: {file: %s}, hosts: [%s]}]\n", f.Write("value", realValue), api.Host)
	f.Configure(config)
	s := serveLogged(f, "--sandbox-api")
	bob := f.CreateToken("--allow-host", plain.Other)
	anns, bobs := newAPISandbox(s.HTTPServer, f.CreateToken("--secret", "TOKEN")), newAPISandbox(s.HTTPServer, bob)
	asksForMore, err := s.CreateSandbox(bob, fmt.Sprintf(`{"network": {"allowOut": [%q]}}`, api.Host))
	harness.Check(t, err)

	script := fmt.Sprintf(`for host in %s %s; do %s -fo /dev/null $host 2>/dev/null && echo yes || echo no; done; `+
		`echo ${TOKEN:+token}.`, api.Host, plain.Other, withToken)
	runInAPISandbox(t, anns, script).Want(t, 0, "yes\nno\ntoken.\n")
	runInAPISandbox(t, bobs, script).Want(t, 0, "no\nyes\n.\n")
	runInAPISandbox(t, asksForMore, script).Want(t, 0, "no\nno\n.\n")
	api.WantHits(t, 1)

	// The first command after a reload gets the new hosts, and a timeout that fits the new limit.
	f.Configure(strings.Replace(config, "{hosts:", "{deny: [other.test], hosts:", 1) +
		"limits: {timeout: 20s, max_timeout: 20s}")
	s.reload().Want(t, 0)
	runInAPISandbox(t, bobs, script).Want(t, 0, "no\nno\n.\n")

	f.Configure(config + "server: {sandbox_disk: 4M}")
	s.reload().Want(t, 0)
	askAPISandbox(s.HTTPServer, bobs.Access, "GET", "/health").Want(t, http.StatusBadGateway)
}

func TestSandboxAPIHidesAWorkspaceInAReadOnlyMount(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		shown := f.Write("outer/file", "for all")
		work := []string{f.Write("outer/app/file", "canary"), f.Write("outer/shared/docs/file", "canary")}
		s := f.ServeHTTP("--sandbox-api", "--ro", f.Path("outer"), "--workspace", f.Path("outer/app"),
			"--rw", f.Path("outer/shared"), "--ro", f.Path("outer/shared/docs"))
		token := f.CreateToken()
		sb, client := newAPISandbox(s, token), s.Client(token, "")
		runInAPISandbox(t, sb, "cat "+shown).Want(t, 0, "for all")
		for _, path := range work {
			client.WantOutput("cat "+path, "canary")
			runInAPISandbox(t, sb, "cat "+path).Want(t, 1)
		}
	})
}
