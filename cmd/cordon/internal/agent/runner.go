package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/cmd/cordon/internal/agent/inside"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// privateVariables are never passed from an agent to a command. The first are the shell's own, or lead into the
// agent's home or install. The others may hold a login.
var privateVariables = []string{
	"_", "PATH", "PWD", "OLDPWD", "SHLVL", "SHELL", "UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "NODE_PATH",
	inside.PIDVariable,
	"*TOKEN*", "*SECRET*", "*PASS*", "*KEY*", "*CREDENTIAL*", "*AUTH", "*AUTHORIZATION*",
}

// A Runner runs the commands that the shim sends. It is a control.Runner, and trusts nothing that the shim says.
type Runner struct {
	caller supervisor.Caller
	// approves is the operator's --yes.
	approves bool
	preset   Preset
	answers  *answers
	// known lists the variables, as NAME=value, that commands have, or that the agent was started with.
	known []string
	// placeholders are those of the agent's keys.
	placeholders []string
	keys         []policy.Secret

	ran, refused atomic.Int64
}

// NewRunner returns a runner for the commands of the agent, under the policy that has s.Policy.
func (s *Setup) NewRunner(caller supervisor.Caller, p *policy.Policy, approves bool) *Runner {
	return &Runner{
		caller: caller.WithoutJobOutput(), approves: approves, preset: s.preset, answers: s.answers,
		known: slices.Clone(p.Env), keys: s.Policy.Keys,
	}
}

// SetAgentEnv must be called before the first Run, with the environment that the agent starts with.
func (r *Runner) SetAgentEnv(env []string) {
	r.known = append(r.known, env...)
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(r.keys, func(key policy.Secret) bool { return key.Name == name }) {
			r.placeholders = append(r.placeholders, value)
		}
	}
}

// Run takes the command line of a shell, as Argv.
func (r *Runner) Run(ctx context.Context, call *control.Call) supervisor.Result {
	request := call.Request()
	request.Dir, request.Env, request.Approved = call.Claims.Cwd, r.addedVariables(call.Claims.Env), r.approves
	var c command
	if script, isScript := scriptOf(request.Argv); isScript {
		c = r.preset.unwrap(script)
		if strings.TrimSpace(c.text) == "" {
			return supervisor.Result{Status: supervisor.StatusSuccess}
		}
		request.Argv, request.Script = nil, c.text
	}
	result := r.caller.WithHints(call.Hint).RunWrapped(ctx, request, c.before, c.after)
	if result.Status == supervisor.StatusDenied || result.Status == supervisor.StatusApprovalRequired {
		r.refused.Add(1)
	} else if result.Isolation != nil {
		r.ran.Add(1)
	}
	return forModel(result)
}

// forModel fits a result to a reader who can neither give cordon a flag nor run it.
func forModel(result supervisor.Result) supervisor.Result {
	// The user hears of the staged changes when the agent exits.
	result.ChangesID = ""
	isForUser := func(hint string) bool { return strings.Contains(hint, " --") || strings.Contains(hint, "`cordon ") }
	if slices.ContainsFunc(result.Hints, isForUser) {
		result.Hints = append(result.Hints, "Only the user can run cordon or change its flags, in another terminal.")
	}
	return result
}

// addedVariables returns those that the agent has set for a command, and that a command may have.
func (r *Runner) addedVariables(env []string) []string {
	added := slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		isPrivate := matchesAny(privateVariables, strings.ToUpper(name)) ||
			matchesAny(r.preset.PrivateEnv, name) && !matchesAny(r.preset.SharedEnv, name)
		_, isSetAlready := r.preset.CommandEnv[name]
		hasKey := slices.ContainsFunc(r.placeholders, func(key string) bool { return strings.Contains(value, key) })
		return isPrivate || isSetAlready || hasKey || !syntax.ValidName(name) || slices.Contains(r.known, variable)
	})
	// The variables are a part of an approval's identity, and some agents keep them in no order.
	slices.Sort(added)
	return added
}

// Summary returns a few lines on what the agent has done.
func (r *Runner) Summary(summary supervisor.AgentSummary, workspace string) []string {
	hosts := slices.Clone(summary.CommandHosts)
	for _, host := range summary.AgentHosts {
		hosts = append(hosts, host+" (by the agent)")
	}
	var paths []string
	for _, path := range summary.ProtectedChanges {
		paths = append(paths, strings.TrimPrefix(path, workspace+"/"))
	}
	return append([]string{
		fmt.Sprintf("commands: %d ran, %d refused", r.ran.Load(), r.refused.Load()),
		"hosts reached: " + listOf(hosts), "protected files changed: " + listOf(paths),
	}, r.answers.summary()...)
}

func listOf(items []string) string {
	const maxShown = 10
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > maxShown:
		return strings.Join(items[:maxShown], ", ") + " and more; `cordon audit show` has them all"
	}
	return strings.Join(items, ", ")
}
