package authz

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet"
)

// A request's variables become part of its command, and so need no rules of their own.
//
// A script gets "export NAME=value; " before its text, and bash runs that too. Bash's own environment is never touched,
// where BASH_ENV, SHELLOPTS, an exported function and the like would change the script after it was checked. A program
// is checked as "env NAME=value PROGRAM", which is what starting it with the variables does.

// readOnlyVariables are those that bash would not assign. It would complain, and run the script without them.
var readOnlyVariables = []string{"BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"}

// CanAssign reports whether a request may set or unset a variable of that name.
func CanAssign(name string) bool {
	return syntax.ValidName(name) && !slices.Contains(readOnlyVariables, name)
}

// Inlined returns the equivalent command that has no Env and no Unset.
func (c Command) Inlined() Command {
	env, unset := c.Env, c.Unset
	c.Env, c.Unset = nil, nil
	switch {
	case c.isEmpty():
		// It stays empty, and is refused for that.
	case c.Argv == nil:
		c.Script = assignments(env, unset) + c.Script
	case len(env) > 0:
		c.Argv = slices.Concat([]string{"env"}, env, c.Argv)
	}
	return c
}

func (c Command) isEmpty() bool {
	if c.Argv == nil {
		return strings.TrimSpace(c.Script) == ""
	}
	return len(c.Argv) == 0 || strings.TrimSpace(c.Argv[0]) == ""
}

// assignments returns the bash text that unsets and exports the variables. It has no newline, so the lines of the
// script that follows keep their numbers.
func assignments(env, unset []string) string {
	var text strings.Builder
	if len(unset) > 0 {
		text.WriteString("unset -v " + vet.Quote(unset) + "; ")
	}
	if len(env) > 0 {
		text.WriteString("export")
		for _, variable := range env {
			name, value, _ := strings.Cut(variable, "=")
			text.WriteString(" " + vet.Quote([]string{name}) + "=" + vet.Quote([]string{value}))
		}
		text.WriteString("; ")
	}
	return text.String()
}

// malformedVariables says why the command cannot have its variables, or returns "".
func (c Command) malformedVariables() string {
	for _, variable := range c.Env {
		name, value, hasValue := strings.Cut(variable, "=")
		switch {
		case !hasValue:
			return "an entry of env is not of the form NAME=value"
		case !syntax.ValidName(name):
			return fmt.Sprintf("env has the name %.80q; a name is letters, digits and _, and starts with no digit", name)
		case !CanAssign(name):
			return "env cannot set " + name + ", which is read-only in bash"
		case strings.ContainsRune(value, 0):
			return "the value of " + name + " in env contains a NUL byte, which no program can be given"
		}
	}
	// To env, such a word would be one more variable or an option, so the next word would be checked as the program.
	if len(c.Env) > 0 && len(c.Argv) > 0 && (strings.Contains(c.Argv[0], "=") || strings.HasPrefix(c.Argv[0], "-")) {
		return fmt.Sprintf("env cannot be given to the program %.80q, whose name has = or starts with -", c.Argv[0])
	}
	return ""
}
