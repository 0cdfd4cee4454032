package hook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/cordon/cordon/vet"
)

// maxInput holds the longest script that is vetted, with every byte escaped.
const maxInput = 8 * vet.MaxScriptBytes

const (
	// powerShellTool is Claude Code's. Its command is not bash.
	powerShellTool = "PowerShell"
	// patchTool is Codex's. Its command is a patch.
	patchTool = "apply_patch"
	// mcpPrefix starts every agent's name for a tool of an MCP server, whose arguments may mean anything.
	mcpPrefix = "mcp_"
)

// An event is an agent's notice that it is about to use a tool.
type event struct {
	Cwd  string `json:"cwd"`
	Tool string `json:"tool_name"`
	// The fields of Input are raw, since another tool may have the same names with other types.
	Input struct {
		Command json.RawMessage `json:"command"`
		Dir     json.RawMessage `json:"dir_path"`
	} `json:"tool_input"`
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

// command returns the command that the tool would run, if it would run one.
//
// An agent has more ways to a shell than its shell tool, such as Claude Code's Monitor, and gains new ones. So any of
// its own tools that has a command is taken to run it, unless it is known not to.
func (e event) command(shellTool string) (command string, isCommand bool, err error) {
	isShell := e.Tool == shellTool || e.Tool == ""
	hasCommand := e.Input.Command != nil && string(e.Input.Command) != "null"
	if !isShell && (!hasCommand || e.Tool == patchTool || strings.HasPrefix(e.Tool, mcpPrefix)) {
		return "", false, nil
	}
	if json.Unmarshal(e.Input.Command, &command) != nil || strings.TrimSpace(command) == "" {
		return "", false, errors.New("tool_input.command is missing, empty or not a string")
	}
	return command, true, nil
}

// context returns where the command would run. The workspace is the project's directory if that is known. The
// event's own directory is the model's choice, and its going there does not make it a project.
func (e event) context(home, project string) vet.Context {
	var dir string
	_ = json.Unmarshal(e.Input.Dir, &dir) // Only Gemini CLI sends it, and refuses a call in which it is not a string.
	where := vet.Context{Home: home}
	if filepath.IsAbs(e.Cwd) {
		where.Workspace, where.Dir = filepath.Clean(e.Cwd), filepath.Join(e.Cwd, dir)
	}
	if filepath.IsAbs(dir) {
		where.Dir = filepath.Clean(dir)
	}
	if filepath.IsAbs(project) {
		where.Workspace = filepath.Clean(project)
	}
	return where
}
