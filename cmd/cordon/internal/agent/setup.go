package agent

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/agent/inside"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// terminalVariables tell a full-screen program what its terminal can do.
var terminalVariables = []string{"TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG", "FORCE_COLOR", "VTE_VERSION"}

// Options are what the user adds to a preset.
type Options struct {
	// Args are the agent's arguments. Without a preset's program, they start with the program.
	Args []string
	// ModelHosts are more hosts for the agent, and ModelKeys name more variables with keys for those.
	ModelHosts, ModelKeys []string
}

// A Setup is a preset, fitted to this host and cordon's own environment.
type Setup struct {
	// Argv is the agent's command line.
	Argv []string
	// ReadOnly and Policy go into policy.Options.
	ReadOnly []string
	Policy   *policy.Agent

	preset Preset
	home   inside.Home
	// managed is the text of the preset's managed settings, with the answers of earlier runs.
	managed string
	answers *answers
}

// Prepare looks on the host for what the agent needs. p is the policy without the agent.
func Prepare(preset Preset, p *policy.Policy, opts Options) (*Setup, error) {
	s := &Setup{Argv: slices.Clone(opts.Args), preset: preset, answers: newAnswers(p, preset.Name)}
	if preset.Program != "" {
		s.Argv = slices.Concat([]string{preset.Program}, preset.Args, opts.Args)
	}
	if len(s.Argv) == 0 {
		return nil, errors.New("give the agent's program: cordon agent custom -- PROGRAM ARG")
	}
	// Commands can write to /tmp, so the agent's sockets and unpacked libraries go to its own /dev/shm.
	env := map[string]string{"XDG_RUNTIME_DIR": "/dev/shm", "BUN_TMPDIR": "/dev/shm"}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if matchesAny(preset.Inherit, name) || slices.Contains(terminalVariables, name) {
			env[name] = value
		}
	}
	// The agent keeps its own value of a variable that it would change for its commands, such as TERM.
	for _, variable := range p.Env {
		if name, value, _ := strings.Cut(variable, "="); preset.CommandEnv[name] != "" {
			env[name] = value
		}
	}
	maps.Copy(env, preset.Env)
	s.Policy = &policy.Agent{Env: env, CommandEnv: preset.CommandEnv}

	if err := s.allowModel(opts); err != nil {
		return nil, err
	}
	if err := s.findProgram(p); err != nil {
		return nil, err
	}
	managed, err := s.answers.addTo(preset.Managed.Text)
	if err != nil {
		return nil, err
	}
	s.managed = managed
	return s, s.findUserFiles(p)
}

// findUserFiles mounts the user's instructions and skills, and reads their settings.
func (s *Setup) findUserFiles(p *policy.Policy) error {
	s.home.Links = map[string]string{}
	for _, pattern := range s.preset.Mounts {
		for rel, path := range s.matches(p, pattern) {
			s.mount(p, path)
			s.mountSymlinkedEntries(p, path)
			if path != filepath.Join(p.Home, rel) {
				s.home.Links[rel] = path
			}
		}
	}
	for _, setting := range s.preset.Settings {
		found := s.matches(p, setting.Path)
		if len(found) == 0 && setting.Set != "" {
			s.home.Files = append(s.home.Files, inside.File{Path: setting.Path, Set: setting.Set})
		}
		for rel, path := range found {
			text, err := p.ReadSettings(path)
			if err != nil {
				return err
			}
			file := inside.File{Path: rel, Text: inside.OnlyKeys(text, setting.Only), Set: setting.Set}
			s.home.Files = append(s.home.Files, file)
		}
	}
	// The order is a part of the policy's hash.
	slices.Sort(s.ReadOnly)
	return nil
}

// mountSymlinkedEntries mounts what the entries of a directory lead to, as those of skills often do.
func (s *Setup) mountSymlinkedEntries(p *policy.Policy, dir string) {
	entries, _ := os.ReadDir(dir) // What cannot be listed here cannot be listed inside either.
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink != 0 {
			s.mount(p, filepath.Join(dir, entry.Name()))
		}
	}
}

// matches returns the host's path for each match of a pattern, by the path relative to the agent's home.
func (s *Setup) matches(p *policy.Policy, pattern string) map[string]string {
	wantsDir := strings.HasSuffix(pattern, "/")
	first, rest, _ := strings.Cut(pattern, "/")
	dir := filepath.Join(p.Home, first)
	isSet := true
	moved := os.Expand(s.preset.Moved[first], func(name string) string {
		isSet = isSet && filepath.IsAbs(os.Getenv(name))
		return os.Getenv(name)
	})
	if moved != "" && isSet {
		dir = filepath.Clean(moved)
	}
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(dir)
	paths, _ := filepath.Glob(filepath.Join(literal, rest)) // A test checks the presets' patterns.
	found := map[string]string{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && (info.IsDir() || !wantsDir) {
			found[first+strings.TrimPrefix(path, dir)] = path
		}
	}
	return found
}

// Sandbox describes the agent's sandbox under the policy that has s.Policy. It leaves Serve and OnStart unset.
func (s *Setup) Sandbox(p *policy.Policy) supervisor.Agent {
	name := s.preset.Name
	if s.preset.Program == "" {
		name += "-" + filepath.Base(s.Argv[0])
	}
	shells, moved := findShells(p), map[string]string{}
	for _, shell := range shells {
		moved[inside.RealShell(shell)] = shell
	}
	// These hold only strings, and so can be encoded.
	home, _ := json.Marshal(s.home)
	shim, _ := json.Marshal(inside.Shim{Workspace: p.Workspace, OutputFiles: s.preset.OutputFiles})
	described := supervisor.Agent{
		Name: name, Self: append(shells, inside.Launcher), Launcher: inside.Launcher, Moved: moved, Socket: inside.Socket,
		Files:             map[string]string{inside.HomeFile: string(home), inside.ShimFile: string(shim)},
		PlaceholderSuffix: s.preset.PlaceholderSuffix,
		IsQuiet:           func(host string) bool { return matchesAny(s.preset.QuietHosts, host) },
		TakeSettings:      s.answers.take,
	}
	if managed := s.preset.Managed; managed.Path != "" {
		described.Files[managed.Path] = s.managed
		described.LocalSettings = filepath.Join(p.Workspace, managed.RulesFrom)
	}
	return described
}
