package hint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet"
)

// notStarted matches a message that says that a program could not be started. Exactly one group holds its name.
var notStarted = lazyRegexp(
	// bash, dash and the dynamic loader. Only a program gets these wordings.
	`([^\s:]+): (?:command not found|not found|cannot execute|bad interpreter|error while loading shared)` +
		// Programs that run another program.
		`|^(?:\S*(?:env|make|xargs|nohup|timeout|nice|sh)(?:\[\d+\])?): (?:.* )?['‘]?([^\s:'‘’]+)['’]?: No such file` +
		`|spawn(?:Sync)? (\S+) ENOENT` + // Node
		`|exec: "([^"]+)"|fork/exec ([^\s:]+)` + // Go
		`|^FileNotFoundError: .*: '([^']+)'$`) // Python

// missingProgram explains ENOENT for a program that the host has outside the mounts.
func (d *diagnosis) missingProgram(line errorLine) Hint {
	if line.problem != notFound {
		return noHint
	}
	match := notStarted().FindStringSubmatch(line.text)
	if match == nil {
		return noHint
	}
	name := strings.Join(match[1:], "")
	// Some wordings fit a missing data file as well, and the file may share its name with a program. An argument of
	// make is a target, which often is named after the program that its recipe runs.
	mayBeData := match[1] == "" && !strings.HasPrefix(line.text, "make")
	if mayBeData && d.isArgument(name) {
		return noHint
	}
	if !hasSlash(name) || filepath.IsAbs(name) {
		return d.programHint(name)
	}
	for _, dir := range d.dirs {
		if h := d.programHint(filepath.Join(dir, name)); h != noHint {
			return h
		}
	}
	return noHint
}

// isArgument reports whether the command passes word to a program, other than to a wrapper such as env that runs it.
func (d *diagnosis) isArgument(word string) bool {
	return slices.ContainsFunc(d.calls, func(call vet.Invocation) bool {
		return !call.Wrapper && slices.ContainsFunc(call.Args, func(arg vet.Value) bool { return arg.String() == word })
	})
}

// programHint names the directories that must be mounted for a program to start. name is a bare name or an absolute
// path.
func (d *diagnosis) programHint(name string) Hint {
	// The host's programs would not run in an image, and no mount would give it one.
	if d.Policy.Image != nil {
		return noHint
	}
	// The chain is the program, its interpreter, and the interpreter's interpreter.
	const maxChain = 3
	var roots, flags []string
	for next, i := name, 0; next != "" && i < maxChain; i++ {
		var files []string
		files, next = d.filesOf(next)
		for _, file := range files {
			if d.isMounted(file) || d.Policy.IsLinked(file) || d.wouldMount(roots, file) {
				continue
			}
			if root, ok := d.Policy.ToolchainRoot(filepath.Dir(file)); ok {
				roots, flags = append(roots, root), append(flags, "--ro "+Quote(root))
			}
		}
	}
	if len(roots) == 0 {
		return noHint
	}
	flag := strings.Join(flags, " ")
	return Hint{
		Kind: ProgramNotMounted, Path: name, Flag: flag, Setting: "filesystem.read_only",
		Text: fmt.Sprintf("%s needs %s, outside the whitelist. "+
			"The operator can allow it with %s (filesystem.read_only).", name, strings.Join(roots, " and "), flag),
	}
}

// wouldMount reports whether mounting the roots would make file visible. A root that is a symlink is mounted under
// both its own name and its target's.
func (d *diagnosis) wouldMount(roots []string, file string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		target, err := d.Filesystem.EvalSymlinks(root)
		return withinAny(file, root) || err == nil && withinAny(file, target)
	})
}

// filesOf returns the host's paths through which a program is reached, and its interpreter if it is a script.
func (d *diagnosis) filesOf(name string) (files []string, interpreter string) {
	if filepath.IsAbs(name) {
		name = d.followSymlinks(filepath.Clean(name))
	}
	path, target, onPath := d.Policy.FindProgram(name)
	switch {
	case onPath:
		return []string{path, target}, d.interpreterOf(target)
	case !filepath.IsAbs(name):
		// FindProgram follows no symlink that a command could have made, and a Python virtual environment on PATH
		// consists of those. followSymlinks may read them.
		for _, dir := range d.Policy.SearchPath() {
			if entry := filepath.Join(dir, name); d.followSymlinks(entry) != entry && d.Policy.CanWrite(entry) {
				return d.filesOf(entry)
			}
		}
	case d.isMounted(name) && !d.isHidden(name):
		return nil, d.interpreterOf(name)
	case filepath.Base(filepath.Dir(name)) == "bin":
		// The caller looks only at the directory, so the hint does not reveal whether the host has this file.
		return []string{name}, ""
	}
	return nil, ""
}

// interpreterOf returns the program that an executable file's #! line names, looking past env and its options. It
// returns "" if the file is no such script or cannot be read.
func (d *diagnosis) interpreterOf(path string) string {
	// The kernel reads this much of a script (BINPRM_BUF_SIZE).
	const headSize = 256
	if stat, err := d.Filesystem.Lstat(path); err != nil || stat.Mode&0o111 == 0 {
		return ""
	}
	head, err := d.Filesystem.ReadHead(path, headSize)
	if err != nil {
		return ""
	}
	line, _, _ := strings.Cut(string(head), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	if !isScript {
		return ""
	}
	for word := range strings.FieldsSeq(line) {
		if filepath.Base(word) != "env" && !strings.HasPrefix(word, "-") {
			return word
		}
	}
	return ""
}

// blockedProgram explains EACCES for a program in commands.blocked, which the sandbox masks.
func (d *diagnosis) blockedProgram(line errorLine) Hint {
	if line.problem != accessDenied {
		return noHint
	}
	names := namesIn(line.text)
	for _, program := range d.Policy.Config.Commands.Blocked {
		isNamed := slices.ContainsFunc(names, func(name string) bool { return filepath.Base(name) == program })
		// The masked file may have a longer name, as python3.11 has for python3.
		isMasked := slices.ContainsFunc(d.Policy.BlockedFiles, func(path string) bool {
			return strings.Contains(filepath.Base(path), program)
		})
		if isNamed && isMasked {
			return Hint{
				Kind: ProgramBlocked, Path: program, Setting: "commands.blocked",
				Text: program + " is in commands.blocked, which holds inside scripts too.",
			}
		}
	}
	return noHint
}
