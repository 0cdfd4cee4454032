package policy

import (
	"github.com/dlclark/regexp2/v2"

	"github.com/cordon/cordon/policy/internal/pkgsettings"
	"github.com/cordon/cordon/vet"
)

// configVersion is the newest format that this release reads. A file with no version has this one.
const configVersion = 1

// Config is the merged configuration. The json tag of a field is its key.
//
// The tag "oneof" lists a key's values. A list tagged merge:"add" accumulates
// over the layers; any other list in a file replaces the one below. A list tagged
// merge:"nonempty" may be left out, but not be empty. A key tagged omitzero leaves
// Policy.Hash as it is unless the key is set.
type Config struct {
	Version  int64  `json:"version"`
	Profile  string `json:"profile" oneof:"workspace readonly strict ci"`
	StateDir string `json:"state_dir"`

	Server      Server      `json:"server"`
	Security    Security    `json:"security"`
	Commands    Commands    `json:"commands"`
	Filesystem  Filesystem  `json:"filesystem"`
	Environment Environment `json:"environment"`
	Limits      Limits      `json:"limits"`
	Network     Network     `json:"network"`
	Stage       Stage       `json:"stage"`
	Output      Output      `json:"output"`
	Vet         Vet         `json:"vet"`
	Audit       Audit       `json:"audit"`
	CI          CI          `json:"ci,omitzero"`
	Secrets     []Secret    `json:"secrets,omitzero" merge:"add"`
	Images      Images      `json:"images,omitzero"`

	// origins holds, for each key that was set, the layers that its value came from.
	origins map[string][]origin
	// layer counts the layers merged so far.
	layer int
	// files lists the configuration files that were read.
	files []file
	// withheld lists the server's secrets that a token does not get.
	withheld []Secret
	// patterns is Commands.DangerousPatterns, compiled when the layers were checked.
	patterns []*regexp2.Regexp
	network  *NetworkRules
	vetter   *vet.Vetter
	environ  environ
	flags    Options
	// packages holds the settings of the host's package managers, once the mounts are known.
	packages pkgsettings.Settings
	// imageEnv is nil, except while the variables of commands in an image are worked out.
	imageEnv environ
	// home is the home directory as the environment or the user database spells it, symlinks included.
	home string
}

// Server concerns "cordon serve".
type Server struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Description string `json:"description"`
	LogLevel    string `json:"log_level" oneof:"debug info warning error critical"`
	TLSCert     string `json:"tls_cert"`
	TLSKey      string `json:"tls_key"`
	// SpareSandboxes is how many sandboxes are built in advance, for the next sessions of the most recent callers.
	SpareSandboxes int64 `json:"spare_sandboxes"`
	// AllowedHosts lists the names, besides localhost and addresses, that an HTTP request may be for.
	AllowedHosts []string `json:"allowed_hosts"`
	// AllowedOrigins lists the web pages that may call the server.
	AllowedOrigins []string `json:"allowed_origins"`
	// TokensFile holds hashed tokens, besides those in the state directory.
	TokensFile string `json:"tokens_file,omitzero"`
	// DrainTimeout is how long running commands may go on after SIGTERM.
	DrainTimeout Duration `json:"drain_timeout,omitzero"`
	// Templates maps the names of the sandbox API's templates to their images. "" is the caller's usual root.
	Templates map[string]string `json:"templates,omitzero"`
	// SandboxDisk is the capacity of the workspace of one of that API's sandboxes, and that of its /tmp.
	SandboxDisk Size `json:"sandbox_disk,omitzero"`
	// FullSchemas gives the MCP tools output schemas with every field's type, which doubles the size of the tool list.
	FullSchemas bool `json:"full_schemas,omitzero"`
	// BinaryAsText has read_file return any file as numbered lines, even an image or another binary file.
	BinaryAsText bool `json:"binary_as_text,omitzero"`
	// Fleet makes the server one of several behind one address.
	Fleet Fleet `json:"fleet,omitzero"`
}

// Security holds the directory whitelist, and says how approvals work.
type Security struct {
	WhitelistedDirectories []string `json:"whitelisted_directories"`
	DirectoryMode          string   `json:"directory_mode" oneof:"strict approval auto"`
	// SessionTimeout is the idle time after which a session ends, and a token with no lifetime expires.
	SessionTimeout Duration `json:"session_timeout"`
	// ClientApproval lets an MCP client carry a person's answer.
	ClientApproval         bool `json:"client_approval"`
	AllowCommandSeparators bool `json:"allow_command_separators"`
	// RefuseChown makes root's chown to another user or group fail, where it would succeed without effect.
	RefuseChown bool `json:"refuse_chown,omitzero"`

	// These are cmd-line-mcp's spellings of Commands.Approve and DirectoryMode.
	AllowUserConfirmation bool `json:"allow_user_confirmation"`
	AutoApprove           bool `json:"auto_approve_directories_in_desktop_mode"`
	// RequireSessionID turns AutoApprove off, and AllowUserConfirmation on unless that is set.
	// MaxOutputSize has no effect, as in cmd-line-mcp.
	RequireSessionID bool  `json:"require_session_id"`
	MaxOutputSize    int64 `json:"max_output_size"`
}

// Commands sorts programs into classes. An entry is a program, or a program and its subcommand.
type Commands struct {
	Read     []string `json:"read"`
	Write    []string `json:"write"`
	System   []string `json:"system"`
	Blocked  []string `json:"blocked" merge:"add"`
	Unlisted Action   `json:"unlisted" oneof:"allow ask deny"`
	// DangerousPatterns are regular expressions in Python's syntax. A command whose text matches one is denied.
	DangerousPatterns []string `json:"dangerous_patterns" merge:"add"`
	// Approve lists the classes that a person must approve.
	Approve []Class `json:"approve" oneof:"write system" merge:"add"`
}

// Filesystem lists what is mounted besides the whitelist.
type Filesystem struct {
	Workspace string `json:"workspace" oneof:"writable read_only"`
	// System and Toolchains are the profile's own read-only entries.
	System     []string `json:"system"`
	Toolchains []string `json:"toolchains"`
	ReadOnly   []string `json:"read_only"`
	// Masked paths cannot be read, and Protected ones cannot be changed. Unmasked and Unprotected list exceptions.
	Masked      []string `json:"masked" merge:"add"`
	Unmasked    []string `json:"unmasked"`
	Protected   []string `json:"protected" merge:"add"`
	Unprotected []string `json:"unprotected"`
	// Masking says what a masked file is to commands.
	Masking string `json:"masking,omitzero" oneof:"stand_in unreadable"`
	// Switches and ProjectSettings are protected too, but stay writable as far as git needs them to.
	Switches        []string `json:"switches,omitzero" merge:"add"`
	ProjectSettings []string `json:"project_settings,omitzero" merge:"add"`
	// Protection is "read_only" if those two, and git's hooks and configuration, are to be treated like Protected.
	Protection string `json:"protection,omitzero" oneof:"by_class read_only"`
	// Image is an OCI image, which takes the place of System and Toolchains as the root of commands.
	Image string `json:"image,omitzero"`
}

// Environment lists the variables that commands get. A name may end in "*".
type Environment struct {
	// Inherit is the profile's own list.
	Inherit []string          `json:"inherit"`
	Allow   []string          `json:"allow"`
	Set     map[string]string `json:"set"`
	// IgnoreSettings lists the tools whose settings on the host do not hold inside.
	IgnoreSettings []string `json:"ignore_settings,omitzero" oneof:"git_programs npm pip cargo go maven"`
	// User is the name or uid of the account that commands take themselves to have.
	User string `json:"user,omitzero"`
}

// Limits bound each command. Zero means no limit, except for TmpSize.
type Limits struct {
	Enforce string  `json:"enforce" oneof:"best_effort required"`
	Memory  Size    `json:"memory"`
	Pids    int64   `json:"pids"`
	CPUs    float64 `json:"cpus"`
	TmpSize Size    `json:"tmp_size"`
	// Timeout applies to a request that names none. Failing that, an MCP call gets CallTimeout.
	Timeout     Duration `json:"timeout"`
	CallTimeout Duration `json:"call_timeout"`
	// MaxTimeout is the most that a request may ask for.
	MaxTimeout   Duration `json:"max_timeout"`
	CgroupParent string   `json:"cgroup_parent"`
	// MaxSessions and MaxJobs apply to a whole server.
	MaxSessions int64 `json:"max_sessions"`
	MaxJobs     int64 `json:"max_jobs"`
	// MaxBackgroundJobs applies to each session.
	MaxBackgroundJobs int64 `json:"max_background_jobs"`
	// Hidden keeps commands from seeing their limits, so that runtimes size themselves to the whole machine.
	Hidden bool `json:"hidden,omitzero"`
	// TotalMemory, TotalSpool and MaxConnections apply to a whole server: to its sandboxes, to the output that it keeps
	// on disk, and to its HTTP connections. Each has a default over HTTP unless the operator sets it, if only to zero.
	TotalMemory    Size  `json:"total_memory,omitzero"`
	TotalSpool     Size  `json:"total_spool,omitzero"`
	MaxConnections int64 `json:"max_connections,omitzero"`
	PerToken       Share `json:"per_token,omitzero"`
}

// Stage concerns staged changes.
type Stage struct {
	// Enabled makes the writable directories overlays.
	Enabled bool `json:"enabled"`
	// MaxSize bounds one change set; zero is no limit. Expiry is counted from the last command of the set.
	MaxSize Size     `json:"max_size"`
	Expiry  Duration `json:"expiry"`
	// Apply is the answer to a caller who asks to apply its own changes.
	Apply Action `json:"apply" oneof:"allow ask deny"`
}

// Output bounds what a result carries.
type Output struct {
	MaxSize Size `json:"max_size"`
	// SpoolSize is how much of a job's output is kept on disk.
	SpoolSize Size `json:"spool_size"`
	// Format has no effect, as in cmd-line-mcp.
	Format string `json:"format"`
	// RepeatHints gives every command the hints that otherwise come once in a session.
	RepeatHints bool `json:"repeat_hints,omitzero"`
}

// Audit concerns the log.
type Audit struct {
	Enabled bool `json:"enabled"`
	// MaxSize is the size at which the log is rotated; zero means never. Keep is how many rotated files stay; zero
	// means all.
	MaxSize Size  `json:"max_size"`
	Keep    int64 `json:"keep"`
	// Execs records each program that a command executes.
	Execs bool `json:"execs,omitzero"`
}
