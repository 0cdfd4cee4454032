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
	event := func(cwd, command string) string {
		return `{"cwd": "` + cwd + `", "tool_name": "Bash", "tool_input": {"command": "` + command + `"}}`
	}
	elsewhere := event("/home/u/Documents", "rm -rf /home/u/Documents/tax")
	wantHookAnswer(f, "claude", elsewhere, "")

	f.Env = append(f.Env, "CLAUDE_PROJECT_DIR=/home/u/app")
	wantHookAnswer(f, "claude", elsewhere, "deny")
	wantHookAnswer(f, "claude", event("/home/u/Documents", "rm -rf tax"), "deny")
	wantHookAnswer(f, "claude", event("/home/u/app/src", "rm -rf ../build"), "")
	// Another agent may have inherited the variable from a Claude Code that started it.
	wantHookAnswer(f, "codex", elsewhere, "")
	f.CordonWithInput(elsewhere, "hook", "codex", "--workspace", ".").Want(t, 0, `"deny"`)
}
