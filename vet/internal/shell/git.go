package shell

import (
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// GitSpec is the syntax of the options before git's subcommand.
var GitSpec = opt.Spec{Valued: "-C -c --git-dir --work-tree --namespace --config-env", Stop: true}

// GitConfig returns the key, in lower case, and the value that the arguments of git config set.
func GitConfig(p opt.Parsed) (key string, value word.Value, ok bool) {
	operands := p.Operands
	if p.Operand(0) == "set" {
		operands = operands[1:]
	}
	if len(operands) != 2 || p.Has("--get --get-all --get-regexp --unset --unset-all") {
		return "", word.Value{}, false
	}
	return strings.ToLower(operands[0].Text), operands[1], true
}

const (
	// gitCommandKeys and gitCommandVariables hold shell text that git runs as it works.
	gitCommandKeys      = "core.pager core.editor core.sshcommand core.fsmonitor sequence.editor diff.external"
	gitCommandVariables = "GIT_SSH_COMMAND GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_PAGER GIT_EXTERNAL_DIFF"
)

// git follows the commands that git's configuration, environment and aliases make it run.
func (w *walker) git(c *Call) {
	global := GitSpec.Parse(c.Args)
	for _, setting := range global.Values("-c") {
		key, value, _ := strings.Cut(setting.Text, "=")
		w.configureGit(c, strings.ToLower(key), value)
	}
	for _, setting := range c.Env {
		if name, value, _ := strings.Cut(setting, "="); word.In(name, gitCommandVariables) && !c.Implied {
			w.leftToRun(value, c.Span)
		}
	}
	if len(global.Operands) == 0 {
		return
	}
	switch subcommand, args := global.Operand(0), global.Operands[1:]; subcommand {
	case "config":
		if key, value, ok := GitConfig(opt.GNU(args, "-f --file --type")); ok {
			w.configureGit(c, key, value.Text)
		}
	case "clone":
		if len(global.Options) == 0 {
			w.noteClone(c, args)
		}
	default:
		w.callGitAlias(c, keyGitAlias+strings.ToLower(subcommand), args)
	}
}

func (w *walker) configureGit(c *Call, key, value string) {
	if name, ok := strings.CutPrefix(key, "alias."); ok {
		// Git's settings are in a file, so every shell sees them.
		w.bind(keyGitAlias+name, binding{alts: []list{scalar(value)}, level: w.level, exported: true})
	} else if word.In(key, gitCommandKeys) {
		w.leftToRun(value, c.Span)
	}
}

func (w *walker) callGitAlias(c *Call, key string, args []word.Value) {
	value, _ := w.lookup(key)
	if len(value) == 0 {
		return
	}
	text, isShell := strings.CutPrefix(value[0].Text, "!")
	if !isShell {
		text = "git " + text
	}
	w.subshell(func() {
		w.bind(key, binding{})
		w.implied = true
		w.shell(source{text: text + ` "$@"`, origin: c.Span}, args)
	})
}

// noteClone remembers a fresh clone's .git, which holds nothing that its origin lacks.
func (w *walker) noteClone(c *Call, args []word.Value) {
	// An untested clone may have failed because a repository is there already.
	if dir := cloneDir(args); dir != "" && w.tested {
		w.noteMade(place.Resolve(c.Dir, dir+"/.git"))
	}
}

func (w *walker) gitOutput(c *Call) (string, bool) {
	switch {
	case word.AnyIn(c.Args, "--show-toplevel"):
		return w.roots.Workspace, true
	case word.AnyIn(c.Args, "--git-dir --absolute-git-dir --git-common-dir"):
		return w.roots.Workspace + "/.git", true
	case len(c.Args) > 0 && c.Args[0].Text == "ls-files":
		if operands := (opt.Spec{}).Parse(c.Args[1:]).Operands; len(operands) > 0 {
			return word.Below + "/" + operands[0].Text, true
		}
		return word.Below + "/*", true
	case word.Join(c.Args) == "diff" || word.Join(c.Args) == "diff HEAD":
		return word.Every, true
	case word.AnyIn(c.Args, "--name-only"):
		return word.Below + "/" + word.Some, true
	}
	return "", false
}
