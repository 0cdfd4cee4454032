package gitsettings

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/redact"
)

// harmlessKeys holds path.Match patterns for the settings that say who the user is and how git should behave. Other
// settings may hold a login (credential, http, url, sendemail), or name keys and files that a sandbox does not have.
const harmlessKeys = `user.name user.email user.useconfigonly author.* committer.* alias.* advice.* am.* apply.*
	blame.date branch.autosetupmerge branch.autosetuprebase branch.sort checkout.* clean.* clone.defaultremotename
	color.* column.* commit.cleanup commit.verbose core.abbrev core.autocrlf core.commentchar core.commentstring
	core.editor core.eol core.quotepath core.safecrlf core.whitespace diff.algorithm diff.colormoved diff.context
	diff.ignoresubmodules diff.indentheuristic diff.mnemonicprefix diff.noprefix diff.renamelimit diff.renames
	diff.submodule fetch.prune fetch.prunetags fetch.recursesubmodules format.pretty grep.* help.autocorrect i18n.*
	init.defaultbranch init.defaultobjectformat init.defaultrefformat log.abbrevcommit log.date log.decorate log.follow
	merge.autostash merge.conflictstyle merge.directoryrenames merge.ff merge.log merge.renamelimit merge.renames
	merge.renormalize pretty.* protocol.allow pull.* push.autosetupremote push.default push.followtags
	push.recursesubmodules rebase.* remote.pushdefault rerere.* stash.* status.* submodule.recurse tag.sort
	worktree.guessremote worktree.userelativepaths`

// commandKeys are the settings whose value is a command that decides what git records. programKeys go with them.
const (
	commandKeys = "filter.clean filter.smudge filter.process merge.driver hook.command"
	programKeys = `core.hookspath filter.required hook.enabled hook.event merge.name merge.recursive
		diff.binary diff.textconv diff.wordregex diff.xfuncname`
)

// An allowlist decides which of the host's settings git inside gets.
type allowlist struct {
	policy   *policy.Policy
	redactor *redact.Redactor
	// defaults must precede every setting that keep has returned.
	defaults gitrepo.Config
}

func newAllowlist(p *policy.Policy) *allowlist {
	return &allowlist{policy: p, redactor: redact.New(nil)}
}

func (a *allowlist) hasSecret(text string) bool { return a.redactor.Redact(text) != text }

// keep returns the settings that stand for e inside, if any do.
func (a *allowlist) keep(e gitrepo.Entry) gitrepo.Config {
	// Without the Git LFS filter, git would commit a large file whole instead of a pointer to it.
	takesPrograms := a.policy.TakesSettings(policy.GitPrograms) || e.Section == "filter" && e.Subsection == "lfs"
	switch {
	case takesPrograms && matches(commandKeys, e):
		return a.keepCommand(e)
	case a.hasSecret(e.Value):
		// A harmless key can still have a secret in its value: an alias is arbitrary shell text.
		return nil
	case takesPrograms && e.Name() == "filter.required":
		// keepCommand makes a filter required, and a later "false" must not undo that.
		if isFalse(e.Value) {
			return nil
		}
	case takesPrograms && matches(programKeys, e), matches(harmlessKeys, e):
	default:
		return nil
	}
	return gitrepo.Config{e}
}

// keepCommand makes sure that git fails where it cannot run a command that it would run on the host.
func (a *allowlist) keepCommand(e gitrepo.Entry) gitrepo.Config {
	if a.hasSecret(e.Value) {
		e.Value = fmt.Sprintf(
			"echo 'cordon: your global %s seems to hold a secret, so git cannot run it here' >&2; false", e.Name())
	}
	if e.Section != "filter" || e.Key == "smudge" || e.Value == "" {
		return gitrepo.Config{e}
	}
	// If a filter's program is not mounted, git stages the unfiltered file and exits 0, unless the filter is required.
	// A required filter needs a command in each direction.
	smudge, required := e, e
	smudge.Key, smudge.Value, required.Key, required.Value = "smudge", "cat", "required", "true"
	if e.Key == "clean" && !slices.Contains(a.defaults, smudge) {
		a.defaults = append(a.defaults, smudge)
	}
	return gitrepo.Config{e, required}
}

func isFalse(value string) bool {
	return slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}

// matches reports whether one of the patterns, which white space separates, matches a setting's name.
func matches(patterns string, e gitrepo.Entry) bool {
	name := e.Name()
	for pattern := range strings.FieldsSeq(patterns) {
		// Match fails only on a malformed pattern, and a failure leaves the setting out.
		if matches, _ := path.Match(pattern, name); matches {
			return true
		}
	}
	return false
}
