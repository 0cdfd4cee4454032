package session

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/gitsettings"
)

// This file translates a policy into what package sandbox takes.

// A plan describes one of a principal's sandboxes.
type plan struct {
	principal *auth.Principal
	spec      sandbox.Spec
	// roots are the mounts in which paths are masked and protected, each as it is for a command that
	// may write. They come from the same look at the host as spec does, so that no mount can be without its root.
	roots []pathguard.Root
	// hostSettings is the host's own git configuration, whose programs are protected.
	hostSettings []gitrepo.Setting
	// sessionImage is the overlay that the sandbox is to share. It is nil until the session has one.
	sessionImage *sandbox.Image
}

// planFor returns the plan of a principal's sandbox for commands that may write, or not.
func planFor(principal *auth.Principal, writable bool) (plan, error) {
	mounts, err := Mounts(principal.Policy, true, nil)
	if err != nil {
		return plan{}, err
	}
	roots := guardedRoots(principal.Policy, mounts)
	for i := range mounts {
		mounts[i].Writable = mounts[i].Writable && writable
	}
	spec, err := specFor(principal, mounts, writable)
	if err != nil {
		return plan{}, err
	}
	hostSettings, err := gitsettings.Host(principal.Policy.OnHost())
	return plan{principal: principal, spec: spec, roots: roots, hostSettings: hostSettings}, err
}

// copyStoreOf returns the directory that keeps a principal's private copies of git's controls, or "" if it gets none.
func copyStoreOf(principal *auth.Principal) string {
	if !principal.Policy.Guarded.ByClass || !principal.MayWrite() || outlastsCIJob(principal.Policy) {
		return ""
	}
	return principal.HomeStore(true) + "-git"
}

func specFor(principal *auth.Principal, mounts []sandbox.Mount, writable bool) (sandbox.Spec, error) {
	p, limits := principal.Policy, principal.Policy.Config.Limits
	account := p.Account()
	spec := sandbox.Spec{
		Mounts: mounts, Hidden: slices.Concat(p.Hidden, p.BlockedFiles),
		User: account.Name, IDs: &sandbox.IDs{UID: account.UID, GID: account.GID},
		Home: p.Home, TmpSize: int64(limits.TmpSize),
		HomeStore: principal.HomeStore(writable), Binds: cacheBinds(principal, writable),
	}
	if p.IsEphemeral() || outlastsCIJob(p) {
		// The home is then a tmpfs of TmpSize, which goes with the sandbox however that ends.
		spec.HomeStore = ""
	}
	spec.WatchExecs = p.Config.Audit.Execs
	if writable {
		spec.CopyStore = copyStoreOf(principal)
	}
	if len(p.Network.SSHHosts()) > 0 {
		spec.SocketDir = filepath.Dir(policy.SSHAgentSocket)
	}
	gitFiles, err := gitsettings.Read(p, authz.PathRules(p.Guarded))
	if err != nil {
		return spec, err
	}
	gitFiles.Ignore("*" + pathguard.Suffix + "\n" + ignoreLines(p.Hidden, spec.Mounts))
	gitFiles.DefineFilter()
	packageFiles, packageLinks, _ := p.PackageFiles()
	spec.Etc = map[string]string{"resolv.conf": egress.ResolvConf}
	maps.Copy(spec.Etc, gitFiles)
	maps.Copy(spec.Etc, packageFiles)
	if !limits.Hidden {
		spec.VisibleLimits = new(Limits(p))
	}
	if limits.Memory > 0 {
		// There is room for two jobs at their limit, a full /tmp and /dev/shm, and pid 1.
		const pid1Memory, noOverflow = 64 << 20, 1 << 50
		spec.Memory = 2*int64(min(limits.Memory, noOverflow)+min(limits.TmpSize, noOverflow)) + pid1Memory
	}
	for _, symlink := range slices.Concat(p.Links, packageLinks) {
		spec.Links = append(spec.Links, sandbox.Link(symlink))
	}
	if err := addRoot(&spec, p, writable); err != nil {
		return spec, err
	}
	return spec, createHiddenDirs(p, spec.Mounts)
}

// Mounts returns the mounts of a command that may write, or not, in a session that has been granted the directories.
func Mounts(p *policy.Policy, writable bool, granted []string) ([]sandbox.Mount, error) {
	mounts := policyMounts(p, writable, granted)
	gitDirs, err := gitDirMounts(p, mounts)
	return append(gitDirs, mounts...), err
}

func policyMounts(p *policy.Policy, writable bool, granted []string) (mounts []sandbox.Mount) {
	for _, m := range p.MountsFor(writable, granted) {
		mounts = append(mounts, sandbox.Mount{Path: m.Path, Writable: m.Writable, IDMapped: m.IDMapped()})
	}
	return mounts
}

// gitDirMounts returns the git directories that the linked worktrees among the mounts cannot work without.
func gitDirMounts(p *policy.Policy, mounts []sandbox.Mount) (needed []sandbox.Mount, _ error) {
	for _, m := range mounts {
		if !p.IsChosen(m.Path) {
			continue
		}
		dir, err := gitrepo.External(m.Path)
		if err != nil {
			return nil, fmt.Errorf("looking for the repository of %s: %w", m.Path, err)
		}
		// What the operator has mounted stays as they chose.
		holdsDir := func(other sandbox.Mount) bool { return other.IDMapped && safefile.Within(dir, other.Path) }
		if dir != "" && !slices.ContainsFunc(slices.Concat(mounts, needed), holdsDir) {
			needed = append(needed, sandbox.Mount{Path: dir, Writable: m.Writable, IDMapped: true})
		}
	}
	return needed, nil
}

// grantedMount returns the mount of an approved directory, as it is for a command that may write.
func grantedMount(p *policy.Policy, dir string) (sandbox.Mount, error) {
	mounts := policyMounts(p, true, []string{dir})
	return mounts[len(mounts)-1], createHiddenDirs(p, mounts)
}

// createHiddenDirs creates cordon's own directories where they would lie in a mount, since only what
// exists can be hidden. In a writable mount a command could create one first, and a later run would
// trust its content. The state directory is created under a read-only mount too, because it is sure to appear.
func createHiddenDirs(p *policy.Policy, mounts []sandbox.Mount) error {
	for _, path := range p.Hidden {
		isState := path == p.StateDir
		isExposed := slices.ContainsFunc(mounts, func(m sandbox.Mount) bool {
			return (m.Writable || isState) && strings.HasPrefix(path, m.Path+"/")
		})
		if !isExposed || !isState && filepath.Base(path) != "cordon" {
			continue
		}
		_, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = os.MkdirAll(path, 0o700)
		}
		// For the others, the sandbox refuses a writable mount in which a command could create a hidden path.
		if err != nil && isState {
			return fmt.Errorf("creating the state directory: %w", err)
		}
	}
	return nil
}

// guardedRoots lists the mounts in which paths are masked and protected, which is all but the system's.
func guardedRoots(p *policy.Policy, mounts []sandbox.Mount) (roots []pathguard.Root) {
	for _, m := range mounts {
		if isChosen := p.IsChosen(m.Path); isChosen || m.IDMapped || m.Writable {
			roots = append(roots, pathguard.Root{Path: m.Path, Writable: m.Writable, Scan: isChosen})
		}
	}
	return roots
}

// ignoreLines returns gitignore lines for unreadable paths, which would otherwise make "git add -A" fail.
func ignoreLines(paths []string, mounts []sandbox.Mount) string {
	var text strings.Builder
	for _, path := range paths {
		for _, m := range mounts {
			if !m.IDMapped || !strings.HasPrefix(path, m.Path+"/") {
				continue
			}
			for _, line := range pathguard.IgnoreLines(path, m.Path) {
				text.WriteString(line + "\n")
			}
		}
	}
	return text.String()
}

// Limits returns those of each job under a policy.
func Limits(p *policy.Policy) sandbox.Limits {
	limits := p.Config.Limits
	return sandbox.Limits{Memory: int64(limits.Memory), Pids: limits.Pids, CPUs: limits.CPUs}
}
