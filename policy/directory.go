package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// A Directory is where a request asks to run, as Policy.Locate found it.
type Directory struct {
	Path string
	// outside is true if the directory is neither in a mount nor in the sandbox's private /tmp or home.
	outside bool
	// problem says why a directory that is outside cannot be mounted.
	problem error
}

// Absolute returns path as a clean, absolute path. A leading ~ is the home, and a relative path starts at the
// workspace.
//
// Deprecated: Absolute is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Absolute(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = p.CommandHome() + path[1:]
	}
	if !filepath.IsAbs(path) {
		return filepath.Join(p.Workspace, path)
	}
	return filepath.Clean(path)
}

// Locate resolves a request's directory, which may be relative to the workspace or start with ~. It is separate from
// Decide because it may look at the host. If that fails, Decide denies the request with the cause.
//
// A path within a mount is taken as written. The sandbox resolves it, because a command may have made its symlinks.
func (p *Policy) Locate(dir string) Directory {
	// An ephemeral session's workspace was chosen by nobody, so an image's WORKDIR comes before it.
	if dir == "" && p.IsEphemeral() {
		dir = p.inImage.workingDir
	}
	dir = p.Absolute(dir)
	// An ephemeral session is granted no directory, so its paths are never the host's to resolve.
	if p.IsEphemeral() {
		return Directory{Path: p.FollowLinks(dir)}
	}
	if p.isMounted(dir) || dir == "/tmp" || dir == p.CommandHome() {
		return Directory{Path: dir}
	}
	if linked := p.FollowLinks(dir); p.isMounted(linked) {
		return Directory{Path: linked}
	}
	if p.Image != nil {
		return p.locateInImage(dir, p.locateOnHost(dir))
	}
	return p.locateOnHost(dir)
}

// locateOnHost is Locate for a clean, absolute path that lies in no mount.
func (p *Policy) locateOnHost(dir string) Directory {
	found, err := hostpath.Resolve(dir)
	if err == nil {
		err = p.checkSymlinks(found)
	}
	if err != nil {
		return Directory{Path: dir, outside: true, problem: err}
	}
	if p.isMounted(found.Path) {
		return Directory{Path: found.Path}
	}
	isDir, err := isReachableDir(found.Path)
	switch {
	case err != nil:
		return Directory{Path: dir, outside: true, problem: err}
	case isDir:
		return Directory{Path: found.Path, outside: true, problem: p.checkGrantable(found.Path)}
	case hostpath.Within(dir, "/tmp", p.Home):
		// An earlier command may have made the directory in the sandbox's private /tmp or home.
		return Directory{Path: dir}
	}
	return Directory{Path: dir, outside: true, problem: errors.New("it is not a directory")}
}

// isReachableDir is hostpath.IsDir, but takes EACCES for a missing path: what this user cannot reach cannot be
// mounted. A path with a NUL byte (EINVAL) is missing too.
func isReachableDir(path string) (bool, error) {
	isDir, err := hostpath.IsDir(path)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) {
		return false, nil
	}
	return isDir, err
}

// LocateOperand returns the directory that must be mounted for a command to reach the absolute path. For a file, or
// for a path that does not exist yet, that is the nearest parent that exists. If there is none, nothing needs mounting.
//
// Deprecated: LocateOperand is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) LocateOperand(path string) Directory {
	if p.IsEphemeral() || hostpath.Within(path, "/proc", "/dev") {
		return Directory{Path: path}
	}
	for candidate := path; ; candidate = filepath.Dir(candidate) {
		dir := p.Locate(candidate)
		if candidate == path && p.isMounted(dir.Path) {
			return dir
		}
		isDir, err := isReachableDir(dir.Path)
		if err != nil {
			// Going on to the parent could mount more than the command needs.
			return Directory{Path: dir.Path, outside: true, problem: err}
		}
		// Every host has an /opt and a /srv, so those say nothing about whose path beneath them is meant.
		if isDir && p.Image != nil && candidate != path && filepath.Dir(candidate) == "/" {
			return Directory{Path: path}
		}
		if isDir {
			return dir
		}
		if parent := filepath.Dir(candidate); parent == "/" || parent == candidate {
			return Directory{Path: path}
		}
	}
}

// IsPrivate reports whether the directory is the sandbox's own, like /tmp, and not the host's.
//
// Deprecated: IsPrivate is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsPrivate(dir Directory) bool { return !p.isMounted(dir.Path) && !dir.outside }

// Grantable reports whether the host has the directory, no mount shows it, and it may be mounted.
//
// Deprecated: Grantable is exported for cordon's own use, and is not part of the stable API.
func (d Directory) Grantable() bool { return d.outside && d.problem == nil }

// checkGrantable refuses what only the operator's own configuration can grant.
func (p *Policy) checkGrantable(dir string) error {
	switch {
	case hostpath.IsSystemDir(dir):
		return errors.New("a system directory cannot be approved")
	case hostpath.Within(p.Home, dir):
		return errors.New("the whole home cannot be approved")
	case hostpath.Within(dir, p.Hidden...):
		return errors.New("cordon's own directories cannot be approved")
	}
	return nil
}

// decideDirectory applies directory_mode.
func (p *Policy) decideDirectory(d *Decision, dir Directory, granted Grants) {
	if !dir.outside || hostpath.Within(dir.Path, slices.Concat(granted.Directories, d.Directories)...) {
		return
	}
	outside := fmt.Sprintf("%s is outside the whitelist", dir.Path)
	hint := fmt.Sprintf("The whitelist is %s. The operator can add to it with --rw PATH, --ro PATH or "+
		"security.whitelisted_directories.", strings.Join(p.Whitelist(), ", "))
	switch mode := p.Config.Security.DirectoryMode; {
	case mode == "strict":
		d.deny(AboutDirectory, outside+", and security.directory_mode is strict", hint)
	case dir.problem != nil:
		d.deny(AboutDirectory, fmt.Sprintf("%s, and %v", outside, dir.problem), hint)
	case mode == "auto":
		d.Directories = append(d.Directories, dir.Path)
	default:
		d.Directories = append(d.Directories, dir.Path)
		d.ask(Need{AboutDirectory, dir.Path}, outside, hint)
	}
}

// Whitelist returns the workspace and the other directories that commands can write to.
func (p *Policy) Whitelist() []string {
	dirs := []string{p.Workspace}
	for _, m := range p.Mounts {
		if m.Writable && m.Path != p.Workspace {
			dirs = append(dirs, m.Path)
		}
	}
	return dirs
}

// MountsFor returns the mounts for a command: those of the policy, and the granted directories. Unless writable is
// true, all are read-only.
//
// Deprecated: MountsFor is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) MountsFor(writable bool, granted []string) []Mount {
	mounts := slices.Clone(p.Mounts)
	for _, dir := range granted {
		mounts = append(mounts, Mount{Path: dir, Writable: p.Config.workspaceIsWritable(), AsOwner: true})
	}
	for i := range mounts {
		mounts[i].Writable = mounts[i].Writable && writable
	}
	return mounts
}
