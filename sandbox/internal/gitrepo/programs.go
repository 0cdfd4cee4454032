package gitrepo

import (
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// A Use is what git does with a path that a setting names.
type Use int

// The uses.
const (
	// Program is a file that git runs, or a directory whose files it copies into new repositories.
	Program Use = iota
	Hooks
	Include
)

// A Named is a path that a setting names.
type Named struct {
	Path string
	Use  Use
}

// commandKeys lists the settings whose value git runs, as Entry.Name spells them.
const commandKeys = `core.fsmonitor core.editor core.pager core.sshcommand core.askpass core.gitproxy
	core.alternaterefscommand sequence.editor hook.command filter.clean filter.smudge filter.process diff.external
	diff.command diff.textconv merge.driver difftool.cmd difftool.path mergetool.cmd mergetool.path credential.helper
	gpg.program gpg.defaultkeycommand interactive.difffilter remote.uploadpack remote.receivepack submodule.update
	trailer.cmd trailer.command browser.cmd browser.path man.cmd man.path guitool.cmd tar.command imap.tunnel
	gc.recentobjectshook uploadpack.packobjectshook sendemail.tocmd sendemail.cccmd sendemail.headercmd
	sendemail.sendmailcmd sendemail.smtpserver lfs.path lfs.clean lfs.smudge`

// Names returns the paths that make git run a program through this setting. tree is the top of the working tree,
// where git runs commands, and home is what "~" stands for. The paths are absolute, and may go through symlinks.
//
// Of a shell command, it finds each program that is given by a path, and the script that follows an interpreter.
// It cannot know what those go on to run.
func (s Setting) Names(tree, home string) (named []Named) {
	add := func(path, base string, use Use) {
		path = strings.TrimPrefix(path, ":(optional)")
		if path == "~" || strings.HasPrefix(path, "~/") {
			path = home + path[1:]
		}
		if !filepath.IsAbs(path) {
			path = base + "/" + path
		}
		named = append(named, Named{path, use})
	}
	command, isShell := strings.CutPrefix(strings.TrimPrefix(s.Value, ":(optional)"), "!")
	switch name := s.Name(); {
	case s.Value == "":
	case name == "core.hookspath":
		add(s.Value, tree, Hooks)
	case name == "include.path" || name == "includeif.path":
		add(s.Value, filepath.Dir(s.File), Include)
	case name == "init.templatedir":
		add(s.Value, tree, Program)
	case s.Section == "pager" || s.Section == "alias" && isShell || slices.Contains(strings.Fields(commandKeys), name):
		programs := programsOf(command, tree, home)
		// Git runs some of these values with no shell, so that a space is part of the path.
		if strings.Contains(command, "/") && !slices.Contains(programs, command) {
			programs = append(programs, command)
		}
		for _, program := range programs {
			add(program, tree, Program)
		}
	}
	return named
}

var interpreter = regexp.MustCompile(`^((ba|da|z|k)?sh|python[0-9.]*|node|bun|perl|ruby|php|\.|source)$`)

// programsOf returns the paths of the programs and scripts that a shell command runs.
func programsOf(command, tree, home string) (paths []string) {
	script, err := syntax.NewParser().Parse(strings.NewReader(command), "")
	if err != nil {
		return nil // The shell would run nothing either.
	}
	config := &expand.Config{
		Env: expand.ListEnviron("HOME="+home, "PWD="+tree),
		// The usual substitution before a path is $(git rev-parse --show-toplevel).
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(w, tree)
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "", nil },
	}
	for node := range syntax.Preorder(script) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		followsInterpreter, isShell := false, false
		for _, arg := range call.Args {
			word, err := expand.Literal(config, arg)
			// What follows these options is code or a module's name. To a shell, -e is only a flag.
			if word == "-c" || word == "-m" || word == "-e" && !isShell {
				break
			}
			isPrefix := word == "env" || word == "exec" || strings.HasPrefix(word, "-") || strings.Contains(word, "=")
			if err != nil || word == "" || isPrefix {
				continue
			}
			if followsInterpreter || strings.Contains(word, "/") {
				paths = append(paths, word)
			}
			if followsInterpreter || !interpreter.MatchString(filepath.Base(word)) {
				break
			}
			followsInterpreter, isShell = true, strings.HasSuffix(word, "sh")
		}
	}
	return paths
}
