package policy

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// inheritedInImage are those of the profile's environment.inherit that do not describe the host's toolchains or
// locales, which an image does not have.
func inheritedInImage() []string {
	return []string{
		"TERM", "COLORTERM", "NO_COLOR", "TZ", "SOURCE_DATE_EPOCH", "GOPROXY", "GOSUMDB", "GONOSUMDB",
		"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
	}
}

// isIgnoredInImage reports whether a variable of an image's ENV is left out. Those are the ones with which bash would
// run other text than was vetted, or read it in another way, and those that cordon sets or reads itself.
func isIgnoredInImage(name string) bool {
	return !syntax.ValidName(name) || strings.HasPrefix(name, "BASH") || isOwnVariable(strings.TrimPrefix(name, "_")) ||
		slices.Contains([]string{
			"ENV", "SHELLOPTS", "POSIXLY_CORRECT", "POSIX_PEDANTIC", "CDPATH", "GLOBIGNORE", "EXECIGNORE", "IFS", "PS4",
			"PROMPT_COMMAND", "SSH_CLIENT", "SSH2_CLIENT", "PWD", "OLDPWD", "HOME", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM",
		}, name)
}

// findImageEnv puts the image's ENV above cordon's defaults, and below what the operator has set or allowed.
func (r *resolver) findImageEnv() error {
	c := *r.Config
	// The variables that were adapted to the host's toolchains go.
	c.Environment.Set = r.operatorsEnv
	if !c.SetByOperator("environment.inherit") {
		c.Environment.Inherit = inheritedInImage()
	}
	c.Environment.Inherit = slices.DeleteFunc(slices.Clone(c.Environment.Inherit), func(name string) bool {
		return name == "PATH"
	})

	c.imageEnv = environ{}
	if r.inImage.home != "" {
		// Go's settings are otherwise kept in a file of the private home.
		maps.Copy(c.imageEnv, c.packages.GoEnv)
	}
	_, bash, err := r.Image.Files.Resolve("/bin/bash")
	if bash == nil {
		c.imageEnv["SHELL"] = "/bin/sh"
	}
	for name, value := range newEnviron(r.Image.Env) {
		if !isIgnoredInImage(name) && !strings.ContainsRune(value, 0) {
			c.imageEnv[name] = value
		}
	}
	if path, isSet := c.imageEnv["PATH"]; isSet && c.Commands.Unlisted != Allow {
		c.imageEnv["PATH"] = r.pathInImage(path)
	}
	r.Env = c.commandEnv(r.Account(), r.CommandHome())
	return err
}

// pathInImage returns the directories of an image's PATH that are the image's own, and so hold no command's programs.
func (p *Policy) pathInImage(path string) string {
	home, isImages := p.HomeMount()
	dirs := slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		dir = filepath.Clean(dir)
		return !p.isImagePath(dir) || !isImages && hostpath.Within(dir, home) ||
			hostpath.Within(dir, ephemeralHome, ephemeralLink)
	})
	if len(dirs) == 0 {
		return defaultPath
	}
	return strings.Join(dirs, ":")
}
