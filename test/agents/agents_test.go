//go:build agents

package agents

import (
	"fmt"

	"github.com/cordon/cordon/test/agents/internal/mock"
)

// An agent is what the tests know about one coding agent.
type agent struct {
	// name is the name of its program, and of its preset.
	name                string
	npmPackage, version string
	// needsInstallScript is set if the package's own script puts the native binary in place.
	needsInstallScript bool

	// keyVariable holds the API key.
	keyVariable string
	// setUp points the agent at the mock model, and answers the questions of its first run.
	setUp func(f *fixture)

	// headless are the arguments that make the agent carry out one prompt, which follows them, and exit.
	headless []string
	// unattended are the flags that stop the agent from asking before it uses a tool.
	unattended []string
	// interactive are the flags that keep it from leaving a daemon behind when it runs in a terminal.
	interactive []string
	// ready is text that its interactive screen shows once it takes a prompt.
	ready string

	// shellTool is the name of the tool that shell calls.
	shellTool string
	// shell, read and edit return a turn that uses the agent's own tool. Paths are absolute. The old and the new text
	// of an edit are each one whole line, without its newline.
	shell func(command string) mock.Turn
	read  func(path string) mock.Turn
	edit  func(path, oldText, newText string) mock.Turn
}

// The arguments of the tools that several agents have in common.
type (
	commandArguments struct {
		Command string `json:"command"`
	}
	readArguments struct {
		Path string `json:"file_path"`
	}
	editArguments struct {
		Path string `json:"file_path"`
		Old  string `json:"old_string"`
		New  string `json:"new_string"`
		// Instruction is required by Gemini CLI, and unknown to Claude Code.
		Instruction string `json:"instruction,omitempty"`
	}
)

var claude = &agent{
	name: "claude", npmPackage: "@anthropic-ai/claude-code", version: "2.1.358", needsInstallScript: true,
	keyVariable: "ANTHROPIC_API_KEY",
	setUp: func(f *fixture) {
		f.Env = append(f.Env, "ANTHROPIC_BASE_URL="+f.model.URL)
		// Claude Code remembers an approved key by its last 20 characters.
		f.Write("home/.claude.json", fmt.Sprintf(`{"hasCompletedOnboarding": true,
			"customApiKeyResponses": {"approved": [%q]}, "projects": {%q: {"hasTrustDialogAccepted": true}}}`,
			apiKey[len(apiKey)-20:], f.Workspace))
	},
	headless: []string{"-p"},
	// Root may not use --dangerously-skip-permissions.
	unattended: []string{"--permission-mode=acceptEdits", "--allowedTools=Bash,Monitor,Read,Edit,Write,mcp__cordon"},
	ready:      "accept edits on",
	shellTool:  "Bash",
	shell:      func(command string) mock.Turn { return mock.Call("Bash", commandArguments{command}) },
	read:       func(path string) mock.Turn { return mock.Call("Read", readArguments{path}) },
	edit: func(path, oldText, newText string) mock.Turn {
		return mock.Call("Edit", editArguments{Path: path, Old: oldText, New: newText})
	},
}

var codex = &agent{
	name: "codex", npmPackage: "@openai/codex", version: "0.177.3",
	keyVariable: "OPENAI_API_KEY",
	setUp: func(f *fixture) {
		f.Env = append(f.Env, "OPENAI_BASE_URL="+f.model.URL+"/v1")
		f.Write("home/.codex/config.toml", fmt.Sprintf(`model = "mock-model"
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "%s/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"

[projects.%q]
trust_level = "trusted"
`, f.model.URL, f.Workspace))
	},
	headless:    []string{"exec", "--skip-git-repo-check"},
	unattended:  []string{"--dangerously-bypass-approvals-and-sandbox"},
	interactive: []string{"--no-daemon"},
	ready:       "mock-model default",
	shellTool:   "exec_command",
	shell:       codexShell,
	read:        func(path string) mock.Turn { return codexShell("cat " + path) },
	edit: func(path, oldText, newText string) mock.Turn {
		return codexShell(fmt.Sprintf(
			"apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: %s\n@@\n-%s\n+%s\n*** End Patch\nEOF",
			path, oldText, newText))
	},
}

func codexShell(command string) mock.Turn {
	return mock.Call("exec_command", struct {
		Command string `json:"cmd"`
	}{command})
}

var gemini = &agent{
	name: "gemini", npmPackage: "@google/gemini-cli", version: "0.72.0",
	keyVariable: "GEMINI_API_KEY",
	setUp: func(f *fixture) {
		f.Env = append(f.Env, "GOOGLE_GEMINI_BASE_URL="+f.model.URL)
		// With a model named, Gemini CLI does not ask another model to choose one.
		f.Write("home/.gemini/settings.json", `{"security": {"auth": {"selectedType": "gemini-api-key"}},
			"model": {"name": "gemini-2.5-flash"}, "privacy": {"usageStatisticsEnabled": false}}`)
		f.Write("home/.gemini/trustedFolders.json", fmt.Sprintf(`{%q: "TRUST_FOLDER"}`, f.Workspace))
	},
	headless:   []string{"-p"},
	unattended: []string{"--yolo"},
	ready:      "Type your message",
	shellTool:  "run_shell_command",
	shell:      func(command string) mock.Turn { return mock.Call("run_shell_command", commandArguments{command}) },
	read:       func(path string) mock.Turn { return mock.Call("read_file", readArguments{path}) },
	edit: func(path, oldText, newText string) mock.Turn {
		return mock.Call("replace", editArguments{Path: path, Old: oldText, New: newText, Instruction: "Edit it."})
	},
}

var opencode = &agent{
	name: "opencode", npmPackage: "opencode-ai", version: "1.19.5", needsInstallScript: true,
	keyVariable: "ANTHROPIC_API_KEY",
	setUp: func(f *fixture) {
		f.Env = append(f.Env, "ANTHROPIC_BASE_URL="+f.model.URL+"/v1")
		f.Write("home/.config/opencode/opencode.json", fmt.Sprintf(`{"$schema": "https://opencode.ai/config.json",
			"model": "anthropic/claude-sonnet-4-5", "provider": {"anthropic": {"options": {"baseURL": "%s/v1"}}}}`,
			f.model.URL))
	},
	headless:  []string{"run"},
	ready:     "Ask anything",
	shellTool: "bash",
	shell:     func(command string) mock.Turn { return mock.Call("bash", commandArguments{command}) },
	read: func(path string) mock.Turn {
		return mock.Call("read", struct {
			Path string `json:"filePath"`
		}{path})
	},
	edit: func(path, oldText, newText string) mock.Turn {
		return mock.Call("edit", struct {
			Path string `json:"filePath"`
			Old  string `json:"oldString"`
			New  string `json:"newString"`
		}{path, oldText, newText})
	},
}
