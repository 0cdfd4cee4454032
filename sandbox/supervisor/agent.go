package supervisor

import (
	"context"
	"net"

	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
)

// An Agent describes the sandbox of a program whose commands run in the same session, but apart from it.
// The supervisor's policy must have been loaded with policy.Options.Agent. All functions are required.
//
// Deprecated: Agent is exported for cordon's own use, and is not part of the stable API.
type Agent struct {
	// Name chooses the agent's home, which is the same in every workspace. It must be the name of a file.
	Name string
	// Self lists the paths at which this program is mounted. Launcher is the one that starts, with the request's Argv.
	Self     []string
	Launcher string
	// Moved maps more paths to the host's files that they show. Files holds the contents of more files, by path.
	Moved, Files map[string]string
	// Serve gets a listener at the path Socket, and takes it over. It must not block.
	Socket string
	Serve  func(*net.UnixListener)
	// OnStart gets the agent's environment, before Serve is called.
	OnStart func(env []string)
	// PlaceholderSuffix ends the placeholder of each of the agent's keys.
	PlaceholderSuffix string
	// LocalSettings, if set, is the path of a switch in which the agent saves its user's answers. TakeSettings gets the
	// host's text, if any, and the agent's. It reports whether it has kept all of that.
	LocalSettings string
	TakeSettings  func(original, text string) (isWhole bool)
	// IsQuiet reports whether a host is one that the agent does well without, so that its refusal needs no hint.
	IsQuiet func(host string) bool
}

// An AgentSummary says what an agent and its commands have done.
//
// Deprecated: AgentSummary is exported for cordon's own use, and is not part of the stable API.
type AgentSummary struct {
	// These list the hosts that the agent itself reached, and those that its commands did.
	AgentHosts, CommandHosts []string
	// ProtectedChanges lists the protected paths that were changed, held or quarantined.
	ProtectedChanges []string
}

// RunAgent runs the request's Argv as an agent, in a session that has run nothing. It ends that session afterwards.
// While it runs, Run in that session runs the agent's commands.
//
// Deprecated: RunAgent is exported for cordon's own use, and is not part of the stable API.
func (c Caller) RunAgent(ctx context.Context, a Agent, request Request) (Result, AgentSummary) {
	res, summary := c.pipeline.RunAgent(ctx, c.callFor(request), pipeline.Agent{
		AgentOptions: session.AgentOptions{
			Name: a.Name, Self: a.Self, Moved: a.Moved, Files: a.Files, Socket: a.Socket, Serve: a.Serve,
			PlaceholderSuffix: a.PlaceholderSuffix, LocalSettings: a.LocalSettings, TakeSettings: a.TakeSettings,
		},
		Launcher: a.Launcher, IsQuiet: a.IsQuiet, OnStart: a.OnStart,
	}, request.command())
	return newResult(res), AgentSummary(summary)
}

// RunWrapped is Run for a script that an agent wants run inside some bash text of its own. The script is checked,
// approved and logged alone, and bash gets it as one quoted word between before and after. Those two are not checked.
//
// Deprecated: RunWrapped is exported for cordon's own use, and is not part of the stable API.
func (c Caller) RunWrapped(ctx context.Context, request Request, before, after string) Result {
	command := request.command()
	command.Before, command.After = before, after
	return newResult(c.pipeline.Run(ctx, c.callFor(request), command))
}
