package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

// spec describes the caller's sandbox for commands that may write or not.
func (c *caller) spec(writable bool) sandbox.Spec {
	p, limits := c.policy, c.policy.Config.Limits
	spec := sandbox.Spec{
		Mounts: c.mounts(writable, nil),
		User:   p.User, Home: p.Home, HomeStore: filepath.Join(p.Homes(p.Workspace, writable), hashOf(c.id)[:24]),
		TmpSize: int64(limits.TmpSize),
	}
	config, ignores := gitSettings(p)
	spec.Etc = map[string]string{
		"resolv.conf": egress.ResolvConf, "gitconfig": config,
		ignoreFile: ignores + "\n*" + pathguard.Suffix + "\n" + ignoreLines(p.Hidden, spec.Mounts),
	}
	if limits.Memory > 0 {
		// Room for a job at its limit and a neighbour at its own, a full /tmp and /dev/shm, and the init.
		const initMemory = 64 << 20
		spec.Memory = 2*int64(min(limits.Memory, 1<<50)+min(limits.TmpSize, 1<<50)) + initMemory
	}
	for _, link := range p.Links {
		spec.Links = append(spec.Links, sandbox.Link(link))
	}
	c.reserve(spec.Mounts)
	spec.Hidden = slices.Concat(p.Hidden, p.BlockedFiles)
	return spec
}

func (c *caller) mounts(writable bool, granted []string) []sandbox.Mount {
	var mounts []sandbox.Mount
	for _, m := range c.policy.MountsFor(writable, granted) {
		mounts = append(mounts, sandbox.Mount{Path: m.Path, Writable: m.Writable, AsOwner: m.AsOwner})
	}
	return append(c.repositories(mounts), mounts...)
}

// grantedMount returns the mount for an approved directory, ready to be made.
func (c *caller) grantedMount(dir string, writable bool) sandbox.Mount {
	mounts := c.mounts(writable, []string{dir})
	c.reserve(mounts)
	return mounts[len(mounts)-1]
}

// reserve creates cordon's own folders before a command can, since a later run would trust what it found there.
// The state folder is made under a read-only mount too: it will appear, and only what exists can be hidden.
func (c *caller) reserve(mounts []sandbox.Mount) {
	for _, path := range c.policy.Hidden {
		exposed := slices.ContainsFunc(mounts, func(m sandbox.Mount) bool {
			return (m.Writable || path == c.policy.StateDir) && strings.HasPrefix(path, m.Path+"/")
		})
		if !exposed || filepath.Base(path) != "cordon" && path != c.policy.StateDir {
			continue
		}
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			_ = os.MkdirAll(path, 0o700) // if this fails, the sandbox refuses the mount
		}
	}
}

func (c *caller) limits() sandbox.Limits {
	limits := c.policy.Config.Limits
	return sandbox.Limits{Memory: int64(limits.Memory), Pids: limits.Pids, CPUs: limits.CPUs}
}
