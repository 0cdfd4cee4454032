package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

const (
	// ephemeralHome is both the home and the workspace of an ephemeral session. ephemeralLink is a symlink to it.
	ephemeralHome, ephemeralLink = "/home/user", "/workspace"
	// defaultSandboxDisk applies without server.sandbox_disk, unless limits.tmp_size is less.
	defaultSandboxDisk Size = 1 << 30
)

// Ephemeral describes a session whose workspace is a new tmpfs, which ends with it. Its fields give no more access.
//
// Deprecated: Ephemeral is exported for cordon's own use, and is not part of the stable API.
type Ephemeral struct {
	// With LimitHosts, commands reach only what both the policy and Hosts allow, and nothing more can be approved.
	LimitHosts bool
	Hosts      []string
	// Deny adds to network.deny.
	Deny []string
	// Template names one of server.templates, or is empty.
	Template string
}

// ForEphemeral returns the policy of an ephemeral session. It has the read-only mounts of p, but neither p's workspace
// nor any other directory that commands can write to, so no two such sessions share a file that either can change.
//
// Deprecated: ForEphemeral is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ForEphemeral(e Ephemeral) (*Policy, error) {
	c := *p.Config
	own := *p
	own.Config, own.ephemeral, own.aliases = &c, &e, nil
	own.Workspace, own.Home = ephemeralHome, ephemeralHome
	own.account = cmp.Or(p.account, &Account{Name: "user", UID: 1000, GID: 1000})

	// With no writable mount, every command of the session runs in the one sandbox that has the tmpfs.
	c.Filesystem.Workspace, c.Stage.Enabled = "read_only", false
	c.Limits.TmpSize = cmp.Or(c.Server.SandboxDisk, min(defaultSandboxDisk, c.Limits.TmpSize))
	own.Mounts = slices.DeleteFunc(slices.Clone(p.Mounts), func(m Mount) bool {
		return m.Writable || m.AsOwner && hostpath.Within(m.Path, p.Workspace) ||
			hostpath.Within(m.Path, ephemeralLink) || hostpath.Within(ephemeralHome, m.Path) || m.Path == "/tmp"
	})
	own.hideWorkOf(p)
	own.Links = slices.DeleteFunc(slices.Clone(p.Links), func(link Link) bool {
		return hostpath.Within(link.Path, ephemeralLink) || hostpath.Within(ephemeralHome, link.Path)
	})
	if !p.inImage.hasEphemeralLink {
		own.Links = append(own.Links, Link{Path: ephemeralLink, Target: ephemeralHome})
	}

	// The host's /home/user may be a stranger's, so git's settings must not be looked for there.
	c.environ = maps.Clone(c.environ)
	c.environ["GIT_CONFIG_GLOBAL"], c.environ["XDG_CONFIG_HOME"] = "", strings.TrimSuffix(p.GitUserFile(""), "/git/")

	if err := own.narrowNetwork(e); err != nil {
		return nil, err
	}
	own.Env = own.ephemeralEnv(p.Home)
	return &own, (&resolver{Policy: &own}).computeHash()
}

// hideWorkOf hides the workspace and the writable directories of base where one of p's read-only mounts lies around
// them, as /usr does around /usr/src/app. They would otherwise show through it, and without their masks.
func (p *Policy) hideWorkOf(base *Policy) {
	dirs := []string{base.Workspace}
	for _, m := range base.Mounts {
		if m.Writable {
			dirs = append(dirs, m.Path)
		}
	}
	slices.Sort(dirs)
	dirs = slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool { return !p.isMounted(filepath.Dir(dir)) })
	p.Hidden = slices.Concat(p.Hidden, dirs)
	// Nothing can be mounted in a hidden directory.
	p.Mounts = slices.DeleteFunc(p.Mounts, func(m Mount) bool { return hostpath.Within(m.Path, dirs...) })
}

// IsEphemeral reports whether the policy came from ForEphemeral.
//
// Deprecated: IsEphemeral is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsEphemeral() bool { return p.ephemeral != nil }

// LimitsHosts reports whether the policy came from ForEphemeral with LimitHosts.
//
// Deprecated: LimitsHosts is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) LimitsHosts() bool { return p.IsEphemeral() && p.ephemeral.LimitHosts }

// NarrowedLike returns p, or if other is ephemeral, the policy that ForEphemeral makes of p with the same options.
//
// Deprecated: NarrowedLike is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) NarrowedLike(other *Policy) (*Policy, error) {
	if !other.IsEphemeral() {
		return p, nil
	}
	if reference := p.Config.Server.Templates[other.ephemeral.Template]; reference != "" {
		if other.Image == nil || other.Image.Reference != reference {
			return nil, fmt.Errorf("the template %s has another image", other.ephemeral.Template)
		}
		var err error
		p, err = p.InImage(*other.Image)
		if err != nil {
			return nil, err
		}
	}
	return p.ForEphemeral(*other.ephemeral)
}

// ephemeralEnv returns p.Env as it must be now that the home is no longer hostHome.
func (p *Policy) ephemeralEnv(hostHome string) []string {
	// Go's settings are otherwise kept in a file of the stored home, which this session does not have.
	env := environ{}
	maps.Copy(env, p.Config.packages.GoEnv)
	for name, value := range newEnviron(p.Env) {
		// A cache moves with the home. A toolchain stays where it is mounted.
		if p.Image == nil && !strings.Contains(value, ":") && hostpath.Within(value, hostHome) && !p.isMounted(value) {
			value = p.Home + strings.TrimPrefix(value, hostHome)
		}
		env[name] = value
	}
	env["HOME"], env["USER"], env["LOGNAME"] = p.CommandHome(), p.account.Name, p.account.Name
	// No login script runs to add this. Where programs are listed by name, a command must not get to supply one.
	if p.Config.Commands.Unlisted == Allow {
		env["PATH"] += ":" + p.CommandHome() + "/.local/bin"
	}
	if len(p.Network.sshHosts) == 0 {
		delete(env, "SSH_AUTH_SOCK")
	}
	return env.list()
}
