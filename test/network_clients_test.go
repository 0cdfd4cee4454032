package test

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
)

func needProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath("/usr/bin/" + name)
	need(t, err == nil, name)
	return path
}

// wantClient runs a script with nothing allowed, and then with the flag that its hint gave.
func (f *fixture) wantClient(o *origin, script, output string, flags ...string) {
	f.t.Helper()
	f.pinNames()
	f.trust(o)
	refused := f.result(append(flags, "-c", script)...)
	if hinted(f.t, refused, "--allow-host "+o.host+" (network.allow)."); refused.ExitCode <= 0 || strings.Contains(refused.Stdout, output) {
		f.t.Errorf("with nothing allowed: %+v", refused)
	}
	outcomeOf(f.t, f.result(append(flags, "--allow-host", o.host, "-c", script)...)).want(f.t, 0, output)
}

func TestNetworkWebClients(t *testing.T) {
	t.Parallel()
	secure, plain := httpsOrigin(t, greet), httpOrigin(t, greet)
	for _, test := range []struct {
		program, script string
		origin          *origin
	}{
		{"curl", "curl -fsS https://%s/", secure},
		{"wget", "wget -O - --ca-certificate ca.pem https://%s/", secure},
		{"python3", `python3 -c 'import urllib.request as r; print(r.urlopen("https://%s/").read())'`, secure},
		{"node", `node -e 'fetch("https://%s/").then(r => r.text()).then(console.log)'`, secure},
		// install-deps asks for the static build.
		{"busybox", "busybox wget -qO - http://%s/", plain},
	} {
		t.Run(test.program, func(t *testing.T) {
			needProgram(t, test.program)
			forEachCaller(t, func(_ *testing.T, f *fixture) {
				f.wantClient(test.origin, fmt.Sprintf(test.script, test.origin.host), greeting)
			})
		})
	}
}

// servedRepository returns the owner of a repository, which is its workspace.
func servedRepository(t *testing.T) *fixture {
	f := newFixture(t, self())
	f.write("ws/file", greeting)
	f.onHost("git init -q && git add file && git -c user.name=A -c user.email=a@example.test commit -qm first")
	return f
}

func TestNetworkGitOverHTTPS(t *testing.T) {
	server := servedRepository(t)
	backend := &cgi.Handler{Path: needProgram(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + server.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	o := httpsOrigin(t, backend.ServeHTTP)
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		f.wantClient(o, "git -c http.sslCAInfo=ca.pem clone -q https://"+o.host+"/ws copy && cat copy/file", greeting)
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
			if _ = request.Reply(request.Type == "exec", nil); request.Type == "exec" {
				cmd := exec.Command("git", "upload-pack", repository)
				cmd.Stdin, cmd.Stdout = channel, channel
				_ = cmd.Run()
				_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
				channel.Close()
			}
		}
	}
}

func TestNetworkGitOverSSH(t *testing.T) {
	needProgram(t, "ssh")
	_, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	key, err := ssh.NewSignerFromKey(private)
	check(t, err)
	config, server := &ssh.ServerConfig{NoClientAuth: true}, servedRepository(t)
	config.AddHostKey(key)
	o := tcpOrigin(t, func(conn *net.TCPConn) { serveUploadPack(conn, config, server.workspace) })
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		f.write("ws/known", "[allowed.test]:"+o.port+" "+string(ssh.MarshalAuthorizedKey(key.PublicKey())))
		f.wantClient(o, "git clone -q ssh://git@"+o.host+"/ws copy && cat copy/file", greeting, "--env", "GIT_SSH_COMMAND=ssh -o UserKnownHostsFile=known")
		hinted(f.t, f.result("-c", "git clone git@allowed.test:team/repository"), "--allow-host allowed.test:22 ")
	})
}

// npmRegistry serves one package, tiny, whose index.js is the greeting.
func npmRegistry(t *testing.T) *origin {
	t.Helper()
	needProgram(t, "npm")
	registry := newFixture(t, self())
	registry.write("ws/package/package.json", `{"name": "tiny", "version": "1.0.0"}`)
	registry.write("ws/package/index.js", greeting)
	registry.onHost("tar -czf tiny.tgz package")
	o := httpsOrigin(t, http.FileServer(http.Dir(registry.workspace)).ServeHTTP)
	registry.write("ws/tiny", `{"name": "tiny", "dist-tags": {"latest": "1.0.0"},
		"versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://`+o.host+`/tiny.tgz"}}}}`)
	return o
}

func TestNetworkNpmInstall(t *testing.T) {
	o := npmRegistry(t)
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		f.write("ws/package.json", "{}")
		// npm would try a refused name again for over a minute.
		f.wantClient(o, "npm install --cafile ca.pem --fetch-retries 0 --no-audit --no-update-notifier --registry https://"+o.host+" tiny && cat node_modules/tiny/index.js", greeting)
	})
}

func TestNetworkGoClient(t *testing.T) {
	t.Parallel()
	build := newFixture(t, self())
	source := build.write("fetch.go", `package main
		import ("log"; "net/http"; "os")
		func main() {
			r, err := http.Get(os.Args[1])
			if err != nil { log.Fatal(err) }
			r.Write(os.Stdout)
		}`)
	hostSays(t, "go", "build", "-ldflags=-s", "-o", build.path("fetch"), source)
	o := httpsOrigin(t, greet)
	for _, c := range callers() {
		f := newFixture(t, c)
		f.program("ws/fetch", build.read("fetch"))
		f.wantClient(o, "./fetch https://"+o.host, greeting)
	}
}

func TestNetworkGoGet(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		bin := f.bringGo()
		f.searchFirst(bin)
		f.write("home/.config/go/telemetry/mode", "off")
		f.publish("former", "example.test/old", "v1.0.0")
		f.publish("proxy", "example.test/new", "v1.2.0")
		f.env = append(f.env, "GOSUMDB=off", "GOPROXY=file://"+f.path("former"))
		f.finish(f.plain(bin+"/go", "mod", "download", "example.test/old@v1.0.0")).want(t, 0)
		before := f.homeListing()

		o := httpsOrigin(t, http.FileServer(http.Dir(f.path("proxy"))).ServeHTTP)
		f.env = append(f.env, "GOPROXY=https://"+o.host)
		f.write("ws/go.mod", "module example.test/mine\n")
		// Only the host's cache has the second.
		f.wantClient(o, "go get example.test/new@latest && go get example.test/old@v1.0.0 && grep -c 'new v1.2.0\\|old v1.0.0' go.mod", "2\n")
		cache := func(listing string) string { return listing[strings.Index(listing, f.home+"/go "):] }
		if cache(f.homeListing()) != cache(before) {
			t.Error("the host's module cache has changed")
		}
	})
}

func TestNetworkJava(t *testing.T) {
	t.Parallel()
	build := newFixture(t, self())
	hostSays(t, needProgram(t, "javac"), "-J-XX:TieredStopAtLevel=1", build.write("Fetch.java", `
		import java.security.*;
		import javax.net.ssl.*;
		class Fetch {
			public static void main(String[] args) throws Exception {
				var store = KeyStore.getInstance("JKS");
				store.load(null);
				store.setCertificateEntry("ca", java.security.cert.CertificateFactory.getInstance("X.509").generateCertificate(new java.io.FileInputStream("ca.pem")));
				var trust = TrustManagerFactory.getInstance("PKIX");
				trust.init(store);
				var context = SSLContext.getInstance("TLS");
				context.init(null, trust.getTrustManagers(), null);
				SSLContext.setDefault(context);
				java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out);
			}
		}`))
	o := httpsOrigin(t, greet)
	for _, c := range callers() {
		f := newFixture(t, c)
		f.write("ws/Fetch.class", build.read("Fetch.class"))
		f.wantClient(o, "java -XX:TieredStopAtLevel=1 Fetch https://"+o.host, greeting)
	}
}

func TestNetworkPsql(t *testing.T) {
	t.Parallel()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	bin := filepath.Dir(append(found, "/usr/bin/initdb")[0])
	needProgram(t, "psql")
	// The server refuses root, and a user with no account.
	owner := self()
	if owner.uid == 0 {
		const nobody = 65534
		owner = caller{name: "nobody", uid: nobody, gid: nobody}
	}
	server, o := newFixture(t, owner), originAt(":"+freePort(t))
	server.finish(server.plain(bin+"/initdb", "-N", "-A", "trust", "-U", "tester", "db")).want(t, 0)
	server.finish(server.plain(bin+"/pg_ctl", "-D", "db", "-l", "log", "-o", "-F -h 127.0.0.1 -k '' -p "+o.port, "start")).want(t, 0)
	defer func() {
		server.finish(server.plain(bin+"/pg_ctl", "-D", "db", "-m", "immediate", "stop")).want(t, 0)
	}()
	for _, c := range callers() {
		f := newFixture(t, c)
		f.wantClient(o, "psql -h allowed.test -p "+o.port+" -U tester postgres -c 'select 6 * 707'", "4242")
		hinted(t, f.result("-c", "psql -h allowed.test"), "--allow-host allowed.test:5432 ")
	}
}
