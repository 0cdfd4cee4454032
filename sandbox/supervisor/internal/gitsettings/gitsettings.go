// Package gitsettings derives the git configuration of a sandbox from the operator's own.
//
// Commands have a private home, so git inside would not know the user's name, aliases or global ignore patterns.
// Mounting the real files would expose the credentials that they may hold. This package parses them instead, without
// running git, and keeps only the settings on an allowlist.
package gitsettings

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/redact"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// IgnoreFile is the name, in the sandbox's /etc, of git's global ignore file.
const IgnoreFile = "gitignore"

// maxFiles bounds how many configuration files are read, since includes may form a cycle.
const maxFiles = 32

// harmlessKeys holds path.Match patterns for the settings that say who the user is and how git should behave. Other
// settings may hold a login (credential, http, url, sendemail), or name keys and files that a sandbox does not have.
const harmlessKeys = `user.name user.email user.useconfigonly author.* committer.* alias.* advice.* am.* apply.*
	blame.date branch.autosetupmerge branch.autosetuprebase branch.sort checkout.* clean.* color.* column.*
	commit.cleanup commit.verbose core.abbrev core.autocrlf core.commentchar core.editor core.eol core.quotepath
	core.safecrlf core.whitespace diff.algorithm diff.colormoved diff.context diff.indentheuristic diff.mnemonicprefix
	diff.noprefix diff.renamelimit diff.renames diff.submodule fetch.prune fetch.prunetags format.pretty
	grep.* help.autocorrect i18n.* init.defaultbranch log.abbrevcommit log.date log.decorate log.follow
	merge.autostash merge.conflictstyle merge.ff merge.log merge.renamelimit pretty.* protocol.file.allow pull.*
	push.autosetupremote push.default push.followtags rebase.* rerere.* stash.* status.* submodule.recurse tag.sort`

// Read returns the text of a git configuration file with the harmless part of the operator's settings, and the text of
// the operator's global ignore file. The configuration expects the second text at /etc/IgnoreFile. An ignore file that
// rules mask is left out.
//
// A file that is missing, forbidden or not fit to be read counts as empty. Any other failure, such as EMFILE or EIO,
// is an error: git would otherwise commit under the wrong name, or add files that the user ignores.
func Read(p *policy.Policy, rules *pathguard.Rules) (config, ignores string, err error) {
	r := reader{policy: p, ignoreFile: "~/.config/git/ignore"}
	for _, name := range p.GitConfigFiles() {
		if err := r.readConfig(name); err != nil {
			return "", "", fmt.Errorf("reading the host's git configuration: %w", err)
		}
	}
	ignores, err = r.readIgnores(rules)
	if err != nil {
		return "", "", fmt.Errorf("reading the host's global git ignore file: %w", err)
	}

	redactor := redact.New(nil)
	settings := slices.DeleteFunc(r.settings, func(e gitrepo.Entry) bool {
		// A harmless key can still have a secret in its value: an alias is arbitrary shell text.
		return !isHarmless(e) || redactor.Redact(e.Value) != e.Value
	})
	settings = append(settings, gitrepo.Entry{Section: "core", Key: "excludesfile", Value: "/etc/" + IgnoreFile})
	return settings.String(), ignores, nil
}

func isHarmless(e gitrepo.Entry) bool {
	// Without the Git LFS filter, git would commit a large file whole instead of a pointer to it.
	if e.Section == "filter" && e.Subsection == "lfs" {
		return true
	}
	name := e.Name()
	for pattern := range strings.FieldsSeq(harmlessKeys) {
		// Match fails only on a malformed pattern, and a failure leaves the setting out.
		if matches, _ := path.Match(pattern, name); matches {
			return true
		}
	}
	return false
}

// A reader collects settings in the order in which git would meet them.
type reader struct {
	policy   *policy.Policy
	settings gitrepo.Config
	// ignoreFile is the last value of core.excludesFile, or git's default.
	ignoreFile string
	filesRead  int
}

// readConfig adds the settings of one file, and of the files that it includes.
func (r *reader) readConfig(name string) error {
	r.filesRead++
	if r.filesRead > maxFiles {
		return nil
	}
	file, err := r.policy.Trust(name)
	if err != nil {
		return unlessUnusable(err)
	}
	text, err := readFile(file)
	if err != nil {
		return err
	}
	// After a syntax error, ParseConfig returns the settings that precede it, and those are still valid.
	config, _ := gitrepo.ParseConfig(text)
	for _, e := range config {
		isInclude := e.Name() == "include.path" || e.Name() == "includeif.path" && r.conditionHolds(e.Subsection)
		switch {
		case !isInclude && e.Name() != "core.excludesfile":
			r.settings = append(r.settings, e)
		case r.policy.CanWrite(file):
			// A command may have written this setting, in order to have any file of the host copied into the sandbox.
		case isInclude:
			if err := r.readConfig(r.includedPath(name, e.Value)); err != nil {
				return err
			}
		default:
			r.ignoreFile = e.Value
		}
	}
	return nil
}

// includedPath resolves the value of an include. A relative path starts at the directory of the including file.
func (r *reader) includedPath(including, value string) string {
	if isAbsOrHome(value) {
		return r.policy.Absolute(value)
	}
	return filepath.Join(filepath.Dir(including), value)
}

// conditionHolds evaluates the condition of an includeIf section. It knows only the usual one, "gitdir:" followed by a
// directory that contains the workspace. Every other condition counts as false.
func (r *reader) conditionHolds(condition string) bool {
	dir, ok := strings.CutPrefix(condition, "gitdir:")
	dir = strings.TrimSuffix(dir, "**")
	return ok && isAbsOrHome(dir) && safefile.Within(r.policy.Workspace+"/.git", r.policy.Absolute(dir))
}

func isAbsOrHome(path string) bool { return filepath.IsAbs(path) || strings.HasPrefix(path, "~/") }

func (r *reader) readIgnores(rules *pathguard.Rules) (string, error) {
	file, err := r.policy.Trust(r.policy.Absolute(r.ignoreFile))
	if err != nil {
		return "", unlessUnusable(err)
	}
	if rules.Masks(file, "/") {
		return "", nil
	}
	return readFile(file)
}

// readFile returns the text of a file without its byte order mark, or "" if the file is unusable.
func readFile(path string) (string, error) {
	data, err := safefile.Read(path, gitrepo.MaxConfig)
	if err != nil {
		return "", unlessUnusable(err)
	}
	return strings.TrimPrefix(string(data), "\ufeff"), nil
}

// unlessUnusable returns nil if err says that there is no usable file at a path, and err if the supervisor could not
// find out.
func unlessUnusable(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		// No system call failed, so cordon itself refused the file: the path goes through a symlink that a command
		// could have made, or the file is too large or not a regular one, as with GIT_CONFIG_GLOBAL=/dev/null.
		return nil
	}
	switch errno {
	case unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EACCES, unix.EPERM, unix.ENXIO:
		return nil
	}
	return err
}
