package pkgsettings

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func collect(files, env map[string]string) Settings {
	return Collect(Host{
		Home: "/home/ann", Workspace: "/home/ann/work/app", Env: env,
		Read:      func(path string) string { return files[path] },
		Prefix:    func(program string) string { return "/opt/" + program },
		IsMounted: func(path string) bool { return strings.HasPrefix(path, "/mounted/") },
	}, func(string) bool { return true })
}

func wantText(t *testing.T, got string, present []string, absent ...string) {
	t.Helper()
	for _, text := range present {
		if !strings.Contains(got, text) {
			t.Errorf("%q is not in:\n%s", text, got)
		}
	}
	for _, text := range absent {
		if strings.Contains(got, text) {
			t.Errorf("%q is in:\n%s", text, got)
		}
	}
}

func TestWithoutLogin(t *testing.T) {
	for url, want := range map[string]string{
		"https://ann:secret@r.test:8443/a/?key=secret#secret": "https://r.test:8443/a/",
		"sparse+https://secret@r.test/index/":                 "sparse+https://r.test/index/",
		"https://ann@home.test:se@cret@r.test":                "https://r.test",
		"https://ann:se/cr?et@r.test/a":                       "https://r.test/a",
		"https://ann:123/secret@r.test/a":                     "https://r.test/a",
		"https://ann:secret":                                  "https://hidden.invalid",
		"ann:secret@r.test/a":                                 "r.test/a",
		"https://r.test/a;session=secret":                     "https://r.test/a",
		"https://r.test/q7Zt0LmB42xKw9Ra/simple":              "https://r.test/hidden/simple",
		"https://r.test/priv/" + strings.Repeat("0f", 24):     "https://r.test/priv/hidden",
		"ssh://git:secret@r.test/index":                       "ssh://r.test/index",

		"ssh://git@r.test/index": "", "http://[::1]:8080/a": "", "http://nexus:8081/maven-public": "", "direct": "",
		"https://r.test/_packaging/feed@Local/npm/": "", "file:///srv/a@b": "", "/srv/wheels": "",
		"https://r.test/0b5e3c1a-77aa-4c1d-9f00-5d2e8a6b4c3f/npm": "",
	} {
		if want == "" {
			want = url
		}
		if got := withoutLogin(url); got != want {
			t.Errorf("%s became %s, want %s", url, got, want)
		}
	}
}

func TestAHostWithNoSettingsAddsNothing(t *testing.T) {
	s := collect(map[string]string{
		"/home/ann/.npmrc": "_auth=secret", "/home/ann/.cargo/config.toml": "[registries.a]\ntoken = 'secret'",
		"/opt/mvn/conf/settings.xml": "<settings><mirrors><mirror><blocked>true</blocked></mirror></mirrors></settings>",
	}, nil)
	if len(s.Etc)+len(s.Env)+len(s.Links)+len(s.Inherited)+len(s.GoEnv)+len(s.Warnings) != 0 {
		t.Errorf("%+v", s)
	}
}

func TestNpm(t *testing.T) {
	s := collect(map[string]string{
		"/opt/node/etc/npmrc": "fund=false\nsave-exact=false\n", "/home/ann/.npmrc": "audit=false",
		"/named": "save-exact\n'@a:registry' = \"${BASE}/${NPM_TOKEN}/\"\n;offline\n[section]\nignore-scripts=false\n",
	}, map[string]string{"npm_config_userconfig": "/named", "BASE": "https://ann:secret@r.test", "NPM_TOKEN": "secret"})
	if want := "@a:registry=\"https://r.test/hidden/\"\nfund=\"false\"\nsave-exact=\"true\"\n"; s.Etc["npmrc"] != want {
		t.Errorf("got %q", s.Etc["npmrc"])
	}
}

func TestPipFilesRankAsInPip(t *testing.T) {
	files := map[string]string{
		"/etc/pip.conf": "[global]\nretries=1\ntimeout=1", "/home/ann/.pip/pip.conf": "[global]\ntimeout=2\npre=2",
		"/xdg/pip/pip.conf": "[global]\npre=3", "/named": "[install]\n--Pre=4",
	}
	for named, want := range map[string]string{
		"": "[global]\npre = 3\nretries = 1\ntimeout = 2\n", "/dev/null": "",
		"/named": "[global]\nretries = 1\ntimeout = 1\n[install]\npre = 4\n",
	} {
		s := collect(files, map[string]string{"XDG_CONFIG_HOME": "/xdg", "PIP_CONFIG_FILE": named})
		if s.Etc["pip.conf"] != want {
			t.Errorf("with %q: got %q", named, s.Etc["pip.conf"])
		}
	}
}

func TestCargoFilesRankAsInCargo(t *testing.T) {
	files := map[string]string{
		"/cargo/config.toml":                "[net]\nretry = 1\noffline = true\n[registries.a]\nindex = 'https://a.test'",
		"/home/ann/work/.cargo/config":      "net.retry = 2\nsource.v.directory = 'vendor'\nregistries.a.protocol = 'git'",
		"/home/ann/work/.cargo/config.toml": "net.retry = 3",
		"/mounted/.cargo/config.toml":       "net.offline = true",
	}
	wantText(t, collect(files, map[string]string{"CARGO_HOME": "/cargo"}).Etc["cargo.toml"],
		[]string{"retry = 2", "offline = true", "'/home/ann/work/vendor'", "https://a.test", "protocol"})
	wantText(t, collect(files, map[string]string{"CARGO_HOME": "/mounted/.cargo"}).Etc["cargo.toml"], nil, "offline")
}

func TestGoProxyKeepsItsSeparators(t *testing.T) {
	s := collect(nil, map[string]string{"GOPROXY": "https://ann:secret@a.test|b.test,direct", "GOAUTH": "secret"})
	if !maps.Equal(s.Inherited, map[string]string{"GOPROXY": "https://a.test|b.test,direct"}) {
		t.Error(s.Inherited)
	}
}

func TestMavenKeepsTheGlobalMirrorsBelowTheUsers(t *testing.T) {
	mirror := func(id, url string) string { return "<mirror><id>" + id + "</id><url>" + url + "</url></mirror>" }
	files := map[string]string{"/home/ann/.m2/settings.xml": "<settings><mirrors>" + mirror("a", "https://${env.M}") +
		"</mirrors><profiles><profile><repositories><repository><url>https://ann:secret@repo.test</url>" +
		"</repository></repositories></profile></profiles></settings>"}
	env := map[string]string{"M": "user.test"}
	wantText(t, collect(files, env).Etc["maven-settings.xml"], []string{"external:http:*", "https://repo.test"}, "secret")

	files["/opt/mvn/conf/settings.xml"] = "<settings><mirrors>" + mirror("a", "https://lost.test") +
		mirror("b", "https://global.test") + "</mirrors></settings>"
	if hosts := collect(files, env).MavenHosts; !slices.Equal(hosts, []string{"user.test", "global.test", "repo.test"}) {
		t.Error(hosts)
	}
}

func TestAMalformedFileIsNamedAndNotQuoted(t *testing.T) {
	s := collect(map[string]string{"/home/ann/.m2/settings.xml": "<settings><secret>", "/home/ann/.cargo/config": "secret"}, nil)
	wantText(t, fmt.Sprint(s), []string{".m2/settings.xml cannot be parsed", ".cargo/config cannot be parsed"}, "secret")
}

// Whatever a password's characters, none of it may stay.
func FuzzWithoutLogin(f *testing.F) {
	f.Add("a/b", "?@#")
	f.Fuzz(func(t *testing.T, before, after string) {
		// With an "@" and then a delimiter in it, the password would itself be a whole URL's start.
		if got := withoutLogin("https://ann:" + before + "secret" + after + "@r.test/"); got != "https://r.test/" &&
			!strings.Contains(before+after, "@") {
			t.Errorf("got %s", got)
		}
	})
}

// Whatever precedes a credential in a file, it must not become part of a setting that is kept.
func FuzzFiles(f *testing.F) {
	for _, text := range []string{"registry=a\n", "[global]\nindex-url=a\n b", "[net]\nretry=1", "GOPROXY=a,b", "<settings/>"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		files := map[string]string{}
		for _, name := range []string{".npmrc", ".pip/pip.conf", ".cargo/config", ".config/go/env", ".m2/settings.xml"} {
			files["/home/ann/"+name] = text + "\ntoken = \"0secret0\"\n"
		}
		if s := collect(files, nil); strings.Contains(fmt.Sprint(s), "0secret0") && !strings.Contains(text, "secret") {
			t.Errorf("%+v", s)
		}
	})
}
