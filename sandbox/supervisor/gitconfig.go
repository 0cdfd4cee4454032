package supervisor

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// harmlessGitKeys are patterns for the settings that say who the user is and how git should behave.
// The others may hold a login (credential, http, url, sendemail), or name keys and files that a sandbox lacks.
const harmlessGitKeys = `user.name user.email user.useconfigonly author.* committer.* alias.* advice.* am.* apply.*
	blame.date branch.autosetupmerge branch.autosetuprebase branch.sort checkout.* clean.* color.* column.*
	commit.cleanup commit.verbose core.abbrev core.autocrlf core.commentchar core.editor core.eol core.quotepath
	core.safecrlf core.whitespace diff.algorithm diff.colormoved diff.context diff.indentheuristic diff.mnemonicprefix
	diff.noprefix diff.renamelimit diff.renames diff.submodule fetch.prune fetch.prunetags format.pretty
	grep.* help.autocorrect i18n.* init.defaultbranch log.abbrevcommit log.date log.decorate log.follow
	merge.autostash merge.conflictstyle merge.ff merge.log merge.renamelimit pretty.* protocol.file.allow pull.*
	push.autosetupremote push.default push.followtags rebase.* rerere.* stash.* status.* submodule.recurse tag.sort`

// gitSettings returns a git configuration with the harmless part of the caller's, and their global ignore file.
func gitSettings(p *policy.Policy) (config, ignores string) {
	reader := gitReader{policy: p, ignoreFile: "~/.config/git/ignore"}
	for _, file := range p.GitConfigFiles() {
		reader.read(file)
	}
	patterns, redactor := strings.Fields(harmlessGitKeys), audit.NewRedactor(nil)
	settings := slices.DeleteFunc(reader.settings, func(e gitrepo.Entry) bool {
		// An alias can be any shell text, with a token in it.
		return redactor.Redact(e.Value) != e.Value || !slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, e.Name())
			// Without its filter, a large file would be committed whole.
			return matches || e.Section == "filter" && e.Subsection == "lfs"
		})
	})
	settings = append(settings, gitrepo.Entry{Section: "core", Key: "excludesfile", Value: "/etc/" + ignoreFile})
	if file, err := p.Trust(p.Absolute(reader.ignoreFile)); err == nil && !newRules(p.Guarded).Masks(file, "/") {
		ignores = readSmall(file)
	}
	return settings.String(), ignores
}

// A gitReader collects settings in the order that git would meet them.
type gitReader struct {
	policy     *policy.Policy
	settings   gitrepo.Config
	ignoreFile string
	files      int
}

func (g *gitReader) read(name string) {
	// Includes may form a circle.
	const maxFiles = 32
	file, err := g.policy.Trust(name)
	if g.files++; err != nil || g.files > maxFiles {
		return
	}
	config, _ := gitrepo.ParseConfig(readSmall(file)) // what precedes a fault is still good
	for _, e := range config {
		includes := e.Name() == "include.path" || e.Name() == "includeif.path" && g.applies(e.Subsection)
		switch {
		case !includes && e.Name() != "core.excludesfile":
			g.settings = append(g.settings, e)
		case g.policy.CanWrite(file): // a command could have chosen what is read
		case !includes:
			g.ignoreFile = e.Value
		case filepath.IsAbs(e.Value) || strings.HasPrefix(e.Value, "~/"):
			g.read(g.policy.Absolute(e.Value))
		default:
			g.read(filepath.Join(filepath.Dir(name), e.Value))
		}
	}
}

// applies knows the usual condition only: a folder that the workspace lies in.
func (g *gitReader) applies(condition string) bool {
	dir, ok := strings.CutPrefix(condition, "gitdir:")
	dir = strings.TrimSuffix(dir, "**")
	return ok && (filepath.IsAbs(dir) || strings.HasPrefix(dir, "~/")) && safefile.Within(g.policy.Workspace+"/.git", g.policy.Absolute(dir))
}

// readSmall returns "" for what cannot be read.
func readSmall(path string) string {
	data, _ := safefile.Read(path, gitrepo.MaxConfig)
	return strings.TrimPrefix(string(data), "\ufeff")
}
