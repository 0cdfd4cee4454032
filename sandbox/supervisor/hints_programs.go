package supervisor

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// missingProgramHints names the grant for a program that could not be started for want of a mount.
func (r *run) missingProgramHints(name string) []string {
	q := &inquiry{run: r, policy: r.caller.policy}
	q.readCommand()
	if hasSlash(name) && !filepath.IsAbs(name) {
		name = filepath.Join(r.result.Cwd, name)
	}
	if hint := q.programHint(name); hint != "" {
		return []string{hint}
	}
	return nil
}

// notStarted has the wordings of bash, dash, env, make, Node, Go, Python and the dynamic loader, each around the program's name.
var notStarted = lazyPattern(`([^\s:]+): (?:command not found|not found|cannot execute|bad interpreter|error while loading shared)` +
	`|^(?:\S*(?:env|make|xargs|nohup|timeout|nice|sh)(?:\[\d+\])?): (?:.* )?['‘]?([^\s:'‘’]+)['’]?: No such file` +
	`|spawn(?:Sync)? (\S+) ENOENT|exec: "([^"]+)"|fork/exec ([^\s:]+)|^FileNotFoundError: .*: '([^']+)'$`)

func (q *inquiry) missingProgram(c complaint) string {
	match := notStarted().FindStringSubmatch(c.line)
	if c.problem != isMissing || match == nil {
		return ""
	}
	name := strings.Join(match[1:], "")
	switch {
	case q.passes(name) && match[1] == "" && !strings.HasPrefix(c.line, "make"):
		return "" // a file that shares a program's name
	case !hasSlash(name) || filepath.IsAbs(name):
		return q.programHint(name)
	}
	for _, dir := range q.dirs {
		if hint := q.programHint(filepath.Join(dir, name)); hint != "" {
			return hint
		}
	}
	return ""
}

// programHint takes a bare name or an absolute path.
func (q *inquiry) programHint(name string) string {
	var roots []string
	// A program, its interpreter, and that one's own.
	const maxInterpreters = 3
	next := name
	for range maxInterpreters {
		var files []string
		files, next = q.filesOf(next)
		for _, file := range files {
			if q.isMounted(file) || q.policy.IsLinked(file) {
				continue
			}
			if root, ok := q.policy.ToolchainRoot(filepath.Dir(file)); ok && !covers(roots, file) {
				roots = append(roots, root)
			}
		}
	}
	if roots == nil {
		return ""
	}
	flags := ""
	for _, root := range roots {
		flags += " --ro " + quote(root)
	}
	return fmt.Sprintf("%s needs %s, outside the whitelist. The operator can allow it with%s (filesystem.read_only).", name, strings.Join(roots, " and "), flags)
}

// covers allows for a root that is a link, since a mount brings both names.
func covers(roots []string, file string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		real, err := filepath.EvalSymlinks(root)
		return safefile.Within(file, root) || err == nil && safefile.Within(file, real)
	})
}

// filesOf returns the paths through which a program is reached, and its interpreter if it is a script.
func (q *inquiry) filesOf(name string) (files []string, interpreter string) {
	if name == "" {
		return nil, ""
	}
	if filepath.IsAbs(name) {
		name = q.followLinks(filepath.Clean(name))
	}
	path, real, onPath := q.policy.FindProgram(name)
	switch {
	case onPath:
		return []string{path, real}, interpreterOf(real)
	case !filepath.IsAbs(name):
		// A virtual environment on PATH holds links, which only followLinks may read.
		for _, dir := range q.policy.SearchPath() {
			if link := filepath.Join(dir, name); q.followLinks(link) != link && q.policy.CanWrite(link) {
				return q.filesOf(link)
			}
		}
	case q.isMounted(name) && !withinAny(name, q.policy.Hidden...):
		return nil, interpreterOf(name)
	case filepath.Base(filepath.Dir(name)) == "bin":
		return []string{name}, "" // only its folder is looked at
	}
	return nil, ""
}

// interpreterOf returns the program that an executable file's #! line names.
func interpreterOf(path string) string {
	fd, err := safefile.Open(path)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&0o111 == 0 {
		return ""
	}
	// By descriptor, since a command may have put a link at the path by now. It may also hold a lease.
	f, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	const kernelReads = 256
	head, _ := io.ReadAll(io.LimitReader(f, kernelReads))
	line, _, _ := strings.Cut(string(head), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	for _, word := range strings.Fields(line) {
		if isScript && filepath.Base(word) != "env" && !strings.HasPrefix(word, "-") {
			return word
		}
	}
	return ""
}

func (q *inquiry) blocked(c complaint) string {
	for _, name := range q.policy.Config.Commands.Blocked {
		hidden := slices.ContainsFunc(q.policy.BlockedFiles, func(path string) bool { return strings.Contains(filepath.Base(path), name) })
		named := slices.ContainsFunc(namesIn(c.line), func(word string) bool { return filepath.Base(word) == name })
		if c.problem == isDenied && hidden && named {
			return name + " is in commands.blocked, which holds inside scripts too."
		}
	}
	return ""
}
