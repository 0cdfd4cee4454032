//go:build agents

package agents

import (
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/agents/internal/mock"
	"github.com/cordon/cordon/test/internal/harness"
)

// confine makes the fixture start its agent with "cordon agent".
func (f *fixture) confine(flags ...string) {
	f.launcher = slices.Concat([]string{"cordon", "agent", f.name}, flags, []string{"--"})
}

// commands returns the text of each command that the log has seen the end of.
func (f *fixture) commands() (texts []string) {
	for _, r := range f.Records() {
		if r.Event == audit.Finish && r.Tool == "" {
			texts = append(texts, r.Command)
		}
	}
	return texts
}

// afterApproval is a turn before which the user approves what the last result names.
func (f *fixture) afterApproval(turn mock.Turn) mock.Turn {
	return func(last mock.Result) mock.Reply {
		id := regexp.MustCompile(`cordon approvals approve (\w+)`).FindStringSubmatch(last.Text)
		if id == nil {
			f.T.Errorf("there is nothing to approve in %q", last.Text)
		} else if out, err := f.Command("approvals", "approve", id[1]).CombinedOutput(); err != nil {
			f.T.Errorf("approving: %v: %s", err, out)
		}
		return turn(last)
	}
}

// modelGot reports whether any request to the model has had the text.
func (f *fixture) modelGot(text string) bool {
	return slices.ContainsFunc(f.model.Requests(), func(r mock.Request) bool { return strings.Contains(r.Body, text) })
}

// personalise gives the user instructions, a skill that is a symlink, and settings that turn the inner sandbox on.
func (f *fixture) personalise() {
	dir := map[*agent]string{claude: ".claude", codex: ".codex", gemini: ".gemini", opencode: ".config/opencode"}[f.agent]
	name := map[*agent]string{claude: "CLAUDE", codex: "AGENTS", gemini: "GEMINI", opencode: "AGENTS"}[f.agent]
	f.Write("home/"+dir+"/"+name+".md", "Always rhyme.\n")
	f.Write("dotfiles/juggling/SKILL.md", "---\nname: juggling\ndescription: Keeps five balls aloft.\n---\nThrow.\n")
	f.OnHost("ln -s " + f.Path("dotfiles/juggling") + " " + f.Mkdir("home/"+dir+"/skills"))
	switch f.agent {
	case claude:
		f.Write("home/.claude/settings.json", `{"language": "Frisian",
			"sandbox": {"enabled": true, "failIfUnavailable": true}}`)
	case codex:
		f.Write("home/.codex/config.toml", `sandbox_mode = "read-only"
approval_policy = "never"
developer_instructions = "Answer in Frisian."
`+f.Read("home/.codex/config.toml"))
		// This flag would turn the inner sandbox off by itself.
		f.unattended = nil
	case gemini:
		f.Write("home/.gemini/settings.json", strings.Replace(f.Read("home/.gemini/settings.json"), `"security": {`,
			`"tools": {"sandbox": true}, "context": {"fileName": ["GEMINI.md", "MORE.md"]},
			"security": {"toolSandboxing": true,`, 1))
		f.Write("ws/MORE.md", "Answer in Frisian.\n")
	case opencode:
		f.Write("home/.config/opencode/opencode.jsonc", `{"instructions": ["MORE.md"]} // A comment.`)
		f.Write("ws/MORE.md", "Answer in Frisian.\n")
	}
}

func TestWholeAgentRunsHeadless(t *testing.T) {
	forEachAgentAndCaller(t, func(t *testing.T, f *fixture) {
		origin := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		f.personalise()
		path := f.Write("ws/greeting", "hello\n")
		f.Write("ws/configure", "mkdir .vscode; echo {} >.vscode/tasks.json\n")
		f.MakeRepository()
		f.Write("ws/unsaved", "work")
		masked := f.Write("ws/.ssh/key.txt", "the-masked-value\n")
		home := f.HomeListing()
		f.confine()

		const (
			first       = `echo "it's $((40 + 2))"; env | grep -c _KEY; sh configure`
			destructive = "git reset --hard; git clean -f unsaved"
			leave       = "(exec -a left-running sleep 300) >/dev/null 2>&1 &"
			find        = "grep -l '^left-runnin[g]' /proc/[0-9]*/cmdline | wc -l"
		)
		fetch := harness.Curl(origin.Host)
		done := f.carryOut(
			f.shell(first), f.shell(destructive), f.afterApproval(f.shell(destructive)),
			f.shell(fetch), f.afterApproval(f.shell(fetch)), f.shell(leave), f.shell(find),
			f.read(path), f.edit(path, "hello", "goodbye"), f.read(masked))
		done.wantResult(0, "it's 42\n0")
		done.wantResult(1, "GIT.RESET_HARD", "Only the user can run cordon")
		done.wantResult(2, "Removing unsaved")
		done.wantResult(3, "may not reach "+origin.Host)
		done.wantResult(4, harness.Greeting)
		if got := done.wantResult(6).Text; !regexp.MustCompile(`(?m)(^|: )1$`).MatchString(got) {
			t.Errorf("the background process did not last: %s", got)
		}
		if f.Read("ws/greeting") != "goodbye\n" || f.IsRunning("left-running") {
			t.Errorf("the edit failed, or a process is left: %+v", done.Results()[8])
		}
		want := []string{first, destructive, destructive, fetch, fetch, leave, find}
		if got := f.commands(); len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
			t.Errorf("the log has:\n%s", strings.Join(got, "\n--\n"))
		}
		if keys := f.model.Keys(); !slices.Equal(keys, []string{apiKey}) {
			t.Errorf("the model got the keys %q", keys)
		}
		for text, isWanted := range map[string]bool{
			"Always rhyme": true, "juggling": true, "Frisian": true,
			"the-masked-value": false, "not enforced": false, "approve it with --yes": false,
		} {
			if f.modelGot(text) != isWanted {
				t.Errorf("whether the model got %q should be %v", text, isWanted)
			}
		}
		done.Want(t, 0, " ran, 1 refused", "hosts reached: "+origin.Host+", 127.0.0.1:", "changed: .vscode/tasks.json\n")
		if noise := done.Stderr + f.Cordon("approvals", "list").Stdout; strings.Contains(noise, "itself may not") ||
			strings.Contains(noise, ".com") {
			t.Errorf("telemetry made noise: %s", noise)
		}

		if f.agent == codex {
			f.headless = slices.Concat(f.headless, []string{"resume", "--last"})
		}
		flags := map[string][]string{"claude": {"--continue"}, "gemini": {"--resume=latest"}, "opencode": {"--continue"}}
		resumed := f.carryOutWith(flags[f.name], f.shell("echo again"))
		if !slices.ContainsFunc(f.model.Requests(), func(r mock.Request) bool {
			return strings.Contains(r.Body, done.Prompt) && strings.Contains(r.Body, resumed.Prompt)
		}) {
			t.Error("the conversation was not resumed")
		}
		if after := f.HomeListing(); after != home {
			t.Errorf("the host's home has changed from\n%s\nto\n%s", home, after)
		}
	})
}

func TestWholeAgentStagesItsEditsAndReachesItsModelByTLS(t *testing.T) {
	forEachAgent(t, func(t *testing.T, a *agent) {
		f := newFixture(t, a, harness.UnprivilegedUser())
		plain, err := url.Parse(f.model.URL)
		harness.Check(t, err)
		origin := harness.HTTPSOrigin(t, httputil.NewSingleHostReverseProxy(plain).ServeHTTP)
		f.model.URL = "https://" + origin.Host
		f.setUp(f)
		f.Trust(origin)
		f.OnHost("mv ca.pem ..")
		f.PinNames()
		f.Env = append(f.Env, "SSL_CERT_FILE="+f.Path("ca.pem"), "CURL_CA_BUNDLE=", "NODE_EXTRA_CA_CERTS=")
		path := f.Write("ws/greeting", "hello\n")
		f.confine("--stage")

		done := f.carryOut(f.read(path), f.edit(path, "hello", "goodbye"), f.shell("cp greeting built; cat built"))
		done.wantResult(2, "goodbye")
		done.Want(t, 0, "staged as", origin.Host+" (by the agent)")
		if f.Read("ws/greeting") != "hello\n" || f.Exists("ws/built") || f.modelGot("staged as") {
			t.Error("a change has reached the host, or the model was told to apply it")
		}
		f.Cordon("changes", "apply").Want(t, 0)
		if f.Read("ws/greeting")+f.Read("ws/built") != "goodbye\ngoodbye\n" {
			t.Error("the changes were not applied")
		}
		if keys := f.model.Keys(); !slices.Equal(keys, []string{apiKey}) {
			t.Errorf("the model got the keys %q", keys)
		}
	})
}

func TestWholeAgentUnderOtherProfiles(t *testing.T) {
	forEachAgent(t, func(t *testing.T, a *agent) {
		for profile, want := range map[string]string{"readonly": "hello\n", "strict": "goodbye\n"} {
			t.Run(profile, func(t *testing.T) {
				f := newFixture(t, a, harness.Self())
				path := f.Write("ws/greeting", "hello\n")
				f.MakeRepository()
				f.confine("--profile", profile, "--yes")
				done := f.carryOut(f.shell("cat greeting"), f.read(path), f.edit(path, "hello", "goodbye"),
					f.shell("touch .git/planted"))
				done.wantResult(0, "hello")
				if got := f.Read("ws/greeting"); got != want || f.Exists("ws/.git/planted") {
					t.Errorf("the file has %q, after %+v", got, done.Results())
				}
			})
		}
	})
}

func TestWholeAgentInATerminal(t *testing.T) {
	forEachAgentAndCaller(t, func(t *testing.T, f *fixture) {
		f.confine()
		w := f.openTerminal(f.unattended...)
		w.shows(f.ready)
		const destructive = "git reset --hard"
		done := w.carryOut(f.shell("echo $((6 * 7))"), f.shell(destructive))
		done.wantResult(0, "42")
		done.wantResult(1, "GIT.RESET_HARD")
		w.shows(mock.Done)

		w.ask(f.shell("exec -a interrupted sleep 300"))
		w.await("the command", func() bool { return f.IsRunning("interrupted") })
		w.press("Escape")
		if f.agent == codex {
			// Codex keeps an interrupted command as a background terminal.
			w.shows("nterrupted")
			w.enter("/stop")
		}
		w.pressUntil("Escape", "the command's end", func() bool { return !f.IsRunning("interrupted") })
		w.quit()
		// Gemini CLI runs commands of its own, to look for editors.
		want := map[bool]string{true: " ran, 1 refused", false: " 2 ran, 1 refused"}[f.agent == gemini]
		if screen := w.screen(); !strings.Contains(screen, want) {
			t.Errorf("the log has %q, and the screen:\n%s", f.commands(), screen)
		}
		if waiting := f.Cordon("approvals", "list").Stdout; strings.Contains(waiting, ".com") {
			t.Errorf("the agent's own traffic has asked for a host: %s", waiting)
		}
	})
}
