package e2e

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// A mirror is a registry that has nothing, and notes what it is asked.
type mirror struct {
	*harness.Origin
	URL      string
	mu       sync.Mutex
	requests []string
}

func newMirror(t *testing.T, f *harness.Fixture, scheme string) *mirror {
	m := &mirror{}
	start := harness.HTTPOrigin
	if scheme == "https" {
		start = harness.HTTPSOrigin
	}
	m.Origin = start(t, func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.requests = append(m.requests, r.RequestURI+" "+r.Header.Get("Authorization"))
		http.NotFound(w, r)
	})
	m.URL = scheme + "://" + m.Host
	f.PinNames()
	return m
}

// withLogin returns the mirror's URL with a password that must not get into a sandbox.
func (m *mirror) withLogin(path string) string {
	return strings.Replace(m.URL, "://", "://ann:canary@", 1) + path
}

// run runs a script that may reach the mirror. It checks that the mirror was asked for a path, with no login, and that
// no canary is in the output, the environment or the sandbox's own files.
func (m *mirror) run(t *testing.T, f *harness.Fixture, path, script string) harness.Outcome {
	t.Helper()
	o := f.Cordon("run", "--allow-host", m.Host, "-c",
		script+"\nenv; grep -hs 'can[a]ry' /etc/* ~/.npmrc ~/.config/*/* ~/.cargo/* ~/.m2/*; true")
	if strings.Contains(o.Stdout+o.Stderr, "canary") {
		t.Errorf("a credential got in:\n%s%s", o.Stdout, o.Stderr)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.requests) == 0 {
		t.Errorf("the mirror was not asked:\n%s%s", o.Stdout, o.Stderr)
	}
	for _, request := range m.requests {
		if !strings.HasPrefix(request, path) || !strings.HasSuffix(request, " ") {
			t.Errorf("the mirror got %q, want %s with no login", request, path)
		}
	}
	m.requests = nil
	return o
}

func TestNpmHasTheUsersSettings(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		m := newMirror(t, f, "https")
		// Npm is to learn of the authority only from its settings, and not from the variables that Trust sets.
		other := harness.NewFixture(t, f.Caller)
		other.Trust(m.Origin)
		authority := f.Write("company/ca.pem", other.Read("ws/ca.pem")+
			"canary\n-----BEGIN PRIVATE KEY-----\ncanary00\n-----END PRIVATE KEY-----\n")
		f.Write("home/.npmrc", "\ufeff@corp:registry="+m.withLogin("/npm/")+" ; canary\r\nignore-scripts=true\r\n"+
			"//"+m.Host+"/:_authToken=canary\r\n_auth=canary\r\naudit=false\r\nupdate-notifier=false\r\ncafile="+authority)
		f.Env = append(f.Env, "NPM_CONFIG_SAVE_EXACT=true", "NPM_CONFIG__AUTH=canary", "NPM_TOKEN=canary")
		f.Write("ws/package.json", `{"name": "app", "scripts": {"postinstall": "touch ran"}}`)
		const install = "npm install --offline --no-audit --no-update-notifier --silent"
		m.run(t, f, "/npm/@corp", install+"; npm view @corp/lib").Want(t, 0, "404", "NPM_CONFIG_SAVE_EXACT=true")
		if f.Exists("ws/ran") {
			t.Fatal("ignore-scripts did not hold")
		}
		f.Cordon("run", "-c", "npm config set ignore-scripts=false; "+install+"; rm ran && mv ~/.npmrc ~/aside").Want(t, 0)

		f.Configure("environment: {ignore_settings: [npm]}")
		f.Cordon("run", "-c", install+`; rm ran && test -z "$NPM_CONFIG_SAVE_EXACT"`).Want(t, 0)
	})
}

// Pip is slow to start, and gets its files as npm does, so one caller is enough.
func TestPipHasTheUsersSettings(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	m := newMirror(t, f, "http")
	f.Write("home/.config/pip/pip.conf", "# canary\n[global]\nindex_url: "+m.withLogin("/host/simple")+"\n"+
		"proxy = http://ann:canary@127.0.0.1:9\nextra-index-url =\n  "+m.withLogin("/host/extra?key=canary")+"\n"+
		"[download]\ntrusted-host = allowed.test\n")
	f.Env = append(f.Env, "PIP_FIND_LINKS="+m.withLogin("/host/links"), "PIP_DISABLE_PIP_VERSION_CHECK=1")
	const download = "PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip download lib"
	m.run(t, f, "/host/", download).Want(t, 0, "/host/simple, "+m.URL+"/host/extra", "/host/links")
	m.run(t, f, "/own/", `unset PIP_FIND_LINKS; mkdir -p ~/.config/pip
		printf '[global]\nindex-url=`+m.URL+`/own\nextra-index-url=\n' > ~/.config/pip/pip.conf; `+download)
}

func TestCargoHasTheUsersSettings(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		m := newMirror(t, f, "http")
		f.PrependPath(bringRust(f, t))
		f.Write("home/.cargo/config.toml", `source.crates-io.replace-with = "company" # canary
			[registries.company]
			index = "sparse+`+m.withLogin("/host/")+`"
			token = "canary"
			[env]
			KEY = "canary"`)
		f.Env = append(f.Env, "CARGO_REGISTRIES_COMPANY_TOKEN=canary", "CARGO_NET_RETRY=0")
		f.Write("ws/src/lib.rs", "")
		f.Write("ws/Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\n[dependencies]\nlib = '1'\n")
		m.run(t, f, "/host/", "cargo fetch").Want(t, 0, "CARGO_NET_RETRY=0")
		m.run(t, f, "/own/", `echo 'registries.own.index = "sparse+`+m.URL+`/own/"' > ~/.cargo/config.toml
			sed -i "s/^lib.*/lib = { version = '1', registry = 'own' }/" Cargo.toml; cargo fetch`)
	})
}

func TestGoHasTheUsersSettings(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		m := newMirror(t, f, "http")
		f.PrependPath(bringGo(f))
		f.Env = append(f.Env, "GONOSUMDB=example.test")
		settings := "GOPROXY=" + m.withLogin("/host") + "\nGOAUTH=echo canary\n"
		f.Write("home/.config/go/env", settings+"GOPRIVATE=old.test\nGOINSECURE=old.test\n")
		const download = "go mod download example.test/lib@v1.0.0"
		m.run(t, f, "/host/example.test/lib", download+"; go env GOPRIVATE").Want(t, 0, "old.test")
		m.run(t, f, "/own/example.test/lib", "go env -w GOPROXY="+m.URL+"/own; "+download)

		// The host's changes arrive, and a command's own setting stays.
		f.Write("home/.config/go/env", settings+"GOPRIVATE=new.test\n")
		f.Cordon("run", "-c", "go env GOPRIVATE GOINSECURE GOPROXY; go env -u GOPROXY").
			Want(t, 0, "new.test\n\n"+m.URL+"/own\n")

		// Go could not download into the host's module cache, which is read-only.
		f.Mkdir("home/go/pkg/mod")
		m.run(t, f, "/host/example.test/lib", download).Want(t, 0, "GOMODCACHE="+f.Home+"/.local/state/sandbox")
	})
}

func TestGoSettingsAreNotWrittenThroughASymlink(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("canary", "GOPRIVATE=canary\n")
		f.Cordon("run", "-c", "mkdir -p ~/.config/go; ln -s "+canary+" ~/.config/go/env").Want(t, 0)
		f.Write("home/.config/go/env", "GOINSECURE=example.test\n")
		f.Cordon("run", "-c", "mv ~/.config/go/env ~/.config/go/aside").Want(t, 0)
		f.Cordon("run", "-c", "cat ~/.config/go/env").Want(t, 0, "GOINSECURE=example.test")
		if f.Read("canary") != "GOPRIVATE=canary\n" {
			t.Error("the host's file was changed")
		}
	})
}

// Maven is slow to start, and gets its files as npm does, so one caller is enough.
func TestMavenHasTheUsersSettings(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	m := newMirror(t, f, "http")
	mirrors := func(url string) string {
		return "<mirrors><mirror><id>company</id><mirrorOf>*</mirrorOf><url>" + url + "</url></mirror></mirrors>"
	}
	f.Write("home/.m2/settings.xml", `<?xml version="1.0" encoding="ISO-8859-1"?><!-- canary `+"\xe9"+` -->
		<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">`+mirrors(m.withLogin("/host"))+`
		<servers><server><id>company</id><username>ann</username><password>canary</password></server></servers>
		<profiles><profile><id>sign</id><properties><gpg.passphrase>canary</gpg.passphrase></properties></profile></profiles>
		</settings>`)
	// Maven could not download into the host's repository, which would be read-only.
	f.Mkdir("home/.m2/repository")
	const run = "MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -B -U test.example:tool:1:run"
	m.run(t, f, "/host/test/example/tool", run)
	m.run(t, f, "/own/test/example/tool", "echo '<settings>"+mirrors(m.URL+"/own")+"</settings>' > ~/.m2/settings.xml; "+run)
}

func TestPackageSettingsComeFromNoFileThatACommandCanWrite(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Env = append(f.Env, "PRIVATE=canary")
		// The control has the same file where no command can write to it.
		for dir, isTrusted := range map[string]bool{"ws": false, "dotfiles": true} {
			file := f.Write(dir+"/npmrc", "save-prefix=${PRIVATE}\n")
			harness.Check(t, os.Symlink(file, f.Path("home/.npmrc")))
			o := f.Cordon("run", "-c", "cat /etc/npmrc")
			if strings.Contains(o.Stdout, "canary") != isTrusted || strings.Contains(o.Stderr, "do not hold") == isTrusted {
				t.Errorf("from %s: %+v", dir, o)
			}
			harness.Check(t, os.Remove(f.Path("home/.npmrc")))
		}
	})
}

func TestAMountThatCoversThePackageSettingsIsReported(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	f.Write("home/.npmrc", "ignore-scripts=true\n")
	f.Cordon("run", "--ro", "/etc", "--", "true").Want(t, 0, "/etc/npmrc is mounted")
	if o := f.Cordon("run", "--", "true").Want(t, 0); strings.Contains(o.Stderr, "npmrc") {
		t.Error(o.Stderr)
	}
}
