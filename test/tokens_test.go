package test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func (f *fixture) token(flags ...string) string {
	f.t.Helper()
	return strings.TrimSuffix(f.cordon(append([]string{"token", "create"}, flags...)...).want(f.t, 0).stdout, "\n")
}

// A site is a "cordon serve --http" on loopback.
type site struct {
	*fixture
	cmd       *exec.Cmd
	url       string
	transport http.RoundTripper
}

func (f *fixture) serveHTTP(flags ...string) *site {
	f.t.Helper()
	return f.site(f.serveCommand(append(flags, "--http", "127.0.0.1:0")...))
}

// site starts a server, and learns its address from its first line.
func (f *fixture) site(cmd *exec.Cmd) *site {
	f.t.Helper()
	log, err := cmd.StderrPipe()
	check(f.t, err)
	check(f.t, cmd.Start())
	f.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	_, url, ok := strings.Cut(strings.TrimSpace(line), "url=")
	if !ok {
		f.t.Fatalf("the server said %q", line)
	}
	return &site{f, cmd, strings.TrimSuffix(url, "/mcp"), &http.Transport{}}
}

type withToken struct {
	token string
	next  http.RoundTripper
}

func (w withToken) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+w.token)
	return w.next.RoundTrip(r)
}

func (s *site) client(token, revision string) *client {
	s.t.Helper()
	return s.connect(&mcp.StreamableClientTransport{Endpoint: s.url + "/mcp", HTTPClient: &http.Client{Transport: withToken{token, s.transport}}}, s.cmd, nil, revision)
}

// request takes headers as names and values in turn. The outcome's status is HTTP's.
func (s *site) request(method, path, token, body string, headers ...string) outcome {
	s.t.Helper()
	r, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	check(s.t, err)
	for pair := range slices.Chunk(append(headers, "Content-Type", "application/json", "Accept", "application/json, text/event-stream"), 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := withToken{token, s.transport}.RoundTrip(r)
	check(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	return outcome{stdout: string(text), status: response.StatusCode}
}

func TestTokensAtTheCommandLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	token := f.token("--name", "builder")
	f.cordon("run", "--token", token, "-c", "touch made; echo "+token).want(t, 0)
	f.cordon("--token", token, "--command", "ls -a").want(t, 0, "made")
	f.cordon("token", "create", "--name", "builder").want(t, 104, "exists")
	f.cordon("token", "create", "--permissions", "root").want(t, 104, "unknown permission")
	f.cordon("token", "list").want(t, 0, "builder", "vet,read,write", "if idle")
	check(t, filepath.WalkDir(f.state, func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); strings.Contains(path+string(data), token) {
			t.Errorf("%s holds the token", path)
		}
		return err
	}))

	f.cordon("token", "revoke", "builder").want(t, 0)
	for _, bad := range []string{token, "guess", "../audit", ""} {
		f.cordon("run", "--token", bad, "--", "touch", "ran").want(t, 101)
	}
	if records := f.records(); f.exists("ws/ran") || records[1].User != "builder" ||
		!slices.Equal(f.events(audit.Token), []string{"created", "revoked"}) || len(f.events(audit.Reject)) != 3 {
		t.Errorf("%+v", records)
	}

	brief, idle, lasting := f.token("--ttl", "1ms"), strings.TrimSpace(f.cordon("--generate-token").stdout), f.token("--ttl", "never")
	f.cordon("run", "--token", brief, "--", "true").want(t, 101, "expired")
	f.cordon("run", "--token", idle, "--", "true").want(t, 0)
	f.env = append(f.env, "CMD_LINE_TOOL_SESSION_TIMEOUT=0.001")
	f.cordon("run", "--token", idle, "--", "true").want(t, 101, "expired")
	f.cordon("check", "--token", lasting, "--", "true").want(t, 0)
}

func TestTokenPermissions(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("profile: workspace\ncommands: {system: [ps]}")
		run := func(token, script string) outcome {
			return f.cordon("run", "--ro", binDir, "--token", token, "-c", script)
		}
		f.write("ws/file", "")
		reader, writer := f.token("--permissions", "read"), f.token()
		run(reader, "probe read file , write file , chmod 600 file").want(t, 0, "ok\nEROFS\nEROFS\n")
		run(writer, "probe read file , write file , chmod 600 file").want(t, 0, "ok\nok\nok\n")
		run(reader, "echo > file").want(t, 105, "may not use write commands")
		run(writer, "ps").want(t, 105, "may not use system commands")
		run(f.token("--permissions", "system"), "ps; true").want(t, 0)
		run(f.token("--permissions", "vet"), "true").want(t, 105, "lacks the read permission")
		f.cordon("check", "--token", reader, "--", "true").want(t, 105, "lacks the vet permission")
	})
}

func TestTokensMadeByRootStayTheServices(t *testing.T) {
	t.Parallel()
	root, service := rootFixture(t), newFixture(t, ordinaryUser())
	root.env = append(root.env, "CORDON_STATE_DIR="+service.mkdir("state"))
	token := root.token()
	root.approveIn(service.cordon("run", "--token", token, "-c", flagged))
	service.cordon("run", "--token", token, "-c", flagged).want(t, 0)
	service.cordon("audit", "verify").want(t, 0)
}

// A token and an approval of format 1, which every later release must go on reading.
func TestTokenFormat1(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	// The name is the SHA-256 of the secret, "abc".
	f.write("state/tokens/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad.json",
		`{"version":1,"record":{"name":"old","permissions":["vet","read"],"profile":"readonly","ttl_ns":-1,"created":"2026-01-01T00:00:00Z"}}`)
	f.write("state/approvals/key.json", `{"version":1,"record":{"id":"old","state":"pending","user":"old","command":"make","directory":"/srv",`+
		`"reason":"why","needs":[{"about":"command","name":"make"}],"created":"2026-01-01T00:00:00Z","expires":"2126-01-01T00:00:00Z","caller":"c"}}`)
	f.cordon("check", "--token", "abc", "--", "true").want(t, 0, "readonly")
	f.cordon("approvals", "approve", "old").want(t, 0, "| make", "this command, once")
}

func TestHTTPKeepsCallersApart(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("theirs/file", "")
		f.write("ws/ours", "")
		s := f.serveHTTP()
		annsToken, bensToken := f.token("--name", "ann"), f.token("--name", "ben")
		ann, ben := s.client(annsToken, "2026-07-28"), s.client(bensToken, "2025-11-25")
		guest := s.client(f.token("--workspace", f.path("theirs"), "--profile", "readonly"), "")

		ann.run("run_bash", arguments{Command: "touch /tmp/mark ~/mark", SessionID: "same"})
		look := arguments{Command: "probe read /tmp/mark , read ~/mark", SessionID: "same"}
		if own, other := ann.run("run_bash", look).Stdout, ben.run("run_bash", look).Stdout; own != "ok\nok\n" || other != "ENOENT\nENOENT\n" {
			t.Errorf("the caller sees %q, and another with the same session_id %q", own, other)
		}
		if got := guest.output("probe read file , write file , read " + f.path("ws/ours")); got != "ok\nEROFS\nENOENT\n" {
			t.Errorf("a token with its own workspace and profile: %q", got)
		}
		f.cordon("approvals", "approve", ann.bash(flagged).ApprovalID).want(t, 0)
		if ben.bash(flagged); f.runs() != 0 || ann.bash(flagged).Status != supervisor.StatusSuccess {
			t.Error("an approval went to the wrong caller")
		}
		const ping = `{"jsonrpc":"2.0","id":9,"method":"ping"}`
		s.request("POST", "/mcp", annsToken, ping, "Mcp-Session-Id", ben.ID()).want(t, 403)
		s.request("POST", "/mcp", bensToken, ping, "Mcp-Session-Id", ben.ID()).want(t, 200)

		wait := ann.start(context.Background(), arguments{Command: "echo > ready; sleep 300"})
		eventually(t, "the command", func() bool { return f.exists("ws/ready") })
		f.cordon("token", "revoke", "ann").want(t, 0)
		s.request("POST", "/mcp", annsToken, ping).want(t, 401, `"code":101`)
		if result := wait(); result == nil || result.Error == nil || result.Error.Code != 101 {
			t.Errorf("a revoked token's command ended with %+v", result)
		}
		ben.output("true")
	})
}

func TestHTTPGuards(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	const key = "a-key-of-the-operators"
	f.configure("server: {allowed_hosts: [cordon.test], allowed_origins: ['https://app.test']}")
	f.env = append(f.env, "CMD_LINE_TOOL_API_KEY="+key)
	s := f.serveHTTP()
	s.client(key, "").output("true")

	s.request("GET", "/healthz", "", "").want(t, 200, "ok")
	for _, path := range []string{"/mcp", "/metrics"} {
		s.request("GET", path, "", "").want(t, 401, `"code":101`)
		s.request("GET", path, "wrong", "").want(t, 401, `"code":101`)
	}
	s.request("GET", "/metrics", key, "", "Host", "rebound.test").want(t, 403, "server.allowed_hosts")
	s.request("GET", "/metrics", key, "", "Origin", "https://other.test").want(t, 403, "server.allowed_origins")
	s.request("GET", "/metrics", key, "", "Host", "cordon.test:443", "Origin", "https://app.test").want(t, 200,
		`cordon_calls_total{tool="run_bash",status="success"} 1`+"\n", "cordon_refused_tokens_total 4\n", "cordon_sessions 1\n")
	if len(f.events(audit.Reject)) != 6 {
		t.Errorf("of six refusals, the log has %d", len(f.events(audit.Reject)))
	}
	if last := f.records()[5]; last.Event != audit.Reject || !strings.HasPrefix(last.Remote, "127.0.0.1:") || f.records()[0].User != "api-key" {
		t.Errorf("%+v", last)
	}
	// The server need not wait for a body that it will not take.
	s.transport = &http.Transport{ExpectContinueTimeout: patience}
	s.request("POST", "/mcp", key, strings.Repeat(" ", 4<<20+1), "Expect", "100-continue").want(t, 413, "4 MiB")
}

func TestHTTPCapsAndIdleSessions(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("limits: {max_sessions: 1, max_jobs: 1}\nsecurity: {session_timeout: 1ms}")
	s := f.withoutSpares().serveHTTP()
	c := s.client(f.token("--ttl", "never"), "")
	wait := c.start(context.Background(), arguments{Command: "echo > ready; sleep 2.5; until [ -e go ]; do sleep 0.05; done"})
	eventually(t, "the command", func() bool { return f.exists("ws/ready") })
	c.raw("run_bash", `{"command": "true"}`).want(t, 1, "limits.max_jobs")
	c.raw("run_bash", `{"command": "true", "session_id": "second"}`).want(t, 1, "limits.max_sessions")
	f.write("ws/go", "")
	if result := wait(); result.Status != supervisor.StatusSuccess {
		t.Errorf("a running command did not keep its session: %+v", result)
	}
	eventually(t, "the idle sandbox to be freed", func() bool { return len(f.processes()) == 0 })

	wait = c.start(context.Background(), arguments{Command: stubborn + "sleep 300", SessionID: "second"})
	name := f.awaitStubborn()
	check(t, s.cmd.Process.Signal(syscall.SIGTERM))
	wait()
	check(t, s.cmd.Wait())
	f.wantNothingLeft(name)
	if records := f.records(); !strings.Contains(records[len(records)-1].Error, "shutting down") {
		t.Errorf("the log ends with %+v", records[len(records)-1])
	}
}

func TestHTTPWithTLS(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	// This server is started only for its certificate, which is valid for 127.0.0.1.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(t, err)
	save := func(name, kind string, data []byte) string {
		return f.write(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})))
	}
	s := f.serveHTTP("--tls-cert", save("ws/cert.pem", "CERTIFICATE", lender.Certificate().Raw), "--tls-key", save("ws/key.pem", "PRIVATE KEY", key))
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	s.transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	if got := s.client(f.token(), "").output("probe read cert.pem , read key.pem"); got != "ok\nEACCES\n" || !strings.HasPrefix(s.url, "https://") {
		t.Errorf("%s gave %q", s.url, got)
	}
}

func TestHTTPTokenCannotOpenTheHostByItself(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	canary, other := f.write("bens/canary", ""), f.mkdir("other")
	whitelist := "whitelisted_directories: [" + f.workspace + ", " + f.path("bens") + "]"
	f.token("--workspace", f.path("bens"))
	token := f.token("--workspace", f.workspace)
	yes := &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return new(decode[mcp.ElicitResult](t, `{"action": "accept", "content": {"approve": true}}`)), nil
	}}
	for setting, want := range map[string]supervisor.Status{"": "approval_required", ", client_approval: true": "success", ", directory_mode: auto": "success"} {
		f.configure("security: {" + whitelist + setting + "}")
		s := f.serveHTTP()
		c := s.connect(&mcp.StreamableClientTransport{Endpoint: s.url + "/mcp", HTTPClient: &http.Client{Transport: withToken{token, s.transport}}}, s.cmd, yes, "")
		if got := c.run("run_bash", arguments{Command: "true", WorkingDir: other}).Status; got != want {
			t.Errorf("%q: %s", setting, got)
		}
		c.raw("run_bash", `{"command": "true", "working_dir": %q}`, f.path("bens")).want(t, 1, "another token's workspace")
		if got := c.output("probe read " + canary); got != "ENOENT\n" {
			t.Errorf("the server's whitelist: %q", got)
		}
	}
}

func TestHTTPOneCallerCannotTakeEverySession(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("limits: {max_sessions: 8}")
	s := f.serveHTTP()
	greedy := s.client(f.token(), "")
	for i := range 7 {
		greedy.raw("run_bash", `{"command": "", "session_id": "refused-%d"}`, i).want(t, 1, "empty")
		greedy.raw("run_bash", `{"command": "true", "session_id": "%d"}`, i).want(t, 0)
	}
	greedy.raw("run_bash", `{"command": "true"}`).want(t, 1, "limits.max_sessions")
	s.client(f.token(), "").output("true")
}
