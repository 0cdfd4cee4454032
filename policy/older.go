package policy

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// This file translates the keys and variables of the tools that cordon replaces.

// APIKeyVariable holds a bearer token that a server accepts, and the caller's token for "cordon run".
const APIKeyVariable = "CMD_LINE_TOOL_API_KEY"

const fridayExternalPaths = "FRIDAY_MCP_ALLOW_EXTERNAL_PATHS"

func (c *Config) mergeOlderVariables() (err error) {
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
		if name := "CMD_LINE_MCP_" + variableName(f.key); slices.Contains([]string{"server", "security", "commands", "output"}, section) && c.environ[name] != "" {
			merge(name, f.key, ",")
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

func (c *Config) olderWarnings() []string {
	if !c.allowsExternalPaths() {
		return nil
	}
	return []string{fridayExternalPaths + " does not open the whole host: a person must approve each directory outside the whitelist"}
}

func (c *Config) namedWorkspace() string {
	friday := c.environ["FRIDAY_MCP_WORKSPACE_ROOT"]
	// Its default, which must not make the home or the root a workspace.
	if friday == "." {
		friday = ""
	}
	friday, _ = c.expand(friday)
	return cmp.Or(c.flags.Workspace, friday)
}

// translateOlderKeys runs after all the layers.
func (c *Config) translateOlderKeys() {
	last := func(key string) origin { return c.origins[key][len(c.origins[key])-1] }
	const auto, mode = "security.auto_approve_directories_in_desktop_mode", "security.directory_mode"
	if c.Security.AutoApprove && !c.Security.RequireSessionID && last(auto).layer > last(mode).layer {
		c.Security.DirectoryMode = "auto"
		c.record(mode, last(auto), false)
	}
	// There, confirmation is on unless a file turns it off, and takes effect with this other key.
	cause, confirms := "security.allow_user_confirmation", c.Security.AllowUserConfirmation
	if !c.SetByOperator(cause) {
		cause, confirms = "security.require_session_id", c.Security.RequireSessionID
	}
	if confirms {
		c.Commands.Approve = []Class{Write, System}
		c.record("commands.approve", last(cause), true)
	}
}
