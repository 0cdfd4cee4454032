package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A Directory is where a request asks to run, as Policy.Locate found it.
type Directory struct {
	Path string
	// outside says that the host has it and no mount shows it.
	outside bool
	// problem says why it cannot be mounted, if it is outside.
	problem error
}

// Absolute takes a path that starts with ~ from the home, and a relative one from the workspace.
func (p *Policy) Absolute(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = p.Home + path[1:]
	}
	if !filepath.IsAbs(path) {
		return filepath.Join(p.Workspace, path)
	}
	return filepath.Clean(path)
}

// Locate resolves a request's directory, which may be relative to the workspace
// or start with ~. It is apart from Decide because it may look at the host.
//
// A path within a mount is taken as written, and resolved in the sandbox: the
// links in it may be a command's.
func (p *Policy) Locate(dir string) Directory {
	dir = p.Absolute(dir)
	if _, mounted := p.mountOf(dir); mounted || dir == "/tmp" || dir == p.Home {
		return Directory{Path: dir}
	}

	found, err := locate(dir)
	if err == nil {
		err = p.checkLinks(found)
	}
	_, mounted := p.mountOf(found.path)
	switch {
	case err != nil:
		return Directory{Path: dir, outside: true, problem: err}
	case mounted:
		return Directory{Path: found.path}
	case isDir(found.path):
		return Directory{Path: found.path, outside: true, problem: p.checkGrantable(found.path)}
	case withinAny(dir, "/tmp", p.Home):
		return Directory{Path: dir} // an earlier command may have made it in the private one
	}
	return Directory{Path: dir, outside: true, problem: errors.New("it is not a directory")}
}

// LocateOperand returns the folder that must be mounted for a command to reach
// the absolute path. A path that the host could not open either needs none.
func (p *Policy) LocateOperand(path string) Directory {
	if withinAny(path, "/proc", "/dev") {
		return Directory{Path: path}
	}
	dir := p.Locate(path)
	if _, mounted := p.mountOf(dir.Path); mounted || isDir(dir.Path) {
		return dir
	}
	// It is a file, or a name for a new one, perhaps in new folders.
	for above := filepath.Dir(path); above != "/"; above = filepath.Dir(above) {
		if parent := p.Locate(above); isDir(parent.Path) {
			return parent
		}
	}
	return Directory{Path: path}
}

// IsPrivate reports whether the directory is the sandbox's own, like /tmp, and not the host's.
func (p *Policy) IsPrivate(dir Directory) bool {
	_, mounted := p.mountOf(dir.Path)
	return !mounted && !dir.outside
}

// Grantable reports whether the host has the directory, no mount shows it, and one could.
func (d Directory) Grantable() bool { return d.outside && d.problem == nil }

// checkGrantable refuses what only the operator's own configuration can grant.
func (p *Policy) checkGrantable(dir string) error {
	switch {
	case isSystemDir(dir):
		return errors.New("a system directory cannot be approved")
	case within(p.Home, dir):
		return errors.New("the whole home cannot be approved")
	case withinAny(dir, p.Hidden...):
		return errors.New("cordon's own directories cannot be approved")
	}
	return nil
}

// decideDirectory applies directory_mode.
func (p *Policy) decideDirectory(d *Decision, dir Directory, granted Grants) {
	if !dir.outside || withinAny(dir.Path, granted.Directories...) || withinAny(dir.Path, d.Directories...) {
		return
	}
	outside := fmt.Sprintf("%s is outside the whitelist", dir.Path)
	hint := fmt.Sprintf("The whitelist is %s. The operator can add to it with --rw PATH, --ro PATH or security.whitelisted_directories.",
		strings.Join(p.Whitelist(), ", "))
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

// Whitelist returns the workspace and the other folders that commands can write to.
func (p *Policy) Whitelist() []string {
	dirs := []string{p.Workspace}
	for _, m := range p.Mounts {
		if m.Writable && m.Path != p.Workspace {
			dirs = append(dirs, m.Path)
		}
	}
	return dirs
}

// MountsFor returns the mounts of a command that may write or not, with the directories that were granted.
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
