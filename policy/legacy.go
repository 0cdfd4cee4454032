package policy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// This file translates the keys and variables of the tools that cordon replaces, such as cmd-line-mcp.

// APIKeyVariable holds a bearer token that a server accepts, and the caller's token for "cordon run".
const APIKeyVariable = "CMD_LINE_TOOL_API_KEY"

const fridayExternalPaths = "FRIDAY_MCP_ALLOW_EXTERNAL_PATHS"

func (c *Config) mergeLegacyVariables() (err error) {
	merge := func(name, key, separators string) {
		if text := c.environ[name]; text != "" {
			err = errors.Join(err, c.mergeText(c.field(key), text, separators, name))
		}
	}
	merge("FRIDAY_MCP_DEFAULT_COMMAND_TIMEOUT", "limits.call_timeout", "")
	if c.allowsExternalPaths() {
		err = errors.Join(err, c.mergeText(c.field("security.directory_mode"), "approval", "", fridayExternalPaths))
	}
	for _, f := range c.root().keys() {
		section, _, _ := strings.Cut(f.key, ".")
		if slices.Contains([]string{"server", "security", "commands", "output"}, section) {
			merge("CMD_LINE_MCP_"+variableName(f.key), f.key, ",")
		}
	}
	merge("CMD_LINE_MCP_DANGEROUS_PATTERNS", "commands.dangerous_patterns", ",")
	for _, list := range []string{"read", "write", "system", "blocked"} {
		merge("CMD_LINE_TOOL_COMMANDS_"+variableName(list), "commands."+list, ",/")
	}
	merge("CMD_LINE_TOOL_LOG_LEVEL", "server.log_level", "")
	merge("CMD_LINE_TOOL_SESSION_TIMEOUT", "security.session_timeout", "")
	return err
}

func (c *Config) allowsExternalPaths() bool {
	return slices.Contains([]string{"1", "true", "yes"}, strings.ToLower(c.environ[fridayExternalPaths]))
}

func (c *Config) legacyWarnings() []string {
	if !c.allowsExternalPaths() {
		return nil
	}
	return []string{fridayExternalPaths + " does not open the whole host: " +
		"a person must approve each directory outside the whitelist"}
}

// namedWorkspace returns the workspace that a flag or a variable names, or "".
func (c *Config) namedWorkspace() string {
	friday := c.environ["FRIDAY_MCP_WORKSPACE_ROOT"]
	// "." is the default of that variable. Taking it as a choice would let the home or the root become a workspace.
	if friday == "." {
		friday = ""
	}
	friday, _ = c.expand(friday) // An unset variable leaves the rest of the path, which is checked like any workspace.
	return cmp.Or(c.flags.Workspace, friday)
}

// translateLegacyKeys turns cmd-line-mcp's keys for approvals into cordon's. It runs after all layers are merged.
func (c *Config) translateLegacyKeys() {
	last := func(key string) origin { return c.origins[key][len(c.origins[key])-1] }
	const auto, mode = "security.auto_approve_directories_in_desktop_mode", "security.directory_mode"
	if c.Security.AutoApprove && !c.Security.RequireSessionID && last(auto).layer > last(mode).layer {
		c.Security.DirectoryMode = "auto"
		c.record(mode, last(auto), false)
	}
	// In cmd-line-mcp, allow_user_confirmation is on by default, but has an effect only with require_session_id.
	cause, confirms := "security.allow_user_confirmation", c.Security.AllowUserConfirmation
	if !c.SetByOperator(cause) {
		cause, confirms = "security.require_session_id", c.Security.RequireSessionID
	}
	if confirms {
		c.Commands.Approve = []Class{Write, System}
		c.record("commands.approve", last(cause), true)
	}
}
