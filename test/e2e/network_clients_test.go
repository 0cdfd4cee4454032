package e2e

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/cordon/cordon/test/internal/harness"
)

func needProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath("/usr/bin/" + name)
	harness.Need(t, err == nil, name)
	return path
}

// wantClient runs a script twice: with no host allowed, and then with the flag that the first run's hint names.
func wantClient(f *harness.Fixture, o *harness.Origin, script, output string, flags ...string) {
	f.T.Helper()
	f.PinNames()
	f.Trust(o)
	refused := f.Result(append(flags, "-c", script)...)
	harness.WantHint(f.T, refused, "--allow-host "+o.Host+" (network.allow).")
	if refused.ExitCode <= 0 || strings.Contains(refused.Stdout, output) {
		f.T.Errorf("with nothing allowed: %+v", refused)
	}
	harness.OutcomeOf(f.T, f.Result(append(flags, "--allow-host", o.Host, "-c", script)...)).Want(f.T, 0, output)
}

func TestNetworkWebClients(t *testing.T) {
	t.Parallel()
	secure, plain := harness.HTTPSOrigin(t, harness.Greet), harness.HTTPOrigin(t, harness.Greet)
	for _, test := range []struct {
		program, script string
		origin          *harness.Origin
	}{
		{"curl", "curl -fsS https://%s/", secure},
		{"wget", "wget -O - --ca-certificate ca.pem https://%s/", secure},
		{"python3", `python3 -c 'import urllib.request as r; print(r.urlopen("https://%s/").read())'`, secure},
		{"node", `node -e 'fetch("https://%s/").then(r => r.text()).then(console.log)'`, secure},
		// install-deps installs the static build of busybox.
		{"busybox", "busybox wget -qO - http://%s/", plain},
	} {
		t.Run(test.program, func(t *testing.T) {
			needProgram(t, test.program)
			harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
				wantClient(f, test.origin, fmt.Sprintf(test.script, test.origin.Host), harness.Greeting)
			})
		})
	}
}

// servedRepository returns a fixture whose workspace is a git repository for a test to serve.
func servedRepository(t *testing.T) *harness.Fixture {
	f := harness.NewFixture(t, harness.Self())
	f.Write("ws/file", harness.Greeting)
	f.OnHost("git init -q && git add file && git -c user.name=A -c user.email=a@example.test commit -qm first")
	return f
}

func TestNetworkGitOverHTTPS(t *testing.T) {
	server := servedRepository(t)
	backend := &cgi.Handler{
		Path: needProgram(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + server.Dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	o := harness.HTTPSOrigin(t, backend.ServeHTTP)
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		wantClient(f, o, "git -c http.sslCAInfo=ca.pem clone -q https://"+o.Host+"/ws copy && cat copy/file",
			harness.Greeting)
	})
}

// serveUploadPack is an SSH server that answers any command with one repository. The client reports its failures.
func serveUploadPack(conn net.Conn, config *ssh.ServerConfig, repository string) {
	_, offers, global, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(global)
	for offer := range offers {
		channel, requests, err := offer.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			_ = request.Reply(request.Type == "exec", nil)
			if request.Type == "exec" {
				cmd := exec.Command("git", "upload-pack", repository)
				cmd.Stdin, cmd.Stdout = channel, channel
				_ = cmd.Run()
				_, _ = channel.SendRequest("exit-status", false,
					ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
				channel.Close()
			}
		}
	}
}

func TestNetworkGitOverSSH(t *testing.T) {
	needProgram(t, "ssh")
	_, private, err := ed25519.GenerateKey(nil)
	harness.Check(t, err)
	key, err := ssh.NewSignerFromKey(private)
	harness.Check(t, err)
	config, server := &ssh.ServerConfig{NoClientAuth: true}, servedRepository(t)
	config.AddHostKey(key)
	o := harness.TCPOrigin(t, func(conn *net.TCPConn) { serveUploadPack(conn, config, server.Workspace) })
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.Write("ws/known", "[allowed.test]:"+o.Port+" "+string(ssh.MarshalAuthorizedKey(key.PublicKey())))
		wantClient(f, o, "git clone -q ssh://git@"+o.Host+"/ws copy && cat copy/file", harness.Greeting,
			"--env", "GIT_SSH_COMMAND=ssh -o UserKnownHostsFile=known")
		harness.WantHint(f.T, f.Result("-c", "git clone git@allowed.test:team/repository"),
			"--allow-host allowed.test:22 ")
	})
}

func TestNetworkNpmInstall(t *testing.T) {
	o := npmRegistry(t)
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.Write("ws/package.json", "{}")
		// npm would try a refused name again for over a minute.
		wantClient(f,
			o, "npm install --cafile ca.pem --fetch-retries 0 --no-audit --no-update-notifier --registry https://"+
				o.Host+" tiny && cat node_modules/tiny/index.js", harness.Greeting)
	})
}

func TestNetworkGoClient(t *testing.T) {
	t.Parallel()
	build := harness.NewFixture(t, harness.Self())
	source := build.Write("fetch.go", `package main
		import ("log"; "net/http"; "os")
		func main() {
			r, err := http.Get(os.Args[1])
			if err != nil { log.Fatal(err) }
			r.Write(os.Stdout)
		}`)
	hostSays(t, "go", "build", "-ldflags=-s", "-o", build.Path("fetch"), source)
	o := harness.HTTPSOrigin(t, harness.Greet)
	for _, c := range harness.Callers() {
		f := harness.NewFixture(t, c)
		f.WriteProgram("ws/fetch", build.Read("fetch"))
		wantClient(f, o, "./fetch https://"+o.Host, harness.Greeting)
	}
}

func TestNetworkGoGet(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		bin := bringGo(f)
		f.PrependPath(bin)
		f.Write("home/.config/go/telemetry/mode", "off")
		publishModule(f, "former", "example.test/old", "v1.0.0")
		publishModule(f, "proxy", "example.test/new", "v1.2.0")
		f.Env = append(f.Env, "GOSUMDB=off", "GOPROXY=file://"+f.Path("former"))
		f.Finish(f.Unconfined(bin+"/go", "mod", "download", "example.test/old@v1.0.0")).Want(t, 0)
		before := f.HomeListing()

		o := harness.HTTPSOrigin(t, http.FileServer(http.Dir(f.Path("proxy"))).ServeHTTP)
		f.Env = append(f.Env, "GOPROXY=https://"+o.Host)
		f.Write("ws/go.mod", "module example.test/mine\n")
		// Only the host's module cache has the second module.
		wantClient(f, o, "go get example.test/new@latest && go get example.test/old@v1.0.0 && "+
			"grep -c 'new v1.2.0\\|old v1.0.0' go.mod", "2\n")
		cache := func(listing string) string { return listing[strings.Index(listing, f.Home+"/go "):] }
		if cache(f.HomeListing()) != cache(before) {
			t.Error("the host's module cache has changed")
		}
	})
}

func TestNetworkJava(t *testing.T) {
	t.Parallel()
	build := harness.NewFixture(t, harness.Self())
	hostSays(t, needProgram(t, "javac"), "-J-XX:TieredStopAtLevel=1", build.Write("Fetch.java", `
		import java.security.*;
		import javax.net.ssl.*;
		class Fetch {
			public static void main(String[] args) throws Exception {
				var store = KeyStore.getInstance("JKS");
				store.load(null);
				store.setCertificateEntry("ca", java.security.cert.CertificateFactory.getInstance("X.509")
					.generateCertificate(new java.io.FileInputStream("ca.pem")));
				var trust = TrustManagerFactory.getInstance("PKIX");
				trust.init(store);
				var context = SSLContext.getInstance("TLS");
				context.init(null, trust.getTrustManagers(), null);
				SSLContext.setDefault(context);
				java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
			}
		}`))
	o := harness.HTTPSOrigin(t, harness.Greet)
	for _, c := range harness.Callers() {
		f := harness.NewFixture(t, c)
		f.Write("ws/Fetch.class", build.Read("Fetch.class"))
		wantClient(f, o, "java -XX:TieredStopAtLevel=1 Fetch https://"+o.Host, harness.Greeting)
	}
}

func TestNetworkPsql(t *testing.T) {
	t.Parallel()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	bin := filepath.Dir(append(found, "/usr/bin/initdb")[0])
	needProgram(t, "psql")
	// The server refuses to run as root, or as a user without an account.
	owner := harness.Self()
	if owner.UID == 0 {
		const nobody = 65534
		owner = harness.Caller{Name: "nobody", UID: nobody, GID: nobody}
	}
	server, o := harness.NewFixture(t, owner), harness.OriginAt(":"+harness.FreePort(t))
	server.Finish(server.Unconfined(bin+"/initdb", "-N", "-A", "trust", "-U", "tester", "db")).Want(t, 0)
	server.Finish(server.Unconfined(bin+"/pg_ctl", "-D", "db", "-l", "log", "-o", "-F -h 127.0.0.1 -k '' -p "+o.Port,
		"start")).Want(t, 0)
	defer func() {
		server.Finish(server.Unconfined(bin+"/pg_ctl", "-D", "db", "-m", "immediate", "stop")).Want(t, 0)
	}()
	for _, c := range harness.Callers() {
		f := harness.NewFixture(t, c)
		wantClient(f, o, "psql -h allowed.test -p "+o.Port+" -U tester postgres -c 'select 6 * 707'", "4242")
		harness.WantHint(t, f.Result("-c", "psql -h allowed.test"), "--allow-host allowed.test:5432 ")
	}
}
