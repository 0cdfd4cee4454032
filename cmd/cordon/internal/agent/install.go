package agent

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/agent/inside"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// programsDir is where commands find the programs of Preset.Programs.
const programsDir = "/.cordon/bin"

// findProgram sets s.Argv[0] to the program's path, and mounts what it needs in order to run.
func (s *Setup) findProgram(p *policy.Policy) error {
	name := s.Argv[0]
	path, err := filepath.Abs(name)
	if !strings.Contains(name, "/") {
		path = p.FindHostProgram(name)
	}
	if path == "" || err != nil {
		return &supervisor.Error{Code: supervisor.CodeNotFound, Kind: supervisor.KindNoProgram, Message: fmt.Sprintf(
			"there is no %s in PATH, apart from directories that commands can write to; install it outside the project", name)}
	}
	real, err := p.Trust(path)
	if err != nil {
		return err
	}
	s.Argv[0] = path
	if p.CanWrite(real) {
		// The user has named a program of the project's own, which is there already.
		return nil
	}
	head, err := readHead(real)
	if err != nil {
		return &supervisor.Error{Code: supervisor.CodeNotFound, Kind: supervisor.KindNoProgram, Message: err.Error()}
	}
	s.mount(p, path)
	s.mount(p, installOf(real))
	if script := startedByPnpm(real, head); script != "" {
		s.mount(p, filepath.Join(filepath.Dir(real), "global"))
		// The start will fail without that script, and say why.
		real, _ = filepath.EvalSymlinks(script)
		head, _ = readHead(real)
	}
	if interpreter := interpreterOf(head, p); interpreter != "" {
		s.mountInterpreter(p, interpreter)
	}
	s.linkPrograms(real, head)
	return nil
}

func readHead(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	head, err := io.ReadAll(io.LimitReader(f, 16<<10))
	return string(head), err
}

// installOf returns what has to be mounted for a program, whose path is resolved.
func installOf(program string) string {
	// A package's dependencies may lie anywhere beneath the outermost node_modules.
	if before, _, isInPackage := strings.Cut(program, "/node_modules/"); isInPackage {
		return before + "/node_modules"
	}
	// A program in a Python environment needs all of it.
	environment := filepath.Dir(filepath.Dir(program))
	if _, err := os.Stat(filepath.Join(environment, "pyvenv.cfg")); err == nil {
		return environment
	}
	return program
}

// startedByPnpm returns the file of a package that a program starts, if that is a shell script of pnpm's, or "".
func startedByPnpm(program, head string) string {
	_, rest, isPnpms := strings.Cut(head, `"$basedir/global/`)
	if !isPnpms || !strings.HasPrefix(head, "#!") {
		return ""
	}
	rel, _, _ := strings.Cut(rest, `"`)
	return filepath.Join(filepath.Dir(program), "global", rel)
}

// interpreterOf returns the program that a script's first line names, or "".
func interpreterOf(head string, p *policy.Policy) string {
	line, _, _ := strings.Cut(head, "\n")
	rest, isScript := strings.CutPrefix(line, "#!")
	words := slices.DeleteFunc(strings.Fields(rest), func(word string) bool { return strings.HasPrefix(word, "-") })
	switch {
	case !isScript || len(words) == 0:
		return ""
	case filepath.Base(words[0]) == "env" && len(words) > 1:
		return p.FindHostProgram(words[1])
	}
	return words[0]
}

// mountInterpreter mounts a program and the libraries of its prefix, unless the profile has them already.
func (s *Setup) mountInterpreter(p *policy.Policy, path string) {
	real, err := filepath.EvalSymlinks(path)
	if err != nil {
		// The start will fail, and say why.
		return
	}
	s.mount(p, path)
	// ~/bin is no prefix.
	if prefix := filepath.Dir(filepath.Dir(real)); !p.IsMounted(real) && prefix != p.Home {
		s.mount(p, filepath.Join(prefix, "lib"))
	}
}

// mount adds a read-only mount, unless the path is missing or commands can see it already.
func (s *Setup) mount(p *policy.Policy, path string) {
	real, err := filepath.EvalSymlinks(path)
	isVisible := p.IsMounted(real) && p.IsMounted(path)
	if err == nil && !isVisible && !slices.Contains(s.ReadOnly, path) {
		s.ReadOnly = append(s.ReadOnly, path)
	}
}

func (s *Setup) linkPrograms(program, head string) {
	for name, pattern := range s.preset.Programs {
		target := program
		if strings.HasPrefix(head, "#!") {
			target = findInPackage(filepath.Dir(filepath.Dir(program)), pattern)
		} else if pattern != "." && filepath.Base(pattern) == name {
			// It is another program than the agent's.
			continue
		}
		if target != "" {
			s.Policy.Programs = append(s.Policy.Programs, policy.Link{Path: filepath.Join(programsDir, name), Target: target})
		}
	}
	// The order is a part of the policy's hash.
	slices.SortFunc(s.Policy.Programs, func(a, b policy.Link) int { return strings.Compare(a.Path, b.Path) })
}

// findInPackage returns the first match of a pattern in an npm package's own dependencies or beside it, or "".
func findInPackage(dir, pattern string) string {
	for _, modules := range []string{dir + "/node_modules", filepath.Dir(filepath.Dir(dir))} {
		matches, _ := filepath.Glob(filepath.Join(modules, pattern)) // A test checks the presets' patterns.
		if pattern != "." && matches != nil {
			return matches[0]
		}
	}
	return ""
}

// findShells returns the resolved path of each shell that the agent could start.
func findShells(p *policy.Policy) (shells []string) {
	for _, name := range inside.ShellNames() {
		for _, path := range []string{"/bin/" + name, "/usr/bin/" + name, "/usr/local/bin/" + name, p.FindHostProgram(name)} {
			real, err := filepath.EvalSymlinks(path)
			// A binary such as busybox is many other programs too, and so cannot be covered.
			isShell := slices.Contains(inside.ShellNames(), filepath.Base(real))
			if err == nil && isShell && p.IsMounted(real) && !slices.Contains(shells, real) {
				shells = append(shells, real)
			}
		}
	}
	return shells
}
