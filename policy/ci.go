package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// CI concerns the ci profile. Other profiles ignore it.
type CI struct {
	// Scope is "step" if each step gets a sandbox of its own, and the workspace's lasting home. Empty means "job".
	Scope string `json:"scope,omitzero" oneof:"job step"`
	// KeepWorkspace leaves GitHub's workspace for the next job.
	KeepWorkspace bool `json:"keep_workspace,omitzero"`
	// Cache lists the directories of the home, each as ~/PATH, that all the jobs of a project share.
	Cache []string `json:"cache,omitzero"`
	// Images lists the images that a GitLab job may name.
	Images []string `json:"images,omitzero"`
	// WorkflowCommands is "ignore" if GitHub's runner is to take no commands from a step's output.
	WorkflowCommands string `json:"workflow_commands,omitzero" oneof:"allow ignore"`
}

// A CIJob is the job of a CI system that commands belong to. Whoever makes one removes its directories afterwards.
//
// Deprecated: CIJob is exported for cordon's own use, and is not part of the stable API.
type CIJob struct {
	// Dir lies in the state directory, and holds the job's homes.
	Dir string
	// Project names the jobs that share CI.Cache. If it is empty, the workspace does.
	Project string
	// OwnDirs lists the directories of the host that are removed with the job.
	OwnDirs []string
	// IsScratch says that they were also empty at its start, and that no program of the host reads them.
	IsScratch bool
	// NeedsHostSystem leaves out filesystem.image.
	NeedsHostSystem bool
}

// fitToCIJob comes after the layers have been merged.
func (c *Config) fitToCIJob() {
	if job := c.flags.CIJob; job != nil && job.NeedsHostSystem {
		c.Filesystem.Image = ""
	}
}

func (c *Config) checkCI() error {
	for _, reference := range c.CI.Images {
		if err := checkImagePath(reference); err != nil {
			return c.invalid("ci.images", "%v", err)
		}
	}
	for _, entry := range c.CI.Cache {
		rest, inHome := strings.CutPrefix(entry, "~/")
		if !inHome || !filepath.IsLocal(rest) || filepath.Clean(rest) == "." {
			return c.invalid("ci.cache", "%q is not a directory within the home, such as ~/.npm", entry)
		}
	}
	return nil
}

// CIJob returns the job that the policy was loaded for, or nil.
//
// Deprecated: CIJob is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) CIJob() *CIJob { return p.Config.flags.CIJob }

// HasJobScope reports whether the home must not outlast a CI job. Without a CIJob it must end with its sandbox.
//
// Deprecated: HasJobScope is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) HasJobScope() bool {
	return p.CIJob() != nil || p.Config.Profile == "ci" && p.Config.CI.Scope != "step"
}

// HomesInUse is Homes for the policy's own workspace, or the directory that takes its place in a CI job.
//
// Deprecated: HomesInUse is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) HomesInUse(writable bool) string {
	lasting := p.Homes(p.Workspace, writable)
	if job := p.CIJob(); job != nil {
		return filepath.Join(job.Dir, strings.TrimPrefix(lasting, p.StateDir))
	}
	return lasting
}

// WritesEndWithJob reports whether all of mounts that commands can write to are removed with a CI job.
//
// Deprecated: WritesEndWithJob is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) WritesEndWithJob(mounts []Mount) bool {
	job := p.CIJob()
	outlasts := func(m Mount) bool { return m.Writable && !hostpath.Within(m.Path, job.OwnDirs...) }
	return job != nil && hostpath.Within(p.Workspace, job.OwnDirs...) && !slices.ContainsFunc(mounts, outlasts)
}

// SandboxHash is like Hash, but the same for two policies whose commands can share a sandbox: those that differ only
// in the commands' variables and timeout. It covers the values of secrets, so it must not be stored.
//
// Deprecated: SandboxHash is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) SandboxHash() (string, error) {
	c, shared := *p.Config, *p
	shared.Config = &c
	c.Environment.Allow, c.Environment.Set = nil, nil
	if c.Limits.Timeout != 0 {
		// A request can have any timeout up to the longer of these. Only "none" cannot be asked for.
		c.Limits.Timeout = max(c.Limits.Timeout, c.Limits.MaxTimeout)
	}
	// A symlink in a mount is there in any case.
	shared.Links = slices.DeleteFunc(slices.Clone(p.Links), func(link Link) bool { return p.isMounted(link.Path) })

	// The supervisor itself reads these.
	variables := maps.Clone(c.environ)
	maps.DeleteFunc(variables, func(name, _ string) bool {
		isSource := slices.ContainsFunc(c.allSecrets(), func(s Secret) bool { return s.variable() == name })
		return !isSource && p.ProxyVariable(name) == "" && (name != "SSH_AUTH_SOCK" || len(c.Network.SSHAgent) == 0)
	})
	files, _, goEnv := p.PackageFiles()
	text, err := json.Marshal(struct {
		Policy                  *Policy
		Home                    string
		Variables, Files, GoEnv map[string]string
	}{&shared, newEnviron(p.Env)["HOME"], variables, files, goEnv})
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:]), err
}
