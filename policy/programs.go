package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// SearchPath returns the absolute directories on the PATH of commands.
//
// Deprecated: SearchPath is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) SearchPath() []string {
	dirs := filepath.SplitList(newEnviron(p.Env)["PATH"])
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}

// FindProgram returns the host's program for a name, or for a path in a directory on PATH, and the file behind it.
// It looks nowhere else and follows no symlink that a command could have made, because either would tell the
// command's author which files the host has. The answer only serves hints, so a failed lookup counts as not found.
//
// Deprecated: FindProgram is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) FindProgram(name string) (path, real string, ok bool) {
	// The PATH of an image says nothing about the host, and must not get to ask about it.
	if p.Image != nil {
		return "", "", false
	}
	for _, dir := range p.SearchPath() {
		path = filepath.Join(dir, filepath.Base(name))
		if strings.Contains(name, "/") && path != name {
			continue
		}
		found, err := hostpath.Resolve(path)
		if err != nil || p.checkSymlinks(found) != nil || hostpath.Within(found.Path, p.Hidden...) {
			continue
		}
		if runs, err := hostpath.IsExecutable(found.Path); err == nil && runs {
			return path, found.Path, true
		}
	}
	return "", "", false
}

// ToolchainRoot returns the directory to mount for the programs in dir. That is the parent of a directory such as
// bin, because programs keep their libraries beside it. It returns false if not even dir should be mounted.
// The answer only serves hints, so a directory that cannot be looked up is passed over.
//
// Deprecated: ToolchainRoot is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ToolchainRoot(dir string) (string, bool) {
	candidates := []string{dir}
	if slices.Contains([]string{"bin", "sbin", "shims"}, filepath.Base(dir)) {
		candidates = []string{filepath.Dir(dir), dir}
	}
	for _, root := range candidates {
		found, err := hostpath.Resolve(root)
		if err != nil || p.checkSymlinks(found) != nil || p.checkGrantable(found.Path) != nil {
			continue
		}
		// These hold far more than one toolchain.
		shared := found.Path == "/tmp" || found.Path == p.Home+"/.local" ||
			hostpath.Within(p.Workspace, found.Path) && root != dir
		if isDir, err := hostpath.IsDir(found.Path); err == nil && isDir && !shared {
			return root, true
		}
	}
	return "", false
}

// IsLinked reports whether the sandbox recreates a symlink at path or at one of its parents.
//
// Deprecated: IsLinked is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsLinked(path string) bool {
	return slices.ContainsFunc(p.Links, func(link Link) bool { return hostpath.Within(path, link.Path) })
}
