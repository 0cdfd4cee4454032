package e2e

import (
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func wantHookAnswer(f *harness.Fixture, agent, event, decision string) {
	f.T.Helper()
	answer := f.CordonWithInput(event, "hook", agent).Want(f.T, 0).Stdout
	isSilent := answer == "" || answer == "{}\n"
	if isSilent != (decision == "") || !isSilent && !strings.Contains(answer, `ecision":"`+decision+`"`) {
		f.T.Errorf("%s: want %q for %s, got %s", agent, decision, event, answer)
	}
}

func TestHookVetsEveryToolThatRunsACommand(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	for _, test := range []struct{ tool, input, decision string }{
		{"Monitor", `{"command": "rm -rf ~"}`, "deny"},
		{"Monitor", `{"command": "tail -f log"}`, ""},
		{"Monitor", `{"ws": {"url": "ws://localhost"}}`, ""},
		{"Monitor", `{"command": null, "ws": {"url": "ws://localhost"}}`, ""},
		{"Bash", `{"command": null}`, "deny"},
		{"ANewShell", `{"command": "rm -rf ~"}`, "deny"},
		{"ANewShell", `{"command": ["rm", "-rf", "~"]}`, "deny"},
		{"PowerShell", `{"command": "Remove-Item -Recurse ~"}`, "ask"},
		{"Write", `{"content": "rm -rf ~", "dir_path": 1}`, ""},
		{"mcp__editor__edit", `{"command": "("}`, ""},
	} {
		wantHookAnswer(f, "claude", `{"tool_name": "`+test.tool+`", "tool_input": `+test.input+`}`, test.decision)
	}
}

func TestHookTakesTheProjectForTheWorkspace(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	// Removing a directory of the home is blocked, unless it lies in the project.
	want := func(isBlocked bool, command string, args ...string) {
		t.Helper()
		event := `{"cwd": "/home/u/Documents", "tool_name": "Bash", "tool_input": {"command": "` + command + `"}}`
		answer := f.CordonWithInput(event, append([]string{"hook"}, args...)...).Want(t, 0).Stdout
		if strings.Contains(answer, "cordon: block") != isBlocked {
			t.Errorf("hook %s, for %s: %q", args, command, answer)
		}
	}
	want(false, "rm -rf tax", "claude")

	f.Env = append(f.Env, "CLAUDE_PROJECT_DIR=/home/u/app")
	want(true, "rm -rf tax", "claude")
	want(true, "rm -rf /home/u/Documents/tax", "claude")
	want(false, "rm -rf ../app/old", "claude")
	// Another agent may have inherited the variable from a Claude Code that started it.
	want(false, "rm -rf tax", "codex")
	want(true, "rm -rf tax", "codex", "--workspace", ".")
}
