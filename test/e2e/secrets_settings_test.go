package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestSecretOnTheWebPorts(t *testing.T) {
	harness.InNetworkNamespace(t, func(t *testing.T) {
		harness.ReplaceFile(t, "/etc/hosts", harness.PublicAddress+" allowed.test\n")
		// One answer serves curl, git's first request and "npm whoami".
		handle := needingLogin(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Proxy-Authorization") != "" {
				t.Error("the proxy's password has reached the server")
			}
			switch r.URL.Path {
			case "/-/whoami":
				_, _ = w.Write([]byte(`{"username": "ann"}`))
			case "/":
				harness.Greet(w, r)
			}
		})
		plain := harness.HTTPOriginOn(t, harness.PublicAddress+":80", handle)
		secure := harness.HTTPSOriginOn(t, harness.PublicAddress+":443", handle)
		p, f := startProxies(t), harness.NewFixture(t, harness.Self())
		f.Trust(secure)
		run := func(settings, script, asked string, variables ...string) harness.Outcome {
			t.Helper()
			f.Configure("secrets: [{name: TOKEN, " + settings + "}]")
			cmd := f.Command("run", "-c", script)
			cmd.Env = slices.Concat(cmd.Env, variables, []string{"TOKEN=" + realValue})
			got := f.Finish(cmd)
			if took := p.take(); took != asked {
				t.Errorf("%s with %q: the proxies were asked for %q, want %q", script, variables, took, asked)
			}
			return got
		}
		const exact, inClear = "hosts: [allowed.test]", "hosts: [allowed.test], plain_http: true"
		const both, git = withToken + "http://allowed.test https://allowed.test", "git ls-remote https://allowed.test/app"
		login := "://me:" + proxyPassword + "@"
		web := []string{"HTTP_PROXY=http" + login + p.http, "HTTPS_PROXY=http" + login + p.http}
		socks := "ALL_PROXY=socks5" + login + p.socks

		needProgram(t, "npm")
		run(exact, git+" && npm whoami --no-update-notifier --registry https://allowed.test", "").Want(t, 0, "ann")
		run("hosts: ['*.test']", git+" && "+withToken+"https://allowed.test", "").Want(t, 0, harness.Greeting)

		// Without plain_http the secret goes neither to the server nor to a proxy, though that is on loopback.
		run(exact, both, "").Want(t, 0, "secret_without_tls", harness.Greeting)
		run(exact, both, "CONNECT allowed.test:443", web...).Want(t, 0, "secret_without_tls", harness.Greeting)
		run(exact, both, "SOCKS allowed.test:80, SOCKS allowed.test:443", socks).
			Want(t, 0, "secret_without_tls", harness.Greeting)
		plain.WantHits(t, 0)

		twice := harness.Greeting + harness.Greeting
		run(inClear, both, "").Want(t, 0, twice)
		run(inClear, both, "GET http://allowed.test/, CONNECT allowed.test:443", web...).Want(t, 0, twice)
		run(inClear, both, "SOCKS allowed.test:80, SOCKS allowed.test:443", socks).Want(t, 0, twice)
	})
}

func TestSecretHostsKeepToTheIdleTimeoutAndTheCap(t *testing.T) {
	t.Parallel()
	o := harness.HTTPSOrigin(t, needingLogin(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/silent" {
			<-r.Context().Done()
		}
		harness.Greet(w, r)
	}))
	// This server ends each connection after one answer, while the client keeps its own.
	closing := harness.HTTPOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		needingLogin(harness.Greet)(w, r)
	})
	f := harness.NewFixture(t, harness.Self())
	holdSecret(f, o)
	run := func(script string) harness.Outcome {
		return f.Cordon("run", "--secret", "TOKEN@"+o.Host+","+closing.Host, "-c", script)
	}

	f.PinNames("max_connections: 1")
	run(withToken+"--rate 5/s 'http://"+closing.Host+"/[1-2]'").Want(t, 0, harness.Greeting+harness.Greeting)
	run(harness.DialOn("3", o.Host)+"; "+withToken+"https://"+o.Host).Want(t, 7, "network.max_connections")

	f.PinNames("idle_timeout: 1s")
	run("! "+withToken+"https://"+o.Host+"/silent").Want(t, 0, "network.idle_timeout")
}

func TestSecretInEachWayToRun(t *testing.T) {
	t.Parallel()
	f, a := harness.NewFixture(t, harness.Self()), newAPI(t, harness.HTTPSOrigin)
	holdSecret(f, a.Origin, "secrets: [{name: TOKEN, hosts: ['"+a.Host+"']}]", "environment: {allow: ['TOKEN*']}")
	f.Env = append(f.Env, "TOKEN_AGAIN=is-"+realValue)
	script := withToken + "-f https://" + a.Host + " && env"
	for way, got := range map[string]harness.Outcome{
		"--user":   f.Cordon("run", "--user", "nobody", "-c", script),
		"--stage":  f.Cordon("run", "--stage", "-c", script),
		"readonly": f.Cordon("run", "--profile", "readonly", "-c", script),
		"exec":     startSession(f).exec("-c", script),
	} {
		wantNoRealValue(t, way, got.Want(t, 0, harness.Greeting, "TOKEN_AGAIN=is-cordon_").Stdout)
	}
	for _, command := range []string{"check -- true", "check --json -- true", "config show", "doctor"} {
		got := f.Cordon(strings.Fields(command)...).Want(t, 0)
		wantNoRealValue(t, command, got.Stdout+got.Stderr)
	}

	// A preview has no placeholders. The name of the file says whether it has the value.
	asking := f.Result("-c", `touch "length-${#TOKEN_AGAIN}"; `+needsApproval)
	if got := f.Cordon("approvals", "preview", asking.ApprovalID).Want(t, 0); !strings.Contains(got.Stdout, "length-0") {
		t.Errorf("the preview had the value: %+v", got)
	}
	wantNoRealValue(t, "the state", stateOf(f))
}
