package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// SearchPath returns the absolute folders of the commands' PATH.
func (p *Policy) SearchPath() []string {
	return slices.DeleteFunc(filepath.SplitList(newEnviron(p.Env)["PATH"]), func(dir string) bool { return !filepath.IsAbs(dir) })
}

// FindProgram returns the host's program for a name, or for a path in a folder of PATH, and the file behind it.
// It looks nowhere else and follows no link that a command could have made: either would tell which files the host has.
func (p *Policy) FindProgram(name string) (path, real string, ok bool) {
	for _, dir := range p.SearchPath() {
		path = filepath.Join(dir, filepath.Base(name))
		if strings.Contains(name, "/") && path != name {
			continue
		}
		found, err := locate(path)
		if err != nil || p.checkLinks(found) != nil || withinAny(found.path, p.Hidden...) {
			continue
		}
		if info, err := os.Lstat(found.path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, found.path, true
		}
	}
	return "", "", false
}

// ToolchainRoot returns the folder to mount for the programs in dir, which
// keep their libraries beside it. It is false if not even dir should be mounted.
func (p *Policy) ToolchainRoot(dir string) (string, bool) {
	candidates := []string{dir}
	if slices.Contains([]string{"bin", "sbin", "shims"}, filepath.Base(dir)) {
		candidates = []string{filepath.Dir(dir), dir}
	}
	for _, root := range candidates {
		found, err := locate(root)
		// These hold far more than one toolchain.
		shared := found.path == "/tmp" || found.path == p.Home+"/.local" || within(p.Workspace, found.path) && root != dir
		if err == nil && isDir(found.path) && !shared && p.checkLinks(found) == nil && p.checkGrantable(found.path) == nil {
			return root, true
		}
	}
	return "", false
}

// IsLinked reports whether the sandbox recreates a link at path or above it.
func (p *Policy) IsLinked(path string) bool {
	return slices.ContainsFunc(p.Links, func(link Link) bool { return within(path, link.Path) })
}

// GitConfigFiles returns where the caller's git looks for its settings, the weakest first.
func (p *Policy) GitConfigFiles() []string {
	env := p.Config.environ
	if file := env["GIT_CONFIG_GLOBAL"]; filepath.IsAbs(file) {
		return []string{"/etc/gitconfig", file}
	}
	dir := env["XDG_CONFIG_HOME"]
	if !filepath.IsAbs(dir) {
		dir = p.Home + "/.config"
	}
	return []string{"/etc/gitconfig", dir + "/git/config", p.Home + "/.gitconfig"}
}
