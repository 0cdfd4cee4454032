package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
	"github.com/cordon/cordon/policy/internal/pkgsettings"
)

// This file finds the settings that the caller has for git and for package managers.

// GitPrograms is the entry of environment.ignore_settings for the hooks, filters and drivers of git's global settings.
//
// Deprecated: GitPrograms is exported for cordon's own use, and is not part of the stable API.
const GitPrograms = "git_programs"

// gitSystemFile is where most builds of git have the system's settings. Those of a sandbox are there too.
const gitSystemFile = "/etc/gitconfig"

// TakesSettings reports whether the host's settings of a tool are to hold inside.
//
// Deprecated: TakesSettings is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) TakesSettings(tool string) bool {
	return !slices.Contains(p.Config.Environment.IgnoreSettings, tool)
}

// GitConfigFiles returns the files in which the caller's git looks for its settings, lowest priority first.
//
// Deprecated: GitConfigFiles is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) GitConfigFiles() []string {
	env := p.Config.environ
	var files []string
	switch {
	case !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(env["GIT_CONFIG_NOSYSTEM"])):
	case filepath.IsAbs(env["GIT_CONFIG_SYSTEM"]):
		files = append(files, env["GIT_CONFIG_SYSTEM"])
	default:
		files = append(files, gitSystemFile)
		// A git that was built for another prefix has its system's file there.
		if prefix := p.prefixOf("git"); prefix != "" && prefix != "/" && prefix != "/usr" {
			files = append(files, prefix+gitSystemFile)
		}
	}
	switch file, isSet := env["GIT_CONFIG_GLOBAL"]; {
	case filepath.IsAbs(file):
		return append(files, file)
	case isSet && file == "":
		return files
	}
	return append(files, p.GitUserFile("config"), p.Home+"/.gitconfig")
}

// GitUserFile returns the path of one of the caller's files in $XDG_CONFIG_HOME/git, such as "ignore".
//
// Deprecated: GitUserFile is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) GitUserFile(name string) string {
	dir := p.Config.environ["XDG_CONFIG_HOME"]
	if !filepath.IsAbs(dir) {
		dir = p.Home + "/.config"
	}
	return dir + "/git/" + name
}

// prefixOf returns the directory above the one that holds the caller's program, or "". It passes over a program that a
// command could have put there.
func (p *Policy) prefixOf(program string) string {
	for _, dir := range filepath.SplitList(cmp.Or(p.Config.environ["PATH"], defaultPath)) {
		if !filepath.IsAbs(dir) {
			continue
		}
		// The caller's shell also goes on to the next directory after any error.
		found, err := hostpath.Resolve(filepath.Join(dir, program))
		if err == nil && found.Exists && p.checkSymlinks(found) == nil && !p.commandsControl(found.Path) {
			return filepath.Dir(filepath.Dir(found.Path))
		}
	}
	return ""
}

// PackageFiles returns what gives package managers the host's settings: files for /etc by name, symlinks, and the
// settings for Go's env file. The caller must not change them.
//
// Deprecated: PackageFiles is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) PackageFiles() (etc map[string]string, links []Link, goEnv map[string]string) {
	settings := p.Config.packages
	for _, path := range slices.Sorted(maps.Keys(settings.Links)) {
		links = append(links, Link{Path: path, Target: settings.Links[path]})
	}
	return settings.Etc, links, settings.GoEnv
}

// findPackageSettings reads the settings of package managers. It needs the writable mounts.
func (r *resolver) findPackageSettings() error {
	var failure error
	read := func(path string) string {
		text, err := r.readSettings(path)
		failure = errors.Join(failure, err)
		return text
	}
	c := r.Config
	c.packages = pkgsettings.Collect(pkgsettings.Host{
		Home: r.Home, Workspace: r.Workspace, Env: c.environ, Read: read, Prefix: r.prefixOf,
		IsMounted: func(path string) bool {
			found, err := hostpath.Resolve(path)
			return r.isMounted(path) && (err != nil || r.isMounted(found.Path))
		},
	}, r.TakesSettings)
	r.Warnings = append(r.Warnings, c.packages.Warnings...)
	for _, name := range slices.Sorted(maps.Keys(c.packages.Etc)) {
		// Nothing is lost if the mounted file is the only one that the settings came from, but that is not known here.
		if path := "/etc/" + name; r.isMounted(path) {
			r.Warnings = append(r.Warnings, "the host's "+path+" is mounted, and covers the file in which commands "+
				"would get the settings of your home; environment.ignore_settings turns those off")
		}
	}
	if failure != nil {
		return fmt.Errorf("reading the settings of package managers: %w", failure)
	}
	return nil
}

// readSettings returns the text of a package manager's file. It returns "" for one that a command may have written or
// chosen, since such a file could name a variable or a file of the host to be copied in.
func (r *resolver) readSettings(path string) (string, error) {
	found, err := hostpath.Resolve(path)
	if err != nil && !hostpath.IsMissing(err) {
		return "", err
	}
	if !found.Exists || hostpath.Within(found.Path, r.Hidden...) {
		return "", nil
	}
	if r.checkSymlinks(found) != nil || r.commandsControl(found.Path) {
		// A file in a mount is there for the tool to read by itself.
		if !r.isMounted(path) {
			r.Warnings = append(r.Warnings,
				path+" leads to where commands can write, so its settings do not hold inside")
		}
		return "", nil
	}
	return hostpath.ReadRegular(found.Path)
}

// settingsEnv returns the variables that give git and package managers the host's settings.
func (c *Config) settingsEnv() environ {
	// A git that was built for another prefix would not look in /etc.
	env := environ{"GIT_CONFIG_SYSTEM": gitSystemFile}
	maps.Copy(env, c.packages.Env)
	// An operator who has replaced the list of everyday variables wants no others.
	if !c.SetByOperator("environment.inherit") {
		maps.Copy(env, c.packages.Inherited)
	}
	return env
}
