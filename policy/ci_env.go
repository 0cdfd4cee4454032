package policy

import (
	"maps"
	"slices"
	"strings"
)

// A StepEnv is the environment of one step of a CI job, as a policy for the host gives it.
//
// Deprecated: StepEnv is exported for cordon's own use, and is not part of the stable API.
type StepEnv struct {
	// Env has all the variables. Named lists those that were asked for by name, and so hold in an image too.
	Env, Named []string
	// Path lists directories to put before PATH.
	Path []string
}

// StepEnv returns the environment of p's commands, for WithStepEnv of another policy with the same SandboxHash.
//
// Deprecated: StepEnv is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) StepEnv() StepEnv {
	c := *p.Config
	c.Environment.Inherit = nil
	named := c.passed()
	maps.Copy(named, p.operatorsEnv)
	return StepEnv{Env: p.Env, Named: slices.Sorted(maps.Keys(named))}
}

// WithStepEnv returns p with a step's environment in place of its own. It keeps p's Hash.
//
// Deprecated: WithStepEnv is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) WithStepEnv(step StepEnv) *Policy {
	own, env := *p, newEnviron(step.Env)
	if p.Image != nil {
		c := *p.Config
		c.environ, c.Environment.Allow = env, nil
		own.Config, own.operatorsEnv = &c, maps.Clone(env)
		maps.DeleteFunc(own.operatorsEnv, func(name, _ string) bool { return !slices.Contains(step.Named, name) })
		// This can fail only to find the image's bash, which InImage has done before. SHELL is then /bin/sh.
		_ = (&resolver{Policy: &own}).findImageEnv()
		env = newEnviron(own.Env)
	}
	env["PATH"] = strings.Join(append(slices.Clip(step.Path), env["PATH"]), ":")
	own.Env = env.list()
	return &own
}
