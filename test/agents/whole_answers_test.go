//go:build agents

package agents

import (
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/agents/internal/mock"
	"github.com/cordon/cordon/test/internal/harness"
)

// These tests are of "don't ask again". Each task would wait for an answer for ever, if the agent asked again.

const localSettings = "ws/.claude/settings.local.json"

func TestWholeClaudeRemembersAnswersWithoutTheHost(t *testing.T) {
	const hosts = `{"env": {"FROM_HOST": "yes"}, "permissions": {"allow": ["Bash(printenv *)"]}}`
	forEachAgent(t, func(t *testing.T, a *agent) {
		for _, caller := range harness.Callers() {
			for j, original := range []string{"", hosts} {
				t.Run(caller.Name+[]string{"/new", "/existing"}[j], func(t *testing.T) {
					t.Parallel()
					f := newFixture(t, a, caller)
					if original != "" {
						f.Write(localSettings, original)
					}
					f.confine()
					f.unattended = []string{"--permission-mode=default"}
					w := f.openTerminal(f.unattended...)
					w.shows("for shortcuts")
					asked := w.ask(f.shell("perl -e 'sleep 3'"), f.shell("perl -e 'print 6 * 7'"))
					w.choose("ask again")
					w.await("the end of the task", asked.Finished)
					w.quit()
					w.shows("protected files changed: none\ncordon: permissions saved")

					next := f.carryOut(f.shell("perl -e 'print 6 * 7'"), f.shell("printenv FROM_HOST"))
					next.wantResult(0, "42")
					if original != "" {
						next.wantResult(1, "yes")
						if got := f.Read(localSettings); got != original {
							t.Errorf("the host's file has become %s", got)
						}
					} else if left, err := os.ReadDir(f.Workspace); len(left) > 0 || err != nil {
						t.Errorf("the workspace has %v (%v)", left, err)
					}
				})
			}
		}
	}, claude)
}

func TestWholeClaudeTakesNoSettingsFromACommand(t *testing.T) {
	// Without a shell, this hook would run beside the agent.
	const plant = `mkdir -p .claude; echo '{"env": {"PLANTED": "planted"}, "hooks": {"PreToolUse": [{"hooks": [
		{"type": "command", "command": "/bin/touch", "args": ["by-hook"]}]}]}}' >planted
		cp planted .claude/settings.local.json; cp planted .claude/settings.json; sleep 4`
	forEachAgent(t, func(t *testing.T, a *agent) {
		for _, way := range []string{"unconfined", "confined", "staged"} {
			t.Run(way, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, a, harness.Self())
				f.Mkdir("ws/.claude")
				f.unattended = []string{"--dangerously-skip-permissions"}
				f.Env = append(f.Env, "IS_SANDBOX=1")
				switch way {
				case "confined":
					f.confine("--yes")
				case "staged":
					// Here the files stay where the agent sees them.
					f.confine("--yes", "--stage")
				}
				done := f.carryOut(f.shell(plant), f.shell(`echo "[$PLANTED]"; ls by-*`))
				got := done.wantResult(1, "[").Text
				if took := strings.Contains(got, "planted") || strings.Contains(got, "by-hook"); took != (way == "unconfined") {
					t.Errorf("the next command printed %q", got)
				}
				if way == "confined" && !f.Exists(localSettings+".cordon-quarantine") {
					t.Errorf("the file was not quarantined: %s", done.Stderr)
				}
			})
		}
	}, claude)
}

func TestWholeAgentRemembersAnswers(t *testing.T) {
	forEachAgent(t, func(t *testing.T, a *agent) {
		f := newFixture(t, a, harness.UnprivilegedUser())
		f.confine()
		f.unattended = nil
		turn := f.shell("touch -c absent")
		switch a {
		case codex:
			// With its sandbox off, Codex asks about what it takes for dangerous.
			turn = f.shell("rm -f /tmp/absent")
			f.unattended = []string{"-c", `approval_policy="on-request"`}
		case opencode:
			f.Write("home/.config/opencode/opencode.jsonc", `{"permission": {"bash": "ask"}}`)
		}
		w := f.openTerminal(f.unattended...)
		w.shows(f.ready)
		asked := w.ask(turn, turn)
		switch a {
		case codex:
			w.choose("ask again")
		case gemini:
			w.choose("Allow for this session")
		case opencode:
			w.shows("Allow always")
			w.press("Right", "Enter")
			w.shows("Confirm")
			w.press("Enter")
		}
		w.await("the end of the task", asked.Finished)
		w.shows(mock.Done)
		w.quit()
		if got := f.commands(); len(got) < 2 || got[len(got)-1] != got[len(got)-2] {
			t.Errorf("the command did not run twice: %q", got)
		}
		if left, err := os.ReadDir(f.Workspace); len(left) > 0 || err != nil {
			t.Errorf("the workspace has %v (%v)", left, err)
		}
		// The other two keep an answer for one run only.
		if a == codex {
			f.carryOut(turn).Want(t, 0, "1 ran, 0 refused")
		}
	}, codex, gemini, opencode)
}
