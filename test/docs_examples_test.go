package test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A shellExample is a block of the manual's, known by its page and a text that it has.
type shellExample struct {
	page, has string
	// try runs the block. Where it is nil, elsewhere says what covers the block, or why nothing does.
	try       func(t *testing.T, f *fixture, block string)
	elsewhere string
}

var shellExamples = []shellExample{
	{page: "README.md", has: "make demo", elsewhere: ".ci/run"},
	{page: "README.md", has: "cordon doctor", try: tryFirstSteps},
	{page: "docs/audit.md", has: "audit show", try: tryAudit},
	{page: "docs/ci.md", has: "--result", try: tryStep},
	{page: "docs/ci.md", has: "apparmor_parser", elsewhere: "it changes the host"},
	{page: "docs/ci.md", has: "enable-linger", elsewhere: "it changes the host"},
	{page: "docs/configuration.md", has: "config init", try: tryConfiguring},
	{page: "docs/hosts.md", has: "apparmor_parser", elsewhere: "it changes the host"},
	{page: "docs/install.md", elsewhere: "make test-install"},
	{page: "docs/network.md", has: "npm install", try: tryNpm},
	{page: "docs/performance.md", elsewhere: "make bench, make soak"},
	{page: "docs/rules.md", elsewhere: "these are vetted, and must never be run"},
	{page: "docs/server.md", has: "token create", try: tryServer},
	{page: "docs/server.md", has: "approvals list", try: tryApprovals},
	{page: "docs/staging.md", has: "--stage", try: tryStaging},
	{page: "docs/vetting.md", has: "-bench", elsewhere: "it needs a corpus"},
}

func manualPages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("../docs/*.md")
	check(t, err)
	pages := []string{"README.md", "SECURITY.md"}
	for _, path := range paths {
		pages = append(pages, strings.TrimPrefix(path, "../"))
	}
	return pages
}

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readAll(t, "../"+page), -1) {
		blocks = append(blocks, found[1])
	}
	return blocks
}

func TestDocsShellExamples(t *testing.T) {
	t.Parallel()
	met := make([]bool, len(shellExamples))
	for _, page := range manualPages(t) {
		for _, block := range codeBlocks(t, page, "sh") {
			i := slices.IndexFunc(shellExamples, func(e shellExample) bool { return e.page == page && strings.Contains(block, e.has) })
			if i < 0 {
				t.Errorf("nothing tries this example of %s:\n%s", page, block)
				continue
			}
			met[i] = true
			if example := shellExamples[i]; example.elsewhere == "" {
				t.Run(filepath.Base(page), func(t *testing.T) { example.try(t, newFixture(t, self()), block) })
			}
		}
	}
	if i := slices.Index(met, false); i >= 0 {
		t.Errorf("%s has no example with %q", shellExamples[i].page, shellExamples[i].has)
	}
}

// typed runs a block as a reader would, with its placeholders and their values in turn. It stops at a failure.
func (f *fixture) typed(block string, placeholders ...string) outcome {
	f.t.Helper()
	return f.finish(f.plain("bash", "-ec", strings.NewReplacer(placeholders...).Replace(block)))
}

func tryFirstSteps(t *testing.T, f *fixture, block string) {
	need(t, f.hasCgroups(), "a cgroup")
	f.write("ws/Makefile", "app:\n\techo built >app\nclean:\n\trm app\n")
	f.typed(block).want(t, 0, "Commands can run", "\n-built\n", "$ make clean")
	if f.exists("ws/app") {
		t.Error("the change was not applied")
	}
}

func tryAudit(t *testing.T, f *fixture, block string) {
	f.cordon("run", "--token", f.token("--name", "ci"), "--", "cordon-no-such-program").want(t, 127)
	f.cordon("run", "--token", f.token("--name", "other"), "--cwd", "missing", "--", "true").want(t, 102)
	_, head, _ := strings.Cut(f.cordon("audit", "verify").stdout, "head: ")
	// "tail -f" does not end by itself.
	f.typed(block, "/mnt/elsewhere/head", f.write("head", head), "cordon audit tail", "! timeout 1 cordon audit tail").
		want(t, 0, "$ cordon-no-such-program", "ok: ")
}

func tryStep(t *testing.T, f *fixture, block string) {
	need(t, f.hasCgroups(), "a cgroup")
	f.env = append(f.env, "NPM_TOKEN=the-secret")
	f.write("ws/step.sh", "echo token: $NPM_TOKEN\n")
	f.typed(block).want(t, 0, "token: the-secret")
	if result := f.read("ws/result.json"); !strings.Contains(result, `"success"`) {
		t.Errorf("the result is %s", result)
	}
}

func tryConfiguring(t *testing.T, f *fixture, block string) {
	f.typed(block).want(t, 0, "sudo", "10m", "ok")
	f.cordon("check", "--", "sudo", "true").want(t, 105)
}

func tryNpm(t *testing.T, f *fixture, block string) {
	o := npmRegistry(t)
	f.pinNames()
	f.trust(o)
	f.write("ws/package.json", `{"dependencies": {"tiny": "1.0.0"}}`)
	f.write("ws/.npmrc", "registry=https://"+o.host+"\ncafile=ca.pem\naudit=false\nupdate-notifier=false\n")
	if !strings.Contains(block, "--allow-host registry.npmjs.org ") {
		t.Fatal("the example must be led to the test's own registry")
	}
	f.typed(block, "registry.npmjs.org", o.host).want(t, 0)
	if f.read("ws/node_modules/tiny/index.js") != greeting {
		t.Error("the package was not installed")
	}
}

func tryServer(t *testing.T, f *fixture, block string) {
	cmd := f.plain("bash", "-ec", strings.NewReplacer("/srv/app", f.workspace, ":8700", ":0", "cordon serve", "exec cordon serve").Replace(block))
	s := f.site(cmd)
	if got := s.client(strings.TrimSpace(f.read("ws/ann.token")), "").output("pwd"); got != f.workspace+"\n" {
		t.Errorf("the command ran in %q", got)
	}
}

func tryApprovals(t *testing.T, f *fixture, block string) {
	id := f.result("-c", flagged).ApprovalID
	f.typed(block, " ID ", " "+id+" ").want(t, 0, id+"  pending", "adds 1 file (runs)", "Approved")
	f.cordon("run", "-c", flagged).want(t, 105, "approval required")
}

func tryStaging(t *testing.T, f *fixture, block string) {
	f.typed(block).want(t, 0, "+draft")
	if f.read("ws/notes.txt") != "draft\n" {
		t.Error("the change was not applied")
	}
}

// clientSettings are what the manual tells a reader to put into an agent's files.
type clientSettings struct {
	Servers map[string]struct {
		Command string   `json:"command"`
		Args    []string `json:"args"`
	} `json:"mcpServers"`
	Hooks map[string][]struct {
		Matcher string `json:"matcher"`
		Hooks   []struct {
			Command string `json:"command"`
		} `json:"hooks"`
	} `json:"hooks"`
}

func TestDocsClientSettings(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	here := strings.NewReplacer("/usr/local/bin", binDir, "/home/you/src/app", f.workspace)
	servers, hooks := 0, 0
	for _, page := range manualPages(t) {
		for _, block := range codeBlocks(t, page, "json") {
			settings := decode[clientSettings](t, here.Replace(block))
			for _, server := range settings.Servers {
				servers++
				cmd := f.plain(server.Command, server.Args...)
				cmd.Dir = "/"
				if got := f.connect(&mcp.CommandTransport{Command: cmd}, cmd, nil, "").output("pwd"); got != f.workspace+"\n" {
					t.Errorf("%s: the command ran in %q", page, got)
				}
			}
			for _, entry := range settings.Hooks["PreToolUse"] {
				hooks++
				cmd := f.plain("sh", "-c", entry.Hooks[0].Command)
				cmd.Stdin = strings.NewReader(`{"tool_name": "` + entry.Matcher + `", "tool_input": {"command": "git push --force"}}`)
				f.finish(cmd).want(t, 0, "GIT.PUSH_FORCE")
			}
		}
	}
	if servers == 0 || hooks == 0 {
		t.Errorf("the manual has %d servers and %d hooks", servers, hooks)
	}
}
