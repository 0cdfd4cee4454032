package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/vet"
)

// Everything in this file is only vetted. Nothing is handed to run or to a shell.

func TestVetForPeople(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Cordon("vet", "ls -l").Want(t, 0, "clean")
	f.Cordon("vet", "yes | dnf install htop").Want(t, 0, "caution")
	f.Cordon("vet", "if").Want(t, 1, "unverified", "not fully read")
	f.Cordon("vet", "--chain", "git reset --hard").Want(t, 2, "block")
	f.Cordon("vet", "--", "git", "reset", "--hard").Want(t, 1, "review")
	f.Cordon("vet").Want(t, 104, "exactly one of")

	o := f.Cordon("vet", "echo '漢\x1b'; git reset --hard; ls").Want(t, 1,
		"    echo '漢\\x1b'; git reset --hard; ls\n", "\n                   ^^^^^^^^^^^^^^^^\n")
	if strings.Contains(o.Stdout, "\x1b") {
		t.Errorf("colour or a control character in a pipe: %q", o.Stdout)
	}
	script := f.Write("deploy.sh", "#!/bin/bash\nmake\n\tgit push --force\n")
	f.Cordon("vet", "--file", script).Want(t, 1, script+":3:2: medium GIT.PUSH_FORCE")
	// script(1) provides the terminal.
	f.Finish(f.Unconfined("script", "-qec", "cordon vet ls", "/dev/null")).Want(t, 0, "\x1b[1;32mclean")
}

func TestVetJSONLAnswersEveryLineInOrder(t *testing.T) {
	t.Parallel()
	input := "\ufeff" + `{"command": "ls", "id": 1}` + "\r\n" + "not json\n\n" + `{"command": "` + strings.Repeat("a",
		9<<20) + `"}` + "\n" + `{"command": "git push -f"}`
	var verdicts []vet.Verdict
	for line := range strings.Lines(harness.NewFixture(t, harness.Self()).CordonWithInput(input, "vet", "--jsonl").
		Want(t, 0, "line 2: ", "8 MiB").Stdout) {
		verdicts = append(verdicts, harness.Decode[vet.Report](t, line).Verdict)
	}
	want := []vet.Verdict{vet.Clean, vet.Unverified, vet.Clean, vet.Unverified, vet.Review}
	if !slices.Equal(verdicts, want) {
		t.Errorf("got %v, want %v", verdicts, want)
	}
}

func TestVetRulesFromTheConfig(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure(`vet:
  disable: [GIT.CLEAN_FDX]
  severity: {GIT.PUSH_FORCE: High}
  rules:
    - {id: LOCAL.DEPLOY, program: deploy, args: [--env=prod], severity: medium}
  allow:
    - {rule: GIT.RESET_HARD, command: git reset --hard HEAD}
`)
	f.Cordon("vet", "git clean -fdx").Want(t, 0)
	f.Cordon("vet", "git push -f").Want(t, 2)
	f.Cordon("vet", "sudo deploy --env prod").Want(t, 1, "LOCAL.DEPLOY")
	if o := f.Cordon("rules").Want(t, 0, "LOCAL.DEPLOY"); strings.Contains(o.Stdout, "GIT.CLEAN_FDX") {
		t.Error("a disabled rule is listed")
	}
	f.Cordon("rules", "--json").Want(t, 0, `"total_rules"`, `"example_match"`)

	f.Cordon("check", "-c", "git reset --hard HEAD~").Want(t, 105)
	f.Cordon("run", "-c", "git reset --hard HEAD").Want(t, 128, "not a git repository")
	if records := f.Records(); !slices.Equal(records[1].Exempt, []string{"GIT.RESET_HARD"}) {
		t.Errorf("the exemption is not in the log: %+v", records[1])
	}
	f.Configure("vet:\n  disable: [GIT.NO_SUCH]")
	f.Cordon("vet", "ls").Want(t, 104, "config.yaml:2", "GIT.NO_SUCH")
}

func TestHooks(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	type answer struct {
		Specific *struct {
			Event    string `json:"hookEventName"`
			Decision string `json:"permissionDecision"`
			Reason   string `json:"permissionDecisionReason"`
		} `json:"hookSpecificOutput"`
		Decision      string `json:"decision"`
		Reason        string `json:"reason"`
		SystemMessage string `json:"systemMessage"`
	}
	for _, agent := range []struct{ name, tool, silence, onReview string }{
		{"claude", "Bash", "", "ask"}, {"codex", "Bash", "", "deny"}, {"gemini", "run_shell_command", "{}\n", "deny"},
	} {
		event := func(tool, command string) string {
			quoted, _ := json.Marshal(command)
			return `{"session_id":"s","cwd":"/srv/app","tool_name":"` + tool + `","tool_input":{"command":` +
				string(quoted) + `}}`
		}
		want := func(input, decision, reason string, flags ...string) {
			t.Helper()
			o := f.CordonWithInput(input, append([]string{"hook", agent.name}, flags...)...).Want(t, 0, reason)
			if decision == "" {
				if o.Stdout != agent.silence {
					t.Errorf("%s, with no objection: %q", agent.name, o.Stdout)
				}
				return
			}
			decoder := json.NewDecoder(strings.NewReader(o.Stdout))
			decoder.DisallowUnknownFields()
			var a answer
			harness.Check(t, decoder.Decode(&a))
			if agent.name != "gemini" && a.Specific != nil && a.Specific.Event == "PreToolUse" && a.Decision == "" {
				a.Decision, a.Reason = a.Specific.Decision, a.Specific.Reason
			}
			if a.Decision != decision || a.Reason == "" {
				t.Errorf("%s: want %s for %s, got %s", agent.name, decision, input, o.Stdout)
			}
		}
		want(event(agent.tool, "rm -rf /srv/app/build"), "", "")
		want(event("apply_patch", "*** Begin Patch ("), "", "")
		want(event(agent.tool, "git reset --hard"), agent.onReview, "GIT.RESET_HARD")
		want(event(agent.tool, "echo 'unfinished"), agent.onReview, "could not be fully read")
		want(event(agent.tool, "rm -rf /srv/app"), "deny", "DESTRUCTIVE.")
		want(`{"tool_name":"`+agent.tool+`"}`, "deny", "tool_input.command")
		want("{", "deny", "not the expected JSON")
		want(event(agent.tool, "ls"), "deny", "missing.yaml", "--config", "missing.yaml")
	}
	// Every other failure must exit with 2, the only status that makes an agent block the command.
	f.Cordon("hook", "clod").Want(t, 2)
	f.Cordon("hook", "claude", "--no-such-flag").Want(t, 2)
}
