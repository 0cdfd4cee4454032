// Package gitsettings derives the git configuration of a sandbox from the operator's own.
//
// Commands have a private home, so git inside would not know the user's name, aliases or global ignore patterns.
// Mounting the real files would expose the credentials that they may hold. This package parses them instead, without
// running git, and keeps only the settings on an allowlist.
//
// The conditions of includeIf are left to git inside, over a filtered copy of each included file. Only git knows which
// repository and branch it is in, and both can change during a command.
package gitsettings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// These are names in the sandbox's /etc. Where there are several files of a kind, the others have a number added.
const configFile, ignoreFile, attributesFile = "gitconfig", "gitignore", "gitattributes"

// Files holds the contents of files for a sandbox's /etc, by name.
type Files map[string]string

// IsIgnoreFile reports whether a name in Files is that of a global ignore file. Git uses one of them at a time, and
// includeIf may decide which.
func IsIgnoreFile(name string) bool { return strings.HasPrefix(name, ignoreFile) }

// Ignore adds lines to every global ignore file.
func (f Files) Ignore(lines string) {
	for name := range f {
		if IsIgnoreFile(name) {
			f[name] += "\n" + lines
		}
	}
}

// Read returns git's configuration for a sandbox, with the harmless part of the operator's settings, and copies of the
// ignore and attributes files that they name. A file that rules mask is copied as empty.
//
// A file that is missing, forbidden or not fit to be read counts as empty. Any other failure, such as EMFILE or a
// syntax error, is an error: git would otherwise commit under the wrong name, or add files that the user ignores.
func Read(p *policy.Policy, rules *pathguard.Rules) (Files, error) {
	c := copier{policy: p, rules: rules, allowlist: newAllowlist(p), files: Files{configFile: ""}}
	if err := c.copyAll(); err != nil {
		return nil, fmt.Errorf("reading the host's git configuration: %w", err)
	}
	return c.files, nil
}

// A copier makes the sandbox's files from the host's.
type copier struct {
	policy    *policy.Policy
	rules     *pathguard.Rules
	allowlist *allowlist
	files     Files
	// including lists the files that are being read, outermost first.
	including []string
	filesRead int
}

func (c *copier) copyAll() error {
	// Git finds the system's attributes by their name. The user's two files need a setting, which their own override.
	if _, err := c.copyFile(attributesFile, "/etc/"+attributesFile); err != nil {
		return err
	}
	ignores, ignoresErr := c.copyFile(ignoreFile, c.policy.GitUserFile("ignore"))
	attributes, attributesErr := c.copyFile(attributesFile, c.policy.GitUserFile("attributes"))
	if err := errors.Join(ignoresErr, attributesErr); err != nil {
		return err
	}
	config := gitrepo.Config{{Section: "core", Key: "excludesfile", Value: ignores}}
	if attributes != "" {
		config = append(config, gitrepo.Entry{Section: "core", Key: "attributesfile", Value: attributes})
	}
	for _, name := range c.policy.GitConfigFiles() {
		kept, err := c.filter(name)
		if err != nil {
			return err
		}
		config = append(config, kept...)
	}
	c.files[configFile] = slices.Concat(c.allowlist.defaults, config).String()
	return nil
}

// filter returns what git inside is to read in place of one of the host's configuration files.
func (c *copier) filter(name string) (gitrepo.Config, error) {
	file, config, err := readConfig(c.policy, name)
	if err != nil || len(config) == 0 || slices.Contains(c.including, file) {
		return nil, err
	}
	c.filesRead++
	if c.filesRead > maxHostFiles {
		return nil, tooManyFiles(name)
	}
	c.including = append(c.including, file)
	defer func() { c.including = c.including[:len(c.including)-1] }()

	var kept gitrepo.Config
	for _, e := range config {
		var more gitrepo.Config
		kind := copiedKind(e)
		switch {
		case kind == "" && !isInclude(e):
			more = c.allowlist.keep(e)
		case c.policy.CanWrite(file) || safefile.Within(file, c.policy.Workspace):
			// A command may have written this setting, in order to have any file of the host copied into the sandbox.
		case kind != "":
			e.Value, err = c.copyFile(kind, expandPath(c.policy, e.Value, c.policy.Workspace+"/"))
			more = gitrepo.Config{e}
		default:
			more, err = c.include(e, name, file)
		}
		if err != nil {
			return nil, err
		}
		kept = append(kept, more...)
	}
	return kept, nil
}

// include returns what replaces an include in the file with this name and resolved path.
func (c *copier) include(e gitrepo.Entry, name, file string) (gitrepo.Config, error) {
	included, err := c.filter(expandPath(c.policy, e.Value, parent(name)))
	if err != nil || len(included) == 0 || e.Section == "include" {
		return included, err
	}
	// A condition on a remote's URL may spell out a login.
	if c.allowlist.hasSecret(e.Subsection) {
		return nil, nil
	}
	e.Subsection, e.Value = anchor(c.policy, e.Subsection, file), c.add(configFile, included.String())
	return gitrepo.Config{e}, nil
}

// copiedKind returns the name for a copy of the file that a setting names, or "" if no such file is copied.
func copiedKind(e gitrepo.Entry) string {
	switch e.Name() {
	case "core.excludesfile":
		return ignoreFile
	case "core.attributesfile":
		return attributesFile
	}
	return ""
}

// copyFile copies a file of the host, and returns its path inside. That is "" for an empty attributes file. An ignore
// file is always made, since the session adds lines to it.
func (c *copier) copyFile(kind, path string) (string, error) {
	var data []byte
	file, err := c.policy.Trust(path)
	if err == nil && !c.rules.Masks(file, "/") && !isHidden(c.policy, file) {
		data, err = hostfs.FS{}.ReadFile(file, gitrepo.MaxConfig)
	}
	if err := unlessUnusable(err); err != nil {
		return "", err
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	switch {
	case text == "" && kind == attributesFile:
		return "", nil
	case path == "/etc/"+kind:
		c.files[kind] = text
		return path, nil
	}
	return c.add(kind, text), nil
}

func isHidden(p *policy.Policy, path string) bool {
	return slices.ContainsFunc(p.Hidden, func(dir string) bool { return safefile.Within(path, dir) })
}

// add makes a numbered file of a kind, and returns its path inside.
func (c *copier) add(kind, text string) string {
	name := fmt.Sprintf("%s.%d", kind, len(c.files))
	c.files[name] = text
	return "/etc/" + name
}
