package policy

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// An Agent is a program that runs in a sandbox of its own, beside the one that its commands run in.
//
// Deprecated: Agent is exported for cordon's own use, and is not part of the stable API.
type Agent struct {
	// Hosts and Publish take the place of network.allow and network.publish for the agent. Keys are its only secrets.
	Hosts, Publish []string
	Keys           []Secret
	// Env holds variables that only the agent gets, and CommandEnv those that only its commands get.
	Env, CommandEnv map[string]string
	// Withheld lists variables that commands never get, whatever environment.allow says.
	Withheld []string
	// Programs are symlinks, whose directories are added to the end of the commands' PATH.
	Programs []Link
}

// addAgentVariables changes the environment of an agent's commands.
func (c *Config) addAgentVariables(env environ) {
	agent := c.flags.Agent
	if agent == nil {
		return
	}
	for _, name := range agent.Withheld {
		delete(env, name)
	}
	for name, value := range agent.CommandEnv {
		if _, isOperators := c.Environment.Set[name]; !isOperators {
			env[name] = value
		}
	}
	for _, link := range agent.Programs {
		if dir := filepath.Dir(link.Path); !strings.HasSuffix(env["PATH"], ":"+dir) {
			env["PATH"] += ":" + dir
		}
	}
}

func (r *resolver) findAgentPrograms() error {
	if agent := r.Config.flags.Agent; agent != nil {
		r.Links = append(r.Links, agent.Programs...)
	}
	return nil
}

// ForAgent returns the policy of the agent that Options.Agent describes. It has the mounts and masks of p, the agent's
// own hosts, secrets and variables, and the profile's limits. Its root is the host's, whatever its commands have.
//
// Deprecated: ForAgent is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ForAgent() (*Policy, error) {
	p = p.OnHost()
	agent := p.Config.flags.Agent
	if m, isMounted := p.mountOf(p.Home); isMounted && m.AsOwner {
		return nil, fmt.Errorf("%s is mounted, so the agent would keep its login where its commands can read it; "+
			"mount only directories inside the home", m.Path)
	}
	profile, err := build(Options{Profile: p.Config.Profile, Environ: []string{"HOME=" + p.Home}}, nil)
	if err != nil {
		return nil, err
	}

	c := *p.Config
	c.origins = map[string][]origin{}
	c.Limits.Memory, c.Limits.Pids, c.Limits.CPUs = profile.Limits.Memory, profile.Limits.Pids, profile.Limits.CPUs
	c.Secrets = slices.Clone(agent.Keys)
	c.Network.Allow, c.Network.Publish, c.Network.SSHAgent = slices.Clone(agent.Hosts), agent.Publish, nil
	if err := c.compileSecrets(); err != nil {
		return nil, fmt.Errorf("the model's host: %w", err)
	}
	own := *p
	own.Config, own.BlockedFiles, own.isAgents = &c, nil, true
	own.Network, err = c.Network.Rules()
	if err != nil {
		return nil, fmt.Errorf("the model's host: %w", err)
	}

	env := newEnviron(p.Env)
	delete(env, "SSH_AUTH_SOCK")
	for name := range agent.CommandEnv {
		delete(env, name)
	}
	// The agent runs git and others by their names, and must not find a program that a command has written.
	env["PATH"] = strings.Join(p.pathOutOfReach(env["PATH"]), ":")
	maps.Copy(env, agent.Env)
	own.Env = env.list()
	return &own, nil
}

// IsAgents reports whether the policy came from ForAgent.
//
// Deprecated: IsAgents is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsAgents() bool { return p.isAgents }

// FindHostProgram looks for a program as the operator's shell would, but passes over the directories of PATH that
// commands can write to. It returns "" if there is none.
//
// Deprecated: FindHostProgram is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) FindHostProgram(name string) string {
	for _, dir := range p.pathOutOfReach(p.Config.environ["PATH"]) {
		// A shell also goes on to the next directory after any error.
		found, err := hostpath.Resolve(filepath.Join(dir, name))
		if isExecutable, _ := hostpath.IsExecutable(found.Path); err == nil && isExecutable {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// pathOutOfReach returns the directories of a value of PATH that no command can change, or else the usual ones.
func (p *Policy) pathOutOfReach(path string) []string {
	dirs := slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		return !filepath.IsAbs(dir) || p.checkOutOfReach(dir) != nil
	})
	if len(dirs) == 0 {
		return filepath.SplitList(defaultPath)
	}
	return dirs
}

// IsMounted reports whether commands see the host's file at a resolved path.
//
// Deprecated: IsMounted is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) IsMounted(path string) bool { return p.isMounted(path) }

// ReadSettings returns the text of one of the user's files, or "" if there is none or a command may have written it.
//
// Deprecated: ReadSettings is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) ReadSettings(path string) (string, error) {
	// The copy takes the warnings, since p may be shared.
	unshared := *p
	unshared.Warnings = nil
	return (&resolver{Policy: &unshared}).readSettings(path)
}
