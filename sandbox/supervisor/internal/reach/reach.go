// Package reach compares what the vetter has found with what a sandbox holds.
//
// It answers two questions: whether a finding can act only on the sandbox's own things, and what is at a path that a
// command would remove or overwrite. It follows no symlink and runs no program, and each look is bounded. Where it
// cannot look, it says that it does not know, and the finding is decided by its severity alone.
package reach

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/vet"
)

// A Sandbox is the one that a principal's command would run in. It implements policy.Surroundings.
type Sandbox struct {
	Principal *auth.Principal
	// Granted is what has been approved for the session.
	Granted policy.Grants
	Host    hostfs.FS
}

var (
	// scratchDirs are the sandbox's own, and commands can write to them. The supervisor cannot see into them.
	scratchDirs = []string{"/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run", "/var/run"}
	// machineDirs hold the settings, the packages and the control sockets of a system.
	machineDirs = []string{"/etc", "/boot", "/usr/bin", "/usr/lib", "/var/lib/dpkg", "/var/lib/rpm", "/var/spool"}
	socketDirs  = []string{"/run", "/var/run"}
)

func isScratch(p *policy.Policy, mounts []policy.Mount) bool {
	return p.WritesEndWithJob(mounts) && p.CIJob().IsScratch
}

// Confines reports whether a finding can act only on the sandbox's own things, and says why or why not.
func (s Sandbox) Confines(reach vet.Reach, writable bool, directories []string) (why string, confined bool) {
	p := s.Principal.Policy
	mounts, err := s.mounts(directories)
	if err != nil {
		return "the mounts could not be listed: " + err.Error(), false
	}
	changesFiles := reach.OnlyFiles || reach.Scope == vet.ScopeSettings || reach.Scope == vet.ScopeGitControls
	if changesFiles && isScratch(p, mounts) {
		return "all that commands can change was made by this CI job, and ends with it", true
	}
	switch reach.Scope {
	case vet.ScopeProcesses:
		return "it reaches only the sandbox's own processes", true
	case vet.ScopeMachine:
		return confinesMachine(mounts)
	case vet.ScopeNetwork:
		return s.confinesNetwork()
	case vet.ScopeGitControls:
		if len(p.Guarded.Unprotected) > 0 {
			return "some protected paths are lifted, and git's configuration may be among them", false
		}
		return "that key never reaches the host's own git configuration", true
	case vet.ScopeSettings:
		if len(reach.Paths) == 0 {
			return "the settings are in the private home, hidden or protected", len(p.Guarded.Switches) > 0
		}
	case vet.ScopeRemoves, vet.ScopeWrites, vet.ScopeReads:
	default:
		return "the command does not show all that it can reach", false
	}
	var reasons []string
	for _, path := range reach.Paths {
		why, confined := s.confinesPath(reach.Scope, path, mounts, writable)
		if !confined {
			return why, false
		}
		reasons = append(reasons, why)
	}
	return strings.Join(reasons, "; "), len(reasons) > 0
}

// mounts returns what the session's commands can reach on the host when they may write. It has the repositories of
// linked worktrees too, which are mounted with them.
func (s Sandbox) mounts(directories []string) ([]policy.Mount, error) {
	p := s.Principal.Policy
	mounts := p.MountsFor(true, slices.Concat(s.Granted.Directories, directories))
	for _, m := range mounts {
		if !m.Writable {
			continue
		}
		repository, err := gitrepo.External(m.Path)
		if err != nil {
			return nil, err
		}
		if repository != "" {
			mounts = append(mounts, policy.Mount{Path: repository, Writable: true})
		}
	}
	// An ephemeral session's home is not the host's, but it is the workspace, and holds all of the caller's work.
	if p.IsEphemeral() {
		mounts = append(mounts, policy.Mount{Path: p.Workspace, Writable: true})
	}
	return mounts, nil
}

func overlaps(a, b string) bool { return safefile.Within(a, b) || safefile.Within(b, a) }

func confinesMachine(mounts []policy.Mount) (string, bool) {
	for _, m := range mounts {
		overlapsMount := func(dir string) bool { return overlaps(dir, m.Path) }
		// A socket takes connections on a read-only mount too.
		if slices.ContainsFunc(socketDirs, overlapsMount) || m.Writable &&
			slices.ContainsFunc(machineDirs, overlapsMount) {
			return "it may reach the host's system through the mount " + m.Path, false
		}
	}
	return "the sandbox has none of the host's services, and cannot change its system", true
}

func (s Sandbox) confinesNetwork() (string, bool) {
	c := s.Principal.Policy.Config
	switch {
	case len(c.Network.Allow)+len(s.Granted.Hosts)+len(c.Secrets)+len(c.Network.SSHAgent) > 0:
		return "it may reach an allowed host", false
	case c.Security.DirectoryMode != "strict":
		// Whoever approves the host would not be told of the finding.
		return "a host may be approved while it runs", false
	}
	return "no host is allowed, and none can be approved", true
}

func (s Sandbox) confinesPath(scope vet.Scope, path vet.Path, mounts []policy.Mount, writable bool) (string, bool) {
	p := s.Principal.Policy
	name := p.FollowLinks(path.Name)
	// The operator who has lifted a mask or a protection has decided about that path already.
	rules := pathguard.NewRules(p.Guarded.Masked, nil, slices.Concat(p.Guarded.Protected, p.Guarded.Switches), nil)
	var innermost policy.Mount
	for _, m := range mounts {
		if safefile.Within(name, m.Path) && len(m.Path) >= len(innermost.Path) {
			innermost = m
		}
	}
	exposed := slices.IndexFunc(mounts, func(m policy.Mount) bool {
		return (m.Writable || scope == vet.ScopeReads) && (m == innermost || safefile.Within(m.Path, name))
	})
	switch {
	case scope == vet.ScopeReads && rules.Masks(name, "/"):
		return "filesystem.masked governs " + name, true
	case scope == vet.ScopeSettings && rules.Protects(name, "/"):
		return "the protection of switches governs " + name, true
	case scope == vet.ScopeSettings && slices.ContainsFunc(p.Hidden,
		func(dir string) bool { return safefile.Within(name, dir) }):
		return name + " is hidden from commands", true
	case p.IsEphemeral() && scope != vet.ScopeReads && isPartOf(p.Home, name):
		// The vetter takes a file such as .env for the user's settings, because this workspace is also the home.
		return name + " is in a home that ends with the sandbox", true
	case exposed >= 0:
		return fmt.Sprintf("%s reaches the mount %s", name, mounts[exposed].Path), false
	case isKernelLink(name):
		return name + " may lead anywhere", false
	case scope == vet.ScopeReads:
		return "the host's " + name + " is not in the sandbox", true
	}
	// followed is the part of the path in which a symlink would lead the command elsewhere.
	followed := name
	if scope == vet.ScopeRemoves && !path.Contents {
		followed = filepath.Dir(name)
	}
	return s.confinesUnmounted(name, followed, innermost.Path, path.AfterUnread, writable)
}

// isPartOf reports whether a path lies in a workspace, and is neither the whole of it nor a repository.
func isPartOf(workspace, name string) bool {
	return strings.HasPrefix(name, workspace+"/") && filepath.Base(name) != ".git"
}

// isKernelLink reports whether a path may go through one of the links by which the kernel shows open files.
func isKernelLink(name string) bool {
	if safefile.Within(name, "/proc") {
		return !safefile.Within(name, "/proc/sys") && name != "/proc/sysrq-trigger"
	}
	return safefile.Within(name, "/dev/fd") || strings.HasPrefix(name, "/dev/std")
}

// confinesUnmounted judges a path that overlaps no writable mount. readOnly is the mount that it lies in, or "".
func (s Sandbox) confinesUnmounted(name, followed, readOnly string, afterUnread, writable bool) (string, bool) {
	p := s.Principal.Policy
	home, homeIsImages := p.HomeMount()
	places := slices.DeleteFunc(append([]string{home}, scratchDirs...), func(dir string) bool {
		return dir == home && homeIsImages || p.Image != nil && slices.Contains(socketDirs, dir)
	})
	// The innermost of the places that hold the path is the one that the command sees.
	root := readOnly
	for _, dir := range places {
		if safefile.Within(name, dir) && len(dir) > len(root) {
			root = dir
		}
	}
	rest := ""
	if safefile.Within(followed, root) {
		rest = strings.TrimPrefix(followed, root)
	}
	switch root {
	case "":
		if p.Image != nil {
			return s.confinesInImage(name, followed, afterUnread)
		}
		return name + " is not the host's, and is read-only", true
	case readOnly:
		if _, err := descend(s.Host.Lstat, root, rest); err != nil {
			return fmt.Sprintf("%s may lead elsewhere: %v", name, err), false
		}
		return name + " is read-only", true
	case home:
		exists, err := descend(s.Host.Lstat, s.Principal.HomeStore(writable), rest)
		switch {
		case err != nil:
			return fmt.Sprintf("%s may lead elsewhere: %v", name, err), false
		case !exists && afterUnread:
			return "an earlier part of the command may make " + followed + " a symlink", false
		}
		return name + " is in the private home", true
	}
	if rest != "" {
		return fmt.Sprintf("%s may be a symlink, which cannot be seen from outside the sandbox", followed), false
	}
	return name + " is the sandbox's own", true
}

// confinesInImage judges a path on the image. The image, or an earlier command, may have put a symlink on the way.
func (s Sandbox) confinesInImage(name, followed string, afterUnread bool) (string, bool) {
	lstat := rootfs.Tree(s.Principal.Policy.Image.Dir).Lstat
	if s.Principal.Root != nil {
		lstat = s.Principal.Root.Lstat
	}
	exists, err := descend(lstat, "/", followed)
	switch {
	case err != nil:
		return fmt.Sprintf("%s may lead elsewhere: %v", name, err), false
	case !exists && afterUnread:
		return "an earlier part of the command may make " + followed + " a symlink", false
	}
	return name + " is in the session's own copy of the image", true
}

// descend looks at each component of a path beneath root, and reports whether all exist. A symlink is an error.
func descend(lstat func(string) (unix.Stat_t, error), root, rest string) (exists bool, _ error) {
	path := root
	for name := range strings.SplitSeq(rest, "/") {
		if name == "" {
			continue
		}
		path = filepath.Join(path, name)
		stat, err := lstat(path)
		switch {
		case hostfs.IsAbsent(err):
			return false, nil
		case err != nil:
			return false, fmt.Errorf("%q could not be looked at", name)
		case hostfs.IsKind(stat, unix.S_IFLNK):
			return false, fmt.Errorf("%q is a symlink", name)
		}
	}
	return true, nil
}
