package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon/cordon/vet"
)

// A Policy is a configuration resolved against this host. Its paths go through
// no link. Treat it as read-only.
type Policy struct {
	Config *Config

	// Workspace is where a command runs unless it names a directory.
	Workspace  string
	User, Home string
	// Mounts lists every host path that commands can reach.
	Mounts []Mount
	Links  []Link
	// Hidden lists cordon's own files and folders, which commands never reach.
	Hidden  []string
	Guarded Guarded
	// BlockedFiles lists the programs of commands.blocked that the kernel can keep from starting.
	BlockedFiles []string
	// StateDir holds the audit log and the private homes; ScratchDir, what ends with the process.
	StateDir, ScratchDir string
	// Env is the environment of commands.
	Env []string `json:"-"`
	// Network is Config.Network, compiled.
	Network *NetworkRules `json:"-"`
	// RequireCgroup says that a command must not run without its limits.
	RequireCgroup bool
	// Warnings describe entries that were left out.
	Warnings []string `json:"-"`

	vetter *vet.Vetter
	hash   string
	chosen []string
}

// A Mount is a host path that commands can reach.
type Mount struct {
	Path string
	// Writable holds for commands that are allowed to write at all.
	Writable bool
	// AsOwner gives root's commands the access of the path's owner. System folders lack it.
	AsOwner bool
}

// Load reads the configuration and resolves it.
func Load(opts Options) (*Policy, error) {
	c, err := LoadConfig(opts)
	if err != nil {
		return nil, err
	}
	return resolve(c)
}

// For returns the policy with another workspace or profile, as a token may have.
// The workspace must have no link in its path: one that appeared there is a command's.
func (p *Policy) For(workspace, profile string) (*Policy, error) {
	opts := p.Config.flags
	opts.Workspace, opts.Profile = cmp.Or(workspace, p.Workspace), cmp.Or(profile, opts.Profile)
	c, err := build(opts, p.Config.files)
	if err != nil {
		return nil, err
	}
	// What the operator opened up for the server's own workspace is not for a caller who was given less.
	if workspace != "" {
		c.Security.WhitelistedDirectories, c.flags.Writable = nil, nil
	} else if !c.workspaceIsWritable() {
		c.flags.ReadOnly, c.flags.Writable = slices.Concat(c.flags.ReadOnly, c.flags.Writable), nil
	}
	other, err := resolve(c)
	if err == nil && other.Workspace != opts.Workspace {
		return nil, fmt.Errorf("the workspace %s now goes through a symbolic link", opts.Workspace)
	}
	return other, err
}

// CheckScope returns a workspace and a profile in the form that Policy.For
// takes, or says why it would refuse them. Either may be empty.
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

func resolve(c *Config) (_ *Policy, err error) {
	p := &Policy{Config: c, Network: c.network, vetter: c.vetter, User: SystemUser(), RequireCgroup: c.requiresCgroup(), Warnings: c.olderWarnings()}
	r := &resolver{Policy: p}
	for _, step := range []func() error{r.findHome, r.findOwnFiles, r.findMounts, r.refuseWritableLinks, r.findGuarded} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	for _, found := range r.trusted {
		p.chosen = append(p.chosen, found.path)
	}
	p.Env = c.commandEnv(p.User, p.Home)
	p.BlockedFiles = p.findBlockedFiles()

	text, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(text)
	p.hash = hex.EncodeToString(sum[:])
	return p, nil
}

// Hash identifies the policy: the configuration, and the paths that it led to.
func (p *Policy) Hash() string { return p.hash }

// ProxyVariable returns one of the variables that name the host's proxy, such as HTTPS_PROXY.
func (p *Policy) ProxyVariable(name string) string {
	if !strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
		return ""
	}
	return p.Config.environ[name]
}

// Vetter has the configured rules.
func (p *Policy) Vetter() *vet.Vetter { return p.vetter }

// requiresCgroup holds a limit that somebody chose to be meant, unless they also chose best_effort.
func (c *Config) requiresCgroup() bool {
	limits := c.Limits
	configured := c.SetByOperator("limits.memory") && limits.Memory > 0 ||
		c.SetByOperator("limits.pids") && limits.Pids > 0 || limits.CPUs > 0
	flagged := c.flags.Memory > 0 || c.flags.Pids > 0 || c.flags.CPUs > 0
	return limits.Enforce == "required" || flagged || configured && !c.SetByOperator("limits.enforce")
}

func (p *Policy) checkLinks(found place) error {
	for _, link := range found.links {
		inWorkspace := within(link.Path, p.Workspace) && link.Path != p.Workspace
		if (inWorkspace || p.CanWrite(link.Path)) && !withinAny(link.Path, p.Hidden...) {
			return refuseLink(link, found)
		}
	}
	return nil
}

func refuseLink(link Link, found place) error {
	return fmt.Errorf("%s is a symbolic link in a folder that commands can write to, so cordon does not follow it; "+
		"if %s is what you mean, name that", link.Path, found.path)
}

// Trust returns where an operator's path leads, unless a command could have
// pointed it at something that commands cannot read themselves.
func (p *Policy) Trust(path string) (string, error) {
	found, err := locateRelative(path)
	if _, visible := p.mountOf(found.path); err == nil && (!visible || withinAny(found.path, p.Hidden...)) {
		err = p.checkLinks(found)
	}
	return found.path, err
}

// Homes returns the folder that holds the private homes of a workspace's commands,
// apart for those that may write: what one kind leaves there must not steer the other.
func (p *Policy) Homes(workspace string, writable bool) string {
	sum := sha256.Sum256(fmt.Append(nil, writable, " ", workspace))
	return filepath.Join(p.StateDir, "homes", hex.EncodeToString(sum[:12]))
}

// mountOf returns the innermost mount that contains path.
func (p *Policy) mountOf(path string) (innermost Mount, ok bool) {
	for _, m := range p.Mounts {
		if within(path, m.Path) && len(m.Path) > len(innermost.Path) {
			innermost, ok = m, true
		}
	}
	return innermost, ok
}

// CanWrite reports whether path lies in a writable mount.
func (p *Policy) CanWrite(path string) bool {
	m, _ := p.mountOf(path)
	return m.Writable
}

// CurrentDir returns the directory in which a command typed at a shell is to
// run: the current one, unless Options.Workspace points away from it.
func (p *Policy) CurrentDir() (string, error) {
	dir, err := syscall.Getwd()
	if p.Config.namedWorkspace() != "" && (err != nil || !within(dir, p.Workspace)) {
		return p.Workspace, nil
	}
	if err != nil {
		return "", errors.New("the current directory no longer exists")
	}
	if m, ok := p.mountOf(dir); ok && m.AsOwner || dir == p.Workspace {
		return dir, nil
	}
	return dir, p.checkAdoptable(dir)
}

func (p *Policy) checkAdoptable(dir string) error {
	if within(p.Home, dir) || isSystemDir(dir) {
		return fmt.Errorf("the current directory, %s, is too much to give a command unasked: "+
			"change to a project's folder, or name one with --workspace", dir)
	}
	return nil
}
