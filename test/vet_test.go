package test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/vet"
)

// Everything in this file is only vetted. Nothing is handed to run or to a shell.

func TestVetForPeople(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.cordon("vet", "ls -l").want(t, 0, "clean")
	f.cordon("vet", "yes | dnf install htop").want(t, 0, "caution")
	f.cordon("vet", "if").want(t, 1, "unverified", "not fully read")
	f.cordon("vet", "--chain", "git reset --hard").want(t, 2, "block")
	f.cordon("vet", "--", "git", "reset", "--hard").want(t, 1, "review")
	f.cordon("vet").want(t, 104, "exactly one of")

	o := f.cordon("vet", "echo '漢\x1b'; git reset --hard; ls").want(t, 1,
		"    echo '漢\\x1b'; git reset --hard; ls\n", "\n                   ^^^^^^^^^^^^^^^^\n")
	if strings.Contains(o.stdout, "\x1b") {
		t.Errorf("colour or a control character in a pipe: %q", o.stdout)
	}
	script := f.write("deploy.sh", "#!/bin/bash\nmake\n\tgit push --force\n")
	f.cordon("vet", "--file", script).want(t, 1, script+":3:2: medium GIT.PUSH_FORCE")
	// script(1) provides the terminal.
	f.finish(f.plain("script", "-qec", "cordon vet ls", "/dev/null")).want(t, 0, "\x1b[1;32mclean")
}

func TestVetJSONLAnswersEveryLineInOrder(t *testing.T) {
	t.Parallel()
	input := "\ufeff" + `{"command": "ls", "id": 1}` + "\r\n" + "not json\n\n" + `{"command": "` + strings.Repeat("a", 9<<20) + `"}` + "\n" + `{"command": "git push -f"}`
	var verdicts []vet.Verdict
	for line := range strings.Lines(newFixture(t, self()).cordonWithInput(input, "vet", "--jsonl").want(t, 0, "line 2: ", "8 MiB").stdout) {
		verdicts = append(verdicts, decode[vet.Report](t, line).Verdict)
	}
	if want := []vet.Verdict{vet.Clean, vet.Unverified, vet.Unverified, vet.Unverified, vet.Review}; !slices.Equal(verdicts, want) {
		t.Errorf("got %v, want %v", verdicts, want)
	}
}

func TestVetRulesFromTheConfig(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure(`vet:
  disable: [GIT.CLEAN_FDX]
  severity: {GIT.PUSH_FORCE: High}
  rules:
    - {id: LOCAL.DEPLOY, program: deploy, args: [--env=prod], severity: medium}
  allow:
    - {rule: GIT.RESET_HARD, command: git reset --hard HEAD}
`)
	f.cordon("vet", "git clean -fdx").want(t, 0)
	f.cordon("vet", "git push -f").want(t, 2)
	f.cordon("vet", "sudo deploy --env prod").want(t, 1, "LOCAL.DEPLOY")
	if o := f.cordon("rules").want(t, 0, "LOCAL.DEPLOY"); strings.Contains(o.stdout, "GIT.CLEAN_FDX") {
		t.Error("a disabled rule is listed")
	}
	f.cordon("rules", "--json").want(t, 0, `"total_rules"`, `"example_match"`)

	f.cordon("check", "-c", "git reset --hard HEAD~").want(t, 105)
	f.cordon("run", "-c", "git reset --hard HEAD").want(t, 128, "not a git repository")
	if records := f.records(); !slices.Equal(records[1].Exempt, []string{"GIT.RESET_HARD"}) {
		t.Errorf("the exemption is not in the log: %+v", records[1])
	}
	f.configure("vet:\n  disable: [GIT.NO_SUCH]")
	f.cordon("vet", "ls").want(t, 104, "config.yaml:2", "GIT.NO_SUCH")
}

func TestHooks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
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
			return `{"session_id":"s","cwd":"/srv/app","tool_name":"` + tool + `","tool_input":{"command":` + string(quoted) + `}}`
		}
		want := func(input, decision, reason string, flags ...string) {
			t.Helper()
			o := f.cordonWithInput(input, append([]string{"hook", agent.name}, flags...)...).want(t, 0, reason)
			if decision == "" {
				if o.stdout != agent.silence {
					t.Errorf("%s, with no objection: %q", agent.name, o.stdout)
				}
				return
			}
			decoder := json.NewDecoder(strings.NewReader(o.stdout))
			decoder.DisallowUnknownFields()
			var a answer
			check(t, decoder.Decode(&a))
			if agent.name != "gemini" && a.Specific != nil && a.Specific.Event == "PreToolUse" && a.Decision == "" {
				a.Decision, a.Reason = a.Specific.Decision, a.Specific.Reason
			}
			if a.Decision != decision || a.Reason == "" {
				t.Errorf("%s: want %s for %s, got %s", agent.name, decision, input, o.stdout)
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
	// Any other failure must be the one status that blocks.
	f.cordon("hook", "clod").want(t, 2)
	f.cordon("hook", "claude", "--no-such-flag").want(t, 2)
}
