package agent

import (
	"regexp"
	"slices"
	"strings"
)

// A command is the model's own text, and what is to run around it.
type command struct{ text, before, after string }

// unwrap finds the model's command in a script of its agent's. It returns a script that fits no wrapper as it is, and
// no text for one that need not run.
func (p Preset) unwrap(script string) command {
	if slices.ContainsFunc(p.Skip, func(skip *regexp.Regexp) bool { return skip.MatchString(script) }) {
		return command{}
	}
	for _, w := range p.Wrappers {
		match := w.Match.FindStringSubmatchIndex(script)
		if match == nil {
			continue
		}
		fill := func(template string) string { return string(w.Match.ExpandString(nil, template, script, match)) }
		c := command{fill("${command}"), fill(w.Before), fill(w.After)}
		if w.Preamble == nil {
			return c
		}
		if text, fits := dropPreamble(c.text, w.Preamble); fits {
			c.text = text
		}
		return c
	}
	return command{text: script}
}

// scriptOf returns the script of a command line such as "bash -lc SCRIPT". It returns false if the shell is another, or
// has an option or an argument that would change what the script does. A login shell's files are never read.
func scriptOf(argv []string) (script string, ok bool) {
	if len(argv) < 3 || argv[0] != "bash" {
		return "", false
	}
	hasScript := false
	for _, option := range argv[1 : len(argv)-1] {
		letters, isShort := strings.CutPrefix(option, "-")
		switch {
		case slices.Contains([]string{"--login", "--noprofile", "--norc", "--"}, option):
		case isShort && letters != "" && strings.Trim(letters, "cl") == "":
			hasScript = hasScript || strings.Contains(letters, "c")
		default:
			return "", false
		}
	}
	return argv[len(argv)-1], hasScript
}
