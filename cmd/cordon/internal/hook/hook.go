// Package hook answers the pre-execution hooks of coding agents.
//
// A hook vets and nothing more: a command that it lets pass runs unconfined.
// Every agent runs the command when its hook crashes, so each failure here
// becomes a refusal.
package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/vet"
)

// maxInput holds the longest script that is vetted, with every byte escaped.
const maxInput = 8 * vet.MaxScriptBytes

// An Agent is one hook protocol.
type Agent struct {
	Name string
	// shellTool is the tool whose calls carry a command.
	shellTool string
	// canAsk is false where "ask" is not known to stop the command.
	// Codex counts it as a failed hook, and runs it.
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
		{Name: "claude", shellTool: "Bash", canAsk: true, object: preToolUse},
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

type event struct {
	Cwd   string `json:"cwd"`
	Tool  string `json:"tool_name"`
	Input struct {
		Command json.RawMessage `json:"command"`
		Dir     string          `json:"dir_path"`
	} `json:"tool_input"`
}

// Answer reads one event and writes the agent's answer. After an error the caller must exit with 2, which blocks.
func (a Agent) Answer(in io.Reader, out io.Writer, opts policy.Options, home string) error {
	action, reason, err := a.decide(in, opts, home)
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

func (a Agent) decide(in io.Reader, opts policy.Options, home string) (action policy.Action, reason string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	e, err := readEvent(in)
	if err != nil {
		return "", "", err
	}
	// A wide matcher sends other tools' calls too, and Codex puts a patch in "command".
	if e.Tool != "" && e.Tool != a.shellTool {
		return policy.Allow, "", nil
	}
	var command string
	if json.Unmarshal(e.Input.Command, &command) != nil || strings.TrimSpace(command) == "" {
		return "", "", errors.New("tool_input.command is missing, empty or not a string")
	}

	config, err := policy.LoadConfig(opts)
	if err != nil {
		return "", "", err
	}
	vetter, err := config.Vetter()
	if err != nil {
		return "", "", err
	}
	report := vetter.Judge(vet.Analyze(command, e.context(home)), vet.JudgeOptions{Exempt: config.Exempt(command)})
	return config.Vet.ActionFor(report.Verdict), explain(report), nil
}

func readEvent(in io.Reader) (event, error) {
	var e event
	data, err := io.ReadAll(io.LimitReader(in, maxInput+1))
	if err != nil {
		return e, err
	}
	if len(data) > maxInput {
		return e, errors.New("the hook's input is larger than 8 MiB")
	}
	if err := json.Unmarshal(data, &e); err != nil {
		return e, fmt.Errorf("the hook's input is not the expected JSON: %w", err)
	}
	return e, nil
}

func (e event) context(home string) vet.Context {
	where := vet.Context{Home: home}
	if filepath.IsAbs(e.Cwd) {
		where.Workspace, where.Dir = filepath.Clean(e.Cwd), filepath.Join(e.Cwd, e.Input.Dir)
	}
	if filepath.IsAbs(e.Input.Dir) {
		where.Dir = filepath.Clean(e.Input.Dir)
	}
	return where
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
