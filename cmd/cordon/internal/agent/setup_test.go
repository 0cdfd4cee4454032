package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
)

// A host is a directory with a home and a workspace. "@" stands for that directory in the texts of a test.
type host struct {
	t   *testing.T
	dir string
}

// newHost leaves the process with no variables but its own and env. A file's text "-> TARGET" makes it a symlink.
func newHost(t *testing.T, files map[string]string, env ...string) host {
	h := host{t, t.TempDir()}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		t.Setenv(name, "")
		h.check(os.Unsetenv(name))
	}
	for _, variable := range append([]string{"HOME=@/home", "CORDON_STATE_DIR=@/state", "PATH=@/bin"}, env...) {
		name, value, _ := strings.Cut(h.expand(variable), "=")
		t.Setenv(name, value)
	}
	h.check(os.Mkdir(h.dir+"/home", 0o700))
	h.check(os.Mkdir(h.dir+"/ws", 0o700))
	for rel, text := range files {
		path := filepath.Join(h.dir, rel)
		h.check(os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			h.check(os.Symlink(h.expand(target), path))
		} else {
			h.check(os.WriteFile(path, []byte(text), 0o700))
		}
	}
	return h
}

func (h host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h host) expand(text string) string {
	if rest, isPath := strings.CutPrefix(text, "@/"); isPath {
		return h.dir + "/" + rest
	}
	return strings.ReplaceAll(text, "=@/", "="+h.dir+"/")
}

func (h host) prepare(name string, opts Options) (*Setup, error) {
	h.t.Helper()
	p, err := policy.Load(policy.Options{Workspace: h.dir + "/ws"})
	h.check(err)
	return Prepare(mustLoad(h.t, name), p, opts)
}

// want compares a value as fmt prints it.
func (h host) want(what string, got any, want string) {
	h.t.Helper()
	if text := strings.ReplaceAll(fmt.Sprint(got), h.dir, "@"); text != want {
		h.t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

func TestInstallsAreMounted(t *testing.T) {
	const (
		native, script = "\x7fELF", "#!/usr/bin/env node\n"
		vendored       = "@openai/codex-linux-x64/vendor/x/bin/codex"
		nvm            = "home/.nvm/versions/node/v22"
	)
	for _, row := range []struct {
		name, path string
		files      map[string]string
		patch      string
	}{
		{"a lone binary", "@/bin", map[string]string{"bin/codex": native}, "@/bin/codex"},
		{"global npm", "@/p/bin", map[string]string{
			"p/bin/codex": "-> ../lib/node_modules/@openai/codex/bin/codex.js",
			"p/lib/node_modules/@openai/codex/bin/codex.js":             script,
			"p/lib/node_modules/@openai/codex/node_modules/" + vendored: native,
		}, "@/p/lib/node_modules/@openai/codex/node_modules/" + vendored},
		{"local npm", "@/p/node_modules/.bin", map[string]string{
			"p/node_modules/.bin/codex":                 "-> ../@openai/codex/bin/codex.js",
			"p/node_modules/@openai/codex/bin/codex.js": script, "p/node_modules/" + vendored: native,
		}, "@/p/node_modules/" + vendored},
		{"pnpm, with node in another prefix", "@/pnpm:@/node/bin", map[string]string{
			"pnpm/codex": "#!/bin/sh\nexec node  \"$basedir/global/5/node_modules/@openai/codex/bin/codex.js\" \"$@\"\n",
			"pnpm/global/5/node_modules/@openai/codex":                      "-> ../../.pnpm/c/node_modules/@openai/codex",
			"pnpm/global/5/.pnpm/c/node_modules/@openai/codex/bin/codex.js": script,
			"pnpm/global/5/.pnpm/c/node_modules/" + vendored:                native,
			"node/bin/node": native, "node/lib/libnode.so": native,
		}, "@/pnpm/global/5/.pnpm/c/node_modules/" + vendored},
		{"nvm", "@/" + nvm + "/bin", map[string]string{
			nvm + "/bin/node": native, nvm + "/bin/codex": "-> ../lib/node_modules/@openai/codex/bin/codex.js",
			nvm + "/lib/node_modules/@openai/codex/bin/codex.js": script,
		}, ""},
	} {
		t.Run(row.name, func(t *testing.T) {
			h := newHost(t, row.files)
			t.Setenv("PATH", strings.ReplaceAll(row.path, "@/", h.dir+"/"))
			s, err := h.prepare("codex", Options{})
			h.check(err)
			p, err := policy.Load(policy.Options{Workspace: h.dir + "/ws", ReadOnly: s.ReadOnly, Agent: s.Policy})
			h.check(err)
			for rel := range row.files {
				real, err := filepath.EvalSymlinks(filepath.Join(h.dir, rel))
				if err != nil || !p.IsMounted(real) {
					t.Errorf("%s is not among %q (%v)", rel, s.ReadOnly, err)
				}
			}
			if p.IsMounted(p.Home) || p.IsMounted(h.dir+"/other") {
				t.Errorf("%q is more than the install", s.ReadOnly)
			}
			if row.patch != "" {
				h.want("the programs", s.Policy.Programs, "[{/.cordon/bin/apply_patch "+row.patch+"}]")
			}
		})
	}
}

func TestUsersFilesAreFound(t *testing.T) {
	for _, row := range []struct {
		agent, variable      string
		files                map[string]string
		mounts, links, texts string
	}{
		{"claude", "A=1", map[string]string{
			"home/.claude": "-> @/dotfiles", "dotfiles/settings.json": "{}", "dotfiles/.credentials.json": "{}",
			"dotfiles/skills/one": "-> @/skill", "skill/SKILL.md": "",
			"home/.claude.json": `{"primaryApiKey": "k", "oauthAccount": {}, "theme": "dark"}`,
		}, "[@/home/.claude/skills @/home/.claude/skills/one]", "map[]",
			`[.claude/settings.json={} .claude.json={"theme":"dark"}]`},
		{"claude", "CLAUDE_CONFIG_DIR=@/con[f", map[string]string{
			"con[f/CLAUDE.md": "", "con[f/.claude.json": `{"theme": "light"}`, "home/.claude/settings.json": "{}",
		}, "[@/con[f/CLAUDE.md]", "map[.claude/CLAUDE.md:@/con[f/CLAUDE.md]", `[.claude.json={"theme":"light"}]`},
		{"codex", "CODEX_HOME=@/conf", map[string]string{
			"conf/config.toml": "a=1", "conf/auth.json": "{}", "conf/skills/.system/x": "", "conf/skills/one/x": "",
		}, "[@/conf/skills/one]", "map[.codex/skills/one:@/conf/skills/one]", "[.codex/config.toml=a=1]"},
		// A command could have written these settings.
		{"codex", "A=1", map[string]string{"home/.codex/config.toml": "-> @/ws/c", "ws/c": "a=1"},
			"[]", "map[]", "[.codex/config.toml=]"},
	} {
		t.Run(row.agent, func(t *testing.T) {
			row.files["bin/"+row.agent] = "\x7fELF"
			h := newHost(t, row.files, row.variable)
			s, err := h.prepare(row.agent, Options{})
			h.check(err)
			var texts []string
			for _, file := range s.home.Files {
				texts = append(texts, file.Path+"="+strings.Join(strings.Fields(file.Text), ""))
			}
			h.want("the mounts", slices.DeleteFunc(s.ReadOnly, func(path string) bool { return path == s.Argv[0] }), row.mounts)
			h.want("the links", s.home.Links, row.links)
			h.want("the copies", texts, row.texts)
		})
	}
}

func TestModelGetsItsHostsAndKeys(t *testing.T) {
	const key = "=a-key-that-is-long-enough"
	for _, row := range []struct {
		agent string
		env   []string
		opts  Options
		// want has the hosts, the ports and each key with its hosts, or else the start of the error.
		want string
	}{
		{"claude", []string{"ANTHROPIC_API_KEY" + key}, Options{},
			"[api.anthropic.com:443] [] ANTHROPIC_API_KEY[api.anthropic.com:443]"},
		{"codex", nil, Options{}, "[api.openai.com:443 auth.openai.com:443 chatgpt.com:443] [1455]"},
		{"codex", []string{"OPENAI_API_KEY" + key, "OPENAI_BASE_URL=http://[::1]/v1"}, Options{},
			"[[::1]:80] [] OPENAI_API_KEY[[::1]:80] in plain HTTP"},
		{"codex", []string{"OPENAI_API_KEY=none", "OPENAI_BASE_URL=https://m.test:8/v1"}, Options{}, "[m.test:8] []"},
		{"opencode", []string{"OPENROUTER_API_KEY" + key}, Options{},
			"[openrouter.ai:443] [] OPENROUTER_API_KEY[openrouter.ai:443]"},
		{"custom", nil, Options{Args: []string{"codex"}}, "[] []"},
		{"codex", []string{"MY_KEY" + key}, Options{ModelHosts: []string{"m.test"}, ModelKeys: []string{"MY_KEY"}},
			"[m.test] [] MY_KEY[m.test]"},
		{"codex", []string{"MY_KEY" + key}, Options{ModelKeys: []string{"MY_KEY"}}, "--model-key MY_KEY needs"},
		{"codex", nil, Options{ModelHosts: []string{"m.test"}, ModelKeys: []string{"MY_KEY"}}, "--model-key: the variable"},
		{"codex", []string{"OPENAI_BASE_URL=ada:password@m.test"}, Options{}, "OPENAI_BASE_URL is not a URL"},
	} {
		t.Run(row.agent, func(t *testing.T) {
			h := newHost(t, map[string]string{"bin/claude": "", "bin/codex": "", "bin/opencode": ""}, row.env...)
			s, err := h.prepare(row.agent, row.opts)
			if err != nil {
				if !strings.HasPrefix(err.Error(), row.want) || strings.Contains(err.Error(), "password") {
					t.Errorf("got %v, want %s", err, row.want)
				}
				return
			}
			got := fmt.Sprint(slices.Compact(s.Policy.Hosts), s.Policy.Publish)
			for _, secret := range s.Policy.Keys {
				got += fmt.Sprint(" ", secret.Name, secret.Hosts)
				if secret.PlainHTTP {
					got += " in plain HTTP"
				}
			}
			h.want("the model", got, row.want)
			if strings.Contains(fmt.Sprint(s.Policy.Env), key[1:]) {
				t.Errorf("the agent gets the real key: %v", s.Policy.Env)
			}
		})
	}
}
