package e2e

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

// realValue has the shape of no known token, so that only cordon's knowledge of it can keep it out of the log.
const realValue = "made.up/value+4f9c1e7b2d8a6035c7e1b9d4"

const withToken = `curl -sS -H "Authorization: Bearer $TOKEN" `

// An api is a server that wants realValue, and keeps the requests that it gets.
type api struct {
	*harness.Origin
	mu       sync.Mutex
	requests []string
}

func hasRealValue(r *http.Request) bool {
	_, password, _ := r.BasicAuth()
	return password == realValue || r.Header.Get("Authorization") == "Bearer "+realValue
}

// needingLogin answers 401 to a request without realValue.
func needingLogin(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !hasRealValue(r) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "401 who are you?", http.StatusUnauthorized)
			return
		}
		handle(w, r)
	}
}

func newAPI(t testing.TB, start func(testing.TB, http.HandlerFunc) *harness.Origin) *api {
	a := &api{}
	a.Origin = start(t, func(w http.ResponseWriter, r *http.Request) {
		whole, _ := httputil.DumpRequest(r, true) // A request that is cut short fails its test elsewhere.
		a.mu.Lock()
		a.requests = append(a.requests, string(whole))
		a.mu.Unlock()
		login := r.Header.Get("Authorization")
		switch r.URL.Path {
		case "/echo":
			w.Header().Set("X-Echo", login)
			_, _ = w.Write(whole)
		case "/echo.gz":
			w.Header().Set("Content-Encoding", "gzip")
			compressed := gzip.NewWriter(w)
			_, _ = compressed.Write(whole)
			_ = compressed.Close()
		case "/redirect":
			http.Redirect(w, r, r.FormValue("to")+"?was="+strings.TrimPrefix(login, "Bearer "), http.StatusFound)
		default:
			needingLogin(harness.Greet)(w, r)
		}
	})
	return a
}

// take returns the requests since the last call, as one text.
func (a *api) take() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := strings.Join(a.requests, "\n")
	a.requests = nil
	return all
}

func (a *api) wantNoRealValue(t *testing.T) {
	t.Helper()
	requests := a.take()
	if requests == "" {
		t.Fatal("the server got no request")
	}
	wantNoRealValue(t, "what the server got", requests)
}

func wantNoRealValue(t testing.TB, where, text string) {
	t.Helper()
	inBasic := base64.StdEncoding.EncodeToString([]byte("me:" + realValue))
	if strings.Contains(text, realValue) || strings.Contains(text, inBasic[:len(inBasic)-4]) {
		t.Errorf("the real value is in %s:\n%.2000s", where, text)
	}
}

// holdSecret gives cordon the value in $TOKEN, and lets it trust the origin. config is more of its configuration.
func holdSecret(f *harness.Fixture, o *harness.Origin, config ...string) {
	f.Configure("network: {hosts: {allowed.test: 127.0.0.1, other.test: 127.0.0.1}}\n" + strings.Join(config, "\n"))
	f.Trust(o)
	f.Env = append(f.Env, "TOKEN="+realValue)
}

func stateOf(f *harness.Fixture) string {
	var all strings.Builder
	harness.Check(f.T, filepath.WalkDir(f.State, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		all.Write(data)
		return err
	}))
	return all.String()
}

func TestSecretIsUsedAndCannotBeRead(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		a := newAPI(t, harness.HTTPSOrigin)
		holdSecret(f, a.Origin)
		f.Env = append(f.Env, "TOKEN_AGAIN="+realValue)
		url := "https://" + a.Host
		script := withToken + "-f " + url + `; env; cat /proc/*/environ /etc/cordon-* /etc/gitconfig /etc/npmrc 2>&-
			for version in --http1.1 --http2; do
				` + withToken + `-i $version ` + url + `/echo
				curl -sSi -u "me:$TOKEN" $version ` + url + `/echo
				` + withToken + `--compressed $version ` + url + `/echo.gz
				` + withToken + `$version ` + url + `/echo.gz 2>&- | gzip -d 2>&-
			done; true`

		// The control passes the variable on, as one would without the gate.
		f.Cordon("run", "--env", "TOKEN", "--allow-host", a.Host, "-c", script).
			Want(t, 0, harness.Greeting, "TOKEN="+realValue, "x-echo: Bearer "+realValue)
		harness.Check(t, os.RemoveAll(f.State))

		got := f.Cordon("run", "--secret", "TOKEN@"+a.Host, "--env", "TOKEN*", "--result", "result.json", "-c", script)
		_, rest, _ := strings.Cut(got.Want(t, 0, harness.Greeting).Stdout, "\nTOKEN=")
		placeholder, _, _ := strings.Cut(rest, "\n")
		got.Want(t, 0, "TOKEN_AGAIN="+placeholder, "x-echo: Bearer "+placeholder, "X-Echo: Bearer "+placeholder,
			"had the value of TOKEN")
		if n := strings.Count(got.Stdout, "Authorization: Bearer "+placeholder); n != 4 {
			t.Errorf("%d of 4 bodies came back with the placeholder", n)
		}
		wantNoRealValue(t, "the output", got.Stdout+got.Stderr)
		wantNoRealValue(t, "the result and the state", f.Read("ws/result.json")+stateOf(f))
		f.AwaitConnection(func(n audit.Network) bool {
			return n.Kind == "request" && n.Method == "GET" && n.Path == "/" && n.Status == 200 && n.Secrets == "TOKEN"
		})
		f.Cordon("audit", "show").Want(t, 0, "method=GET path=/echo status=200 secrets=TOKEN reason=secret_in_reply")
	})
}

func TestSecretGoesOnlyToItsHostInHeaders(t *testing.T) {
	t.Parallel()
	f, a, second := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin), newAPI(t, harness.HTTPOrigin)
	holdSecret(f, a.Origin)
	f.Env = append(f.Env, "SECOND=another-made-up-value")
	c := f.Serve("--secret", "TOKEN@"+a.Host, "--allow-host", a.Other, "--secret", "SECOND@"+second.Host)
	mine, other := "https://"+a.Host, "https://"+a.Other
	c.WantOutput(withToken+mine, harness.Greeting)
	a.take()

	// A host with no secret is not decrypted, and the 401 is explained.
	result := c.Bash(withToken + "-v " + other)
	harness.ExitOf(result).Want(t, 0, "issuer: CN=test authority", "401")
	harness.WantHint(t, result, "--secret TOKEN@"+a.Other)
	a.wantNoRealValue(t)

	harness.WantHint(t, c.Bash(`curl -fsS -e "$TOKEN" -d "t=$TOKEN" "`+mine+`/$TOKEN?t=$TOKEN"`), "never in a URL or a body")
	a.wantNoRealValue(t)

	placeholder := c.Output("printf %s $TOKEN")
	elsewhere := c.Run("run_bash", harness.Arguments{
		SessionID: "another", Command: "TOKEN=" + placeholder + "; " + withToken + mine,
	})
	harness.ExitOf(elsewhere).Want(t, 0, "401")
	a.wantNoRealValue(t)

	c.Bash(withToken + "--location-trusted '" + mine + "/redirect?to=" + other + "/landed'")
	if _, landed, _ := strings.Cut(a.take(), "GET /landed"); !strings.Contains(landed, "was="+placeholder) {
		t.Errorf("the redirect led to: %s", landed)
	} else {
		wantNoRealValue(t, "the redirected request", landed)
	}

	result = c.Bash(withToken + "http://" + second.Host)
	harness.ExitOf(result).Want(t, 0, "the secret TOKEN is not for "+second.Host)
	harness.WantHint(t, result, "with 403", "--secret TOKEN@"+second.Host)
	second.WantHits(t, 0)
}

func TestSecretNeedsTheServerNameAndHostToAgree(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	holdSecret(f, a.Origin)
	c := f.Serve("--secret", "TOKEN@"+a.Host, "--allow-host", a.Other, "--allow-host", "127.0.0.1:"+a.Port)
	for _, script := range []string{
		withToken + "-f --http1.1 -H 'Host: other.test' https://" + a.Host,
		withToken + "-f --http2 -H 'Host: other.test' https://" + a.Host,
		withToken + "-k --connect-to ::" + a.Host + " https://" + a.Other,
		withToken + "-k --connect-to ::127.0.0.1:" + a.Port + " https://" + a.Host,
	} {
		if result := c.Bash(script); result.ExitCode == 0 || len(result.Hints) == 0 {
			t.Errorf("%s: %+v", script, result)
		}
	}
	a.WantHits(t, 0)
	c.WantOutput(withToken+"-H 'Host: Allowed.Test.' https://"+a.Host, harness.Greeting)
}

func TestSecretIsNotSentToAnUnverifiedServer(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	run := func() harness.Outcome {
		return f.Cordon("run", "--secret", "TOKEN@"+a.Host, "-c", withToken+"-k -w '%{http_code}' https://"+a.Host)
	}
	holdSecret(f, harness.HTTPSOrigin(t, harness.Greet))
	run().Want(t, 0, "502", "unverified_server", "SSL_CERT_FILE, in cordon's own environment")
	a.WantHits(t, 0)
	f.Trust(a.Origin)
	run().Want(t, 0, harness.Greeting)
	f.Cordon("run", "--secret", "TOKEN@"+a.Host, "-c", withToken+"--capath /tmp --cacert ca.pem https://"+a.Host).
		Want(t, 60, "session's own CA")
	// Node leaves without an alert.
	needProgram(t, "node")
	f.Cordon("run", "--secret", "TOKEN@"+a.Host, "--", "node", "-e", `https.get("https://`+a.Host+`", {ca: []})`).
		Want(t, 1, "session's own CA")
}

func TestSecretGoesOutInClearOnlyIfAllowed(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPOrigin)
	f.Env = append(f.Env, "TOKEN="+realValue)
	run := func(address, settings string) harness.Outcome {
		f.Configure(fmt.Sprintf("network: {hosts: {allowed.test: %s}}\nsecrets: [{name: TOKEN, hosts: ['%s'], %s}]",
			address, a.Host, settings))
		return f.Cordon("run", "-c", withToken+"http://"+a.Host)
	}
	// 0.0.0.0 is not a loopback address, though a connection to it stays on this host.
	run("0.0.0.0", "").Want(t, 0, "secret_without_tls", "plain_http")
	a.WantHits(t, 0)
	run("0.0.0.0", "plain_http: true").Want(t, 0, harness.Greeting)
	run("127.0.0.1", "").Want(t, 0, harness.Greeting)
	run("127.0.0.1", "headers: [X-Api-Key]").Want(t, 0, "401")
	f.Configure("")
	for _, host := range []string{"localhost:", "127.0.0.1:"} {
		f.Cordon("run", "--secret", "TOKEN@"+host+a.Port, "-c", withToken+"http://localhost:"+a.Port).
			Want(t, 0, harness.Greeting)
	}
}

func TestSecretRules(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	holdSecret(f, a.Origin, "secrets: [{name: TOKEN, hosts: ['"+a.Host+"'], allow: ['GET /open/**', 'POST /open/*/new']}]")
	c := f.Serve()
	status := func(request string) string {
		options, path, _ := strings.Cut(request, " /")
		return c.Bash(withToken + "-o /dev/null -w '%{http_code}' --path-as-is " + options + " 'https://" + a.Host + "/" +
			path + "'").Stdout
	}
	for _, request := range []string{
		"-G /closed", "-X PUT /open/a", "-d x /open/a/b/new", "-G /open/../closed", "-G /open/%2e%2e/closed",
		"-G /open/..%2fclosed", "-G /open/..;/closed", "-G /open/%252e%252e/closed", "-G /open%2Fa",
		"-H X-HTTP-Method-Override:DELETE /open/a",
	} {
		if got := status(request); got != "403" {
			t.Errorf("%s: got %s", request, got)
		}
	}
	result := c.Bash("curl -sS https://" + a.Host + "/closed")
	harness.ExitOf(result).Want(t, 0, `the secret TOKEN allows only "GET /open/**", "POST /open/*/new"`)
	harness.WantHint(t, result, "GET "+a.Host+"/closed with 403", "allow list")
	a.WantHits(t, 0)
	for _, request := range []string{"-G /open", "-I /open/a/b?q=../x", "-d x /open/a/new", "-G /%6fpen/@scope%2fname"} {
		if got := status(request); got != "200" {
			t.Errorf("%s: got %s", request, got)
		}
	}
	record := f.AwaitConnection(func(n audit.Network) bool { return n.Method == "PUT" })
	if n := record.Network; record.Status != "denied" || n.Path != "/open/a" || n.Status != 403 {
		t.Errorf("the refusal was recorded as %s, %+v", record.Status, *n)
	}
}

func TestSecretSources(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		a := newAPI(t, harness.HTTPSOrigin)
		from := func(source string) {
			holdSecret(f, a.Origin, "secrets: [{name: TOKEN, hosts: ['"+a.Host+"'], from: "+source+"}]")
			f.Env = append(f.Env, "TOKEN=not-this-value", "ELSEWHERE="+realValue)
		}
		request := withToken + "https://" + a.Host

		from("{env: ELSEWHERE}")
		got := f.Cordon("run", "--env", "ELSEWHERE", "-c", request+"; env").Want(t, 0, harness.Greeting)
		wantNoRealValue(t, "the environment", got.Stdout)

		file := f.Write("ws/saved", "\ufeff"+realValue+"\r\n")
		from("{file: " + file + "}")
		got = f.Cordon("run", "-c", request+"; cat saved; true").Want(t, 0, harness.Greeting)
		wantNoRealValue(t, "the workspace", got.Stdout)
		got = f.Cordon("run", "--json", "--", "true", realValue).Want(t, 0, "single quotes")
		wantNoRealValue(t, "the result and the log", got.Stdout+stateOf(f))

		// The workspace's program of the same name comes first in PATH, and must not run.
		f.WriteProgram("ws/bin/print-token", "#!/bin/sh\ntouch "+f.Path("ws/ran")+"\n")
		f.WriteProgram("bin/print-token", "#!/bin/sh\npwd >>"+f.Path("runs")+"\necho "+realValue+"\n")
		f.Write("runs", "")
		f.PrependPath(f.Path("ws/bin"), f.Path("bin"))
		from("{command: [print-token]}")
		f.Cordon("run", "-c", request+"; "+request).Want(t, 0, harness.Greeting+harness.Greeting)
		if runs := f.Read("runs"); runs != "/\n" || f.Exists("ws/ran") {
			t.Errorf("the command ran in %q, and the workspace's: %v", runs, f.Exists("ws/ran"))
		}

		for source, cause := range map[string]string{
			"{env: UNSET}":                                          "UNSET is empty or not exported",
			"{file: /nonexistent/token}":                            "does not exist",
			"{command: [sh, -c, 'echo locked >&2; exit 3']}":        "exit status 3",
			"{command: [sleep, '60'], timeout: 0.1s}":               "did not finish within",
			"{command: [printf, 'two lines\\nof text']}":            "several lines",
			"{command: [gh auth token]}":                            "the command is a list",
			"{command: [sh, " + f.Path("ws/bin/print-token") + "]}": "where commands can write",
		} {
			from(source)
			f.Cordon("run", "--", "touch", "ran").Want(t, 104, "the secret TOKEN is not available", cause)
		}
		f.Cordon("serve").Want(t, 104, "the secret TOKEN is not available")
		if f.Exists("ws/ran") {
			t.Error("something ran without its secret")
		}
	})
}

func TestSecretThatChangesIsReadAgain(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	file := f.Write("token", "the-value-before")
	holdSecret(f, a.Origin, "secrets: [{name: TOKEN, hosts: ['"+a.Host+"'], from: {file: "+file+"}}]")
	c, request := f.Serve(), withToken+"https://"+a.Host
	if result := c.Bash(request); !strings.Contains(result.Stdout, "401") || len(result.Hints) > 0 {
		t.Errorf("a wrong value is not the sandbox's doing: %+v", result)
	}
	f.Write("token", realValue)
	c.WantOutput(request, harness.Greeting)
	wantNoRealValue(t, "the echo", c.Bash(request+"/echo").Stdout)
	harness.Check(t, os.Remove(file))
	harness.WantHint(t, c.Bash(request), "with 502", "does not exist")
}

func TestSecretThroughAnUpstreamProxy(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	proxy := harness.HTTPOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != a.Host {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		tunnelTo(w, "127.0.0.1:"+a.Port)
	})
	// The name has no address, so only the proxy can reach it.
	f.Trust(a.Origin)
	f.Env = slices.Concat(f.Env, []string{"TOKEN=" + realValue, "ALL_PROXY=http://127.0.0.1:" + proxy.Port})
	f.Cordon("run", "--secret", "TOKEN@"+a.Host, "-c", withToken+"https://"+a.Host).Want(t, 0, harness.Greeting)
	proxy.WantHits(t, 1)
}

func tunnelTo(w http.ResponseWriter, address string) {
	far, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(near, far) }()
	_, _ = io.Copy(far, near)
}
