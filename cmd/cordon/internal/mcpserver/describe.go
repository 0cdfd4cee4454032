package mcpserver

import (
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
)

type commandLists struct {
	Read     []string      `json:"read_commands"`
	Write    []string      `json:"write_commands"`
	System   []string      `json:"system_commands"`
	Blocked  []string      `json:"blocked_commands"`
	Unlisted policy.Action `json:"unlisted"`
}

func availableCommands(p *policy.Policy) commandLists {
	c := p.Config.Commands
	return commandLists{list(c.Read), list(c.Write), list(c.System), list(c.Blocked), c.Unlisted}
}

type classLists struct {
	Read   []string `json:"read"`
	Write  []string `json:"write"`
	System []string `json:"system"`
}

func classes(c policy.Commands) classLists {
	return classLists{list(c.Read), list(c.Write), list(c.System)}
}

type separators[T any] struct {
	Pipe      T `json:"pipe"`
	Semicolon T `json:"semicolon"`
	Ampersand T `json:"ampersand"`
}

func separatorSupport[T any](c *policy.Config, yes, no T) separators[T] {
	support := func(separator string) T {
		patterns := c.Commands.DangerousPatterns
		if !c.Security.AllowCommandSeparators || slices.Contains(patterns, separator) ||
			slices.Contains(patterns, `\`+separator) {
			return no
		}
		return yes
	}
	return separators[T]{support("|"), support(";"), support("&")}
}

type example struct {
	Command     string `json:"command"`
	Description string `json:"description"`
}

type help struct {
	Capabilities struct {
		Supported    classLists         `json:"supported_commands"`
		Blocked      []string           `json:"blocked_commands"`
		Chaining     separators[string] `json:"command_chaining"`
		Restrictions string             `json:"command_restrictions"`
	} `json:"capabilities"`
	Examples []example `json:"examples"`
	Approach struct {
		LargeFiles string `json:"finding_large_files"`
		Files      string `json:"file_searching"`
		Text       string `json:"text_searching"`
		Viewing    string `json:"file_viewing"`
		Sorting    string `json:"sorting"`
		Processing string `json:"text_processing"`
		Columns    string `json:"column_filtering"`
	} `json:"recommended_approach"`
	Permissions struct {
		Read   string `json:"read_commands"`
		Write  string `json:"write_commands"`
		System string `json:"system_commands"`
	} `json:"permissions"`
}

func commandHelp(p *policy.Policy) help {
	commands := p.Config.Commands
	var h help
	h.Capabilities.Supported, h.Capabilities.Blocked = classes(commands), list(commands.Blocked)
	h.Capabilities.Chaining = separatorSupport(p.Config, "Supported", "Not supported")
	h.Capabilities.Restrictions = "Every program in a command is checked, and the strictest " +
		"class wins. Writing to a file makes it a write. " +
		"The answer to a program in no list is: " + string(commands.Unlisted) + ". " + networkNote(p)
	h.Examples = []example{
		{"ls -la", "List the workspace"},
		{"find . -name '*.md'", "Find files by name"},
		{"grep -rn TODO .", "Search inside files"},
		{"head -n 40 README.md", "Show the start of a file"},
		{"du -sk ./* | sort -rn | head", "Show what takes the most room"},
		{"cd docs && wc -l ./*", "Work in another directory for one call"},
		{"mkdir -p out && cp notes.txt out/", "Copy a file, which is a write"},
	}
	h.Approach.LargeFiles = "find . -type f -size +50M"
	h.Approach.Files = "find . -iname PATTERN"
	h.Approach.Text = "grep -rn PATTERN ."
	h.Approach.Viewing, h.Approach.Sorting = "head, tail or cat; a pager has no terminal", "sort, with -n for numbers"
	h.Approach.Processing, h.Approach.Columns = "sed or awk", "awk '{print $2}'"

	permission := func(class policy.Class) string {
		if slices.Contains(commands.Approve, class) {
			return "A person must approve them once for the session; ask with approve_command_type."
		}
		return "They run without approval."
	}
	h.Permissions.Read = permission(policy.Read)
	h.Permissions.Write = permission(policy.Write)
	h.Permissions.System = permission(policy.System)
	return h
}

// settings has cmd-line-mcp's keys with its types. The rest of the configuration is the operator's business.
type settings struct {
	Server struct {
		Name        string `json:"name"`
		Version     string `json:"version"`
		Description string `json:"description"`
		LogLevel    string `json:"log_level"`
	} `json:"server"`
	Security struct {
		SessionTimeout   int64    `json:"session_timeout"`
		MaxOutputSize    int64    `json:"max_output_size"`
		UserConfirmation bool     `json:"allow_user_confirmation"`
		RequireSessionID bool     `json:"require_session_id"`
		Separators       bool     `json:"allow_command_separators"`
		Whitelist        []string `json:"whitelisted_directories"`
		AutoApprove      bool     `json:"auto_approve_directories_in_desktop_mode"`
		DirectoryMode    string   `json:"directory_mode"`
	} `json:"security"`
	Output struct {
		MaxSize int64  `json:"max_size"`
		Format  string `json:"format"`
	} `json:"output"`
	Commands struct {
		Read     int `json:"read_count"`
		Write    int `json:"write_count"`
		System   int `json:"system_count"`
		Blocked  int `json:"blocked_count"`
		Patterns int `json:"dangerous_patterns_count"`
		Lists    struct {
			classLists
			Blocked  []string `json:"blocked"`
			Patterns []string `json:"dangerous_patterns"`
		} `json:"full_command_lists"`
	} `json:"commands"`
	Separators   separators[bool] `json:"separator_support"`
	Whitelisting struct {
		Enabled     bool     `json:"enabled"`
		Directories []string `json:"whitelisted_directories"`
		Note        string   `json:"note"`
	} `json:"directory_whitelisting"`
}

func configuration(p *policy.Policy) settings {
	c := p.Config
	var s settings
	s.Server.Name = c.Server.Name
	s.Server.Version = c.Server.Version
	s.Server.Description = c.Server.Description
	s.Server.LogLevel = c.Server.LogLevel

	security := &s.Security
	security.SessionTimeout = int64(time.Duration(c.Security.SessionTimeout).Seconds())
	security.MaxOutputSize, security.RequireSessionID = c.Security.MaxOutputSize, c.Security.RequireSessionID
	security.UserConfirmation, security.Separators = len(c.Commands.Approve) > 0, c.Security.AllowCommandSeparators
	security.Whitelist = whitelist(p)
	security.DirectoryMode = c.Security.DirectoryMode
	security.AutoApprove = c.Security.DirectoryMode == "auto"
	s.Output.MaxSize, s.Output.Format = int64(c.Output.MaxSize), c.Output.Format

	counts, lists := &s.Commands, &s.Commands.Lists
	lists.classLists = classes(c.Commands)
	lists.Blocked = list(c.Commands.Blocked)
	lists.Patterns = list(c.Commands.DangerousPatterns)
	counts.Read, counts.Write, counts.System = len(lists.Read), len(lists.Write), len(lists.System)
	counts.Blocked, counts.Patterns = len(lists.Blocked), len(lists.Patterns)

	s.Separators = separatorSupport(c, true, false)
	s.Whitelisting.Enabled, s.Whitelisting.Directories = true, security.Whitelist
	s.Whitelisting.Note = "Other directories do not exist for a command until they are approved."
	return s
}
