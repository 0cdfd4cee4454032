package policy

import (
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cordon/cordon/vet"
)

// A Class is a kind of command.
type Class string

// The classes, from the mildest to the strictest.
const (
	Read     Class = "read"
	Write    Class = "write"
	System   Class = "system"
	Unlisted Class = "unlisted"
	Blocked  Class = "blocked"
)

func (c Class) rank() int { return slices.Index([]Class{Read, Write, System, Unlisted, Blocked}, c) }

// A Use is one thing that a command would run or write to.
type Use struct {
	Name  string `json:"name"`
	Class Class  `json:"class"`
}

type classList struct {
	class   Class
	entries []string
}

func (c Commands) lists() []classList {
	return []classList{{Read, c.Read}, {Write, c.Write}, {System, c.System}}
}

// classify lists each different use in the order of the script.
func (c Commands) classify(a *vet.Analysis, script string) []Use {
	var uses []Use
	seen := map[Use]bool{}
	add := func(use Use) {
		if !seen[use] {
			seen[use], uses = true, append(uses, use)
		}
	}
	for _, call := range a.Invocations {
		use, counts := c.classifyCall(call)
		if !counts {
			continue
		}
		add(use)
		if use.Class != Unlisted || isSystemProgram(call) {
			continue
		}
		// A listed program under another path, such as /usr//bin/rm, is unlisted. It also keeps the class of its
		// name, or the spelling would avoid an approval or a token's limits.
		for _, list := range c.lists()[1:] {
			if slices.ContainsFunc(list.entries, func(entry string) bool { return blocks(entry, call) }) {
				add(Use{use.Name, list.class})
			}
		}
	}
	if name := setsLoaderVariable(a, script); name != "" {
		add(Use{"setting " + name, Unlisted})
	}
	for _, r := range a.Redirections {
		if target, _ := r.Target.Literal(); r.Writes && !r.Remote && !isSink(target) {
			add(Use{"> " + r.Target.String(), Write})
		}
	}
	return uses
}

// classifyCall returns the use that call makes. counts is false for a builtin or wrapper that needs no entry.
func (c Commands) classifyCall(call vet.Invocation) (use Use, counts bool) {
	if call.Program == "" {
		return Use{call.Name.String(), Unlisted}, true
	}
	for _, entry := range c.Blocked {
		if blocks(entry, call) {
			return Use{entry, Blocked}, true
		}
	}
	// The longest entry wins, so that "git" can be a write and "git status" a read.
	longest := 0
	for _, list := range c.lists() {
		for _, entry := range list.entries {
			if words := strings.Fields(entry); len(words) > longest && allows(words, call) {
				use, longest = Use{entry, list.class}, len(words)
			}
		}
	}
	switch {
	case longest > 0:
		if option := writingOption(call); use.Class == Read && option != "" {
			use = Use{use.Name + " " + option, Write}
		}
		return use, true
	case call.Builtin && isInert(call.Program), call.Wrapper && isSystemProgram(call) && isTransparent(call.Program):
		return Use{}, false
	}
	return Use{c.unlistedName(call), Unlisted}, true
}

// unlistedName includes the subcommand where the lists tell subcommands apart.
func (c Commands) unlistedName(call vet.Invocation) string {
	name := call.Name.String()
	hasSubcommands := slices.ContainsFunc(slices.Concat(c.Read, c.Write, c.System), func(entry string) bool {
		return strings.HasPrefix(entry, name+" ")
	})
	if hasSubcommands && len(call.Args) > 0 {
		return name + " " + call.Args[0].String()
	}
	return name
}

// allows reports whether the entry with these words permits call. The match is strict: the program must be spelled
// as in the entry or be the system's, and the subcommand must be its first arguments.
func allows(words []string, call vet.Invocation) bool {
	name, _ := call.Name.Literal()
	if words[0] != name && (words[0] != call.Program || !isSystemProgram(call)) ||
		len(call.Args) < len(words)-1 {
		return false
	}
	for i, word := range words[1:] {
		if arg, known := call.Args[i].Literal(); !known || arg != word {
			return false
		}
	}
	return true
}

// blocks reports whether entry may stand for call. The match is loose: any path to the program counts, and the
// subcommand's words may be anywhere among the arguments, in order.
func blocks(entry string, call vet.Invocation) bool {
	words := strings.Fields(entry)
	if len(words) == 0 || words[0] != call.Program && path.Base(words[0]) != call.Program {
		return false
	}
	words = words[1:]
	for _, value := range call.Args {
		if arg, known := value.Literal(); len(words) > 0 && known && arg == words[0] {
			words = words[1:]
		}
	}
	return len(words) == 0
}

// isSystemProgram reports whether call names its program by a bare name or in a system directory. It is false for
// ./ls, which can be any program.
func isSystemProgram(call vet.Invocation) bool {
	name, known := call.Name.Literal()
	dir, _ := path.Split(name)
	systemDirs := []string{"", "/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/"}
	return known && slices.Contains(systemDirs, dir)
}

// isInert lists the builtins that neither start a program nor change a file by themselves.
func isInert(builtin string) bool {
	switch builtin {
	case ":", "[", "break", "cd", "continue", "declare", "dirs", "echo", "exit", "export", "false", "getopts",
		"let", "local", "mapfile", "popd", "printf", "pushd", "pwd", "read", "readarray", "readonly", "return", "set",
		"shift", "shopt", "test", "trap", "true", "type", "typeset", "ulimit", "umask", "unset", "wait":
		return true
	}
	return false
}

// isTransparent lists the wrappers that give no power of their own to what they start.
func isTransparent(wrapper string) bool {
	switch wrapper {
	case "builtin", "command", "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout":
		return true
	}
	return false
}

// isSink reports whether writing to target changes no file by that name.
func isSink(target string) bool {
	return slices.Contains([]string{"/dev/null", "/dev/stdout", "/dev/stderr"}, target) ||
		strings.HasPrefix(path.Clean(target), "/dev/fd/")
}

// setsLoaderVariable returns a variable that the script may set and that decides which code a listed name runs, or
// "" if there is none. After PATH=. the name ls can be any program. The analysis does not list assignments, so this
// function searches the text, and errs towards finding one.
func setsLoaderVariable(a *vet.Analysis, script string) string {
	for _, name := range []string{"PATH", "BASH_ENV", "BASH_CMDS", "LD_PRELOAD", "LD_LIBRARY_PATH", "LD_AUDIT"} {
		sets := func(call vet.Invocation) bool { return callSets(call, name) }
		if textAssigns(script, name) || slices.ContainsFunc(a.Invocations, sets) {
			return name
		}
	}
	return ""
}

// textAssigns reports whether script has name as a word before "=", "+=", "[" or the "in" of a for loop.
func textAssigns(script, name string) bool {
	isName := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	for before, rest, found := strings.Cut(script, name); found; before, rest, found = strings.Cut(rest, name) {
		last, _ := utf8.DecodeLastRuneInString(before)
		next, _ := utf8.DecodeRuneInString(rest)
		assigns := strings.HasPrefix(rest, "=") || strings.HasPrefix(rest, "+=") || strings.HasPrefix(rest, "[")
		loops := strings.HasPrefix(strings.TrimLeft(rest, " \t\n\\"), "in") && !isName(next)
		if !isName(last) && last != '$' && (assigns || loops) {
			return true
		}
	}
	return false
}

// callSets reports whether call is env or a builtin that may set name, as "read PATH" and "declare -n r=PATH" do.
func callSets(call vet.Invocation, name string) bool {
	canSet := call.Program == "env" || call.Builtin && call.Program != "echo"
	return canSet && slices.ContainsFunc(call.Args, func(arg vet.Value) bool {
		text, _ := arg.Literal()
		return text == name || text == "-v"+name ||
			strings.HasPrefix(text, name+"=") || strings.HasSuffix(text, "="+name)
	})
}
