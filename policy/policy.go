package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
	"github.com/cordon/cordon/vet"
)

// A Policy is a configuration resolved against this host. Its paths go through no symlink.
//
// Treat a Policy and its Config as read-only, and goroutines may then share them. [Policy.Hash] is computed once,
// and would not show a change.
type Policy struct {
	Config *Config

	// Workspace is where a command runs unless it names a directory.
	Workspace  string
	User, Home string
	// Mounts lists every host path that commands can reach.
	Mounts []Mount
	// Links lists the symlinks on the way to the home and the mounts.
	Links []Link
	// Hidden lists cordon's own files and directories, which commands never reach.
	Hidden []string
	// Guarded holds the patterns of the masked and the protected paths.
	Guarded Guarded
	// BlockedFiles lists the files behind the programs of commands.blocked, which the sandbox hides.
	BlockedFiles []string
	// StateDir holds the audit log and the private homes. ScratchDir holds files that end with the process.
	StateDir, ScratchDir string
	// Env is the environment of commands.
	Env []string `json:"-"`
	// Network is Config.Network, compiled.
	Network *NetworkRules `json:"-"`
	// RequireCgroup says that a command must not run without its limits.
	RequireCgroup bool
	// Warnings describe entries that were left out.
	Warnings []string `json:"-"`
	// Image is nil unless the policy came from InImage.
	//
	// Deprecated: Image is exported for cordon's own use, and is not part of the stable API.
	Image *Image `json:",omitzero"`

	vetter *vet.Vetter
	hash   string
	// chosen lists the paths of resolver.trusted.
	chosen []string
	// account is nil unless environment.user is set.
	account *Account
	// aliases lists the paths by which the user reached the current directory and the workspace.
	aliases []alias
	// ephemeral is nil unless the policy came from ForEphemeral.
	ephemeral *Ephemeral
	// isAgents says that the policy came from ForAgent.
	isAgents bool
	// chosenMounts and operatorsEnv are Mounts and environment.set without what the host's system and toolchains add.
	chosenMounts []chosenMount
	operatorsEnv environ
	inImage      inImage
}

// A Mount is a host path that commands can reach.
type Mount struct {
	Path string
	// Writable applies only to commands that may write; see Decision.Writable.
	Writable bool
	// AsOwner makes the mount id-mapped when cordon runs as root, so that commands have the access of the path's
	// owner. It is false for system directories. The field's name is part of Policy.Hash.
	AsOwner bool
}

// IDMapped returns m.AsOwner, under the name that package sandbox and the kernel use.
func (m Mount) IDMapped() bool { return m.AsOwner }

// Load reads the configuration and resolves it.
func Load(opts Options) (*Policy, error) {
	c, err := LoadConfig(opts)
	if err != nil {
		return nil, err
	}
	return resolve(c)
}

// For returns the policy with another workspace or profile, as a token may have.
// Either may be empty. The workspace must go through no symlink, because a command may have made it.
func (p *Policy) For(workspace, profile string) (*Policy, error) {
	return p.variant(p.Config.flags, workspace, profile, true)
}

// variant resolves p's files anew, with other options. isApart says that the result is for a caller with a workspace or
// a profile of its own.
func (p *Policy) variant(opts Options, workspace, profile string, isApart bool) (*Policy, error) {
	opts.Workspace, opts.Profile = cmp.Or(workspace, p.Workspace), cmp.Or(profile, opts.Profile)
	c, err := build(opts, p.Config.files)
	if err != nil {
		return nil, err
	}
	// A caller with a workspace or a read-only profile of its own does not get the server's writable directories.
	if workspace != "" {
		c.Security.WhitelistedDirectories, c.flags.Writable = nil, nil
	} else if isApart && !c.workspaceIsWritable() {
		c.flags.ReadOnly, c.flags.Writable = slices.Concat(c.flags.ReadOnly, c.flags.Writable), nil
	}
	other, err := resolve(c)
	if err != nil {
		return nil, err
	}
	if other.Workspace != opts.Workspace {
		return nil, fmt.Errorf("the workspace %s now goes through a symbolic link", opts.Workspace)
	}
	for _, a := range p.aliases {
		other.addAlias(a)
	}
	return other, nil
}

// CheckScope returns a workspace and a profile in the form that Policy.For
// takes, or says why it would refuse them. Either may be empty.
//
// Deprecated: CheckScope is exported for cordon's own use, and is not part of the stable API.
func (c *Config) CheckScope(workspace, profile string) (string, string, error) {
	opts := c.flags
	opts.Workspace, opts.Profile = workspace, profile
	scoped, err := build(opts, c.files)
	if err != nil {
		return "", "", err
	}
	if profile != "" {
		profile = scoped.Profile
	}
	if workspace == "" {
		return "", profile, nil
	}
	p, err := resolve(scoped)
	if err != nil {
		return "", "", err
	}
	return p.Workspace, profile, nil
}

// Hash identifies the policy: the configuration, and the paths that it led to. Stored approvals are keyed on it.
func (p *Policy) Hash() string { return p.hash }

// ProxyVariable returns one of the variables that name the host's proxy, such as HTTPS_PROXY.
//
// Deprecated: ProxyVariable is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ProxyVariable(name string) string {
	if !strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
		return ""
	}
	return p.Config.environ[name]
}

// Vetter returns the vetter with the configured rules.
func (p *Policy) Vetter() *vet.Vetter { return p.vetter }

// requiresCgroup reports whether commands must not run without their limits. A limit from a flag always requires a
// cgroup. A limit that the operator configured does too, unless the operator also set limits.enforce.
func (c *Config) requiresCgroup() bool {
	limits := c.Limits
	configured := c.SetByOperator("limits.memory") && limits.Memory > 0 ||
		c.SetByOperator("limits.pids") && limits.Pids > 0 || limits.CPUs > 0
	flagged := c.flags.Memory > 0 || c.flags.Pids > 0 || c.flags.CPUs > 0
	return limits.Enforce == "required" || flagged || configured && !c.SetByOperator("limits.enforce")
}

// Homes returns the directory that holds the private homes of a workspace's commands. Commands that may write have
// another directory than those that may not, so that neither kind can leave a file there that the other would run.
//
// Deprecated: Homes is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Homes(workspace string, writable bool) string {
	sum := sha256.Sum256(fmt.Append(nil, writable, " ", workspace))
	return filepath.Join(p.StateDir, "homes", hex.EncodeToString(sum[:12]))
}

// mountOf returns the innermost mount that contains path.
func (p *Policy) mountOf(path string) (innermost Mount, ok bool) {
	for _, m := range p.Mounts {
		if hostpath.Within(path, m.Path) && len(m.Path) > len(innermost.Path) {
			innermost, ok = m, true
		}
	}
	return innermost, ok
}

func (p *Policy) isMounted(path string) bool {
	_, ok := p.mountOf(path)
	return ok
}

// CanWrite reports whether path lies in a writable mount.
func (p *Policy) CanWrite(path string) bool {
	m, _ := p.mountOf(path)
	return m.Writable
}

// CurrentDir returns the directory in which to run a command that was typed at a shell. That is the current
// directory, or the workspace if Options.Workspace names one that does not contain the current directory.
func (p *Policy) CurrentDir() (string, error) {
	dir, err := hostpath.Cwd()
	elsewhere := errors.Is(err, hostpath.ErrNoCwd) || err == nil && !hostpath.Within(dir, p.Workspace)
	if p.Config.namedWorkspace() != "" && elsewhere {
		return p.Workspace, nil
	}
	if err != nil {
		return "", err
	}
	if m, ok := p.mountOf(dir); ok && m.AsOwner || dir == p.Workspace {
		return dir, nil
	}
	return dir, p.checkImplicitDir(dir)
}

// checkImplicitDir refuses a directory that is too broad to mount only because it is the current one.
func (p *Policy) checkImplicitDir(dir string) error {
	if hostpath.Within(p.Home, dir) || hostpath.IsSystemDir(dir) {
		return fmt.Errorf("the current directory, %s, is too much to give a command unasked: "+
			"change to a project's directory, or name one with --workspace", dir)
	}
	return nil
}
