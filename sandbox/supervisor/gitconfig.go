package supervisor

import (
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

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

// gitIdentity returns a git configuration with the harmless part of the caller's.
func gitIdentity(p *policy.Policy) string {
	reader := gitReader{policy: p}
	for _, file := range p.GitConfigFiles() {
		reader.read(file)
	}
	patterns, redactor := strings.Fields(harmlessGitKeys), audit.NewRedactor(nil)
	var config gitrepo.Config
	for _, s := range reader.settings {
		harmless := slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, s.Name())
			return matches
		})
		// Without its filter, a large file would be committed whole.
		harmless = harmless || s.Section == "filter" && s.Subsection == "lfs"
		// An alias can be any shell text, with a token in it.
		if harmless && redactor.Redact(s.Value) == s.Value {
			config = append(config, s)
		}
	}
	return config.String()
}

// A gitReader collects settings in the order that git would meet them.
type gitReader struct {
	policy   *policy.Policy
	settings gitrepo.Config
	files    int
}

func (g *gitReader) read(name string) {
	// Includes may form a circle.
	const maxFiles = 32
	file, err := g.policy.Trust(name)
	if g.files++; err != nil || g.files > maxFiles {
		return
	}
	settings, _ := gitrepo.ParseConfig(readSmall(file)) // what precedes a fault is still good
	for _, s := range settings {
		switch {
		case s.Key != "path" || s.Section != "include" && (s.Section != "includeif" || !g.applies(s.Subsection)):
			g.settings = append(g.settings, s)
		case g.policy.CanWrite(file): // a command could have chosen what is included
		case filepath.IsAbs(s.Value) || strings.HasPrefix(s.Value, "~/"):
			g.read(g.policy.Absolute(s.Value))
		default:
			g.read(filepath.Join(filepath.Dir(name), s.Value))
		}
	}
}

// applies knows the usual condition only: a folder that the workspace lies in.
func (g *gitReader) applies(condition string) bool {
	dir, ok := strings.CutPrefix(condition, "gitdir:")
	dir = strings.TrimSuffix(dir, "**")
	return ok && (filepath.IsAbs(dir) || strings.HasPrefix(dir, "~/")) && safefile.Within(g.policy.Workspace+"/.git", g.policy.Absolute(dir))
}

// readSmall returns "" for what cannot be read, and does not wait for a FIFO.
func readSmall(path string) string {
	const maxBytes = 256 << 10
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(f, maxBytes))
	return strings.TrimPrefix(string(data), "\ufeff")
}
