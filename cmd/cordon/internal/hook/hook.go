// Package hook answers the pre-execution hooks of coding agents.
//
// A hook vets and nothing more: a command that it lets pass runs unconfined.
// Every agent runs the command when its hook crashes, so each failure here
// becomes a refusal.
package hook

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/vet"
)

// An Agent is one hook protocol.
type Agent struct {
	Name string
	// shellTool is the tool whose every call has a command.
	shellTool string
	// projectVariable holds the project's directory, if the agent has such a variable.
	projectVariable string
	// canAsk is false where "ask" does harm. Codex counts it as a failed hook, and runs the command. Gemini CLI
	// honours it, but without a terminal it then waits for ever, and its event does not say whether it has one.
	canAsk bool
	// silence is the answer that means "no objection".
	// It is never "allow", which would skip the user's own permission prompt.
	silence string
	// object returns the answer that asks about a command or denies it.
	object func(action policy.Action, reason string) ([]byte, error)
}

// Agents lists the protocols.
func Agents() []Agent {
	return []Agent{
		{Name: "claude", shellTool: "Bash", projectVariable: "CLAUDE_PROJECT_DIR", canAsk: true, object: preToolUse},
		{Name: "codex", shellTool: "Bash", object: preToolUse},
		{Name: "gemini", shellTool: "run_shell_command", silence: "{}\n", object: beforeTool},
	}
}

// preToolUse returns the answer for Claude Code and Codex. It must have no other keys, since Codex rejects them.
func preToolUse(action policy.Action, reason string) ([]byte, error) {
	type specific struct {
		Event    string        `json:"hookEventName"`
		Decision policy.Action `json:"permissionDecision"`
		Reason   string        `json:"permissionDecisionReason"`
	}
	return display.JSON(struct {
		Specific specific `json:"hookSpecificOutput"`
	}{specific{"PreToolUse", action, reason}}, false)
}

func beforeTool(action policy.Action, reason string) ([]byte, error) {
	return display.JSON(struct {
		Decision policy.Action `json:"decision"`
		ForModel string        `json:"reason"`
		ForUser  string        `json:"systemMessage"`
	}{action, reason, reason}, false)
}

// Answer reads one event and writes the agent's answer. After an error the caller must exit with 2, which blocks.
func (a Agent) Answer(in io.Reader, out io.Writer, opts policy.Options) error {
	action, reason, err := a.decide(in, opts)
	if err != nil {
		action, reason = policy.Deny, "cordon could not vet the command, and so refuses it: "+err.Error()
	}
	if action == policy.Allow {
		_, err := io.WriteString(out, a.silence)
		return err
	}
	if action == policy.Ask && !a.canAsk {
		action, reason = policy.Deny, reason+" This needs a person's review: ask the user to run it themselves."
	}
	text, err := a.object(action, display.Line(reason))
	if err == nil {
		_, err = out.Write(append(text, '\n'))
	}
	return err
}

func (a Agent) decide(in io.Reader, opts policy.Options) (action policy.Action, reason string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	e, err := readEvent(in)
	if err != nil {
		return "", "", err
	}
	command, isCommand, err := e.command(a.shellTool)
	if err != nil || !isCommand {
		return policy.Allow, "", err
	}

	config, err := policy.LoadConfig(opts)
	if err != nil {
		return "", "", err
	}
	if e.Tool == powerShellTool {
		return config.Vet.ActionFor(vet.Unverified), "cordon: unverified. It cannot read PowerShell.", nil
	}
	vetter, err := config.Vetter()
	if err != nil {
		return "", "", err
	}
	project := os.Getenv(a.projectVariable)
	if opts.Workspace != "" {
		project, err = filepath.Abs(opts.Workspace)
		if err != nil {
			return "", "", err
		}
	}
	where := e.context(os.Getenv("HOME"), project)
	report := vetter.Judge(vet.Analyze(command, where), vet.JudgeOptions{Exempt: config.Exempt(command)})
	return config.Vet.ActionFor(report.Verdict), explain(report), nil
}

func explain(report vet.Report) string {
	const maxFindings = 3
	parts := []string{"cordon: " + string(report.Verdict) + "."}
	for _, f := range report.Findings[:min(len(report.Findings), maxFindings)] {
		parts = append(parts, fmt.Sprintf("%s at %q: %s %s", f.RuleID, f.Snippet, f.Description, f.Recommendation))
	}
	if report.ParseError != nil {
		parts = append(parts, "It could not be fully read: "+*report.ParseError+".")
	}
	return strings.Join(parts, " ")
}
