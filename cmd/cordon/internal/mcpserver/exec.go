package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/vet"
)

type where struct {
	Env        map[string]string `json:"env,omitempty" jsonschema:"Variables."`
	WorkingDir string            `json:"working_dir,omitempty" jsonschema:"Default: workspace."`
	inSession
}

// variables returns Env as NAME=value, in an order that is the same each time, since it is a part of an approval's
// identity.
func (w where) variables() ([]string, error) {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(w.Env)) {
		if strings.Contains(name, "=") {
			return nil, fmt.Errorf("env has the name %.80q, which contains =", name)
		}
		list = append(list, name+"="+w.Env[name])
	}
	return list, nil
}

type runOptions struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds."`
	where
}

type runBashInput struct {
	Command    string `json:"command" jsonschema:"The script."`
	Stdin      string `json:"stdin,omitempty" jsonschema:"Its input."`
	Background bool   `json:"background,omitempty" jsonschema:"Return a job_id at once, for servers and long work."`
	PTY        bool   `json:"pty,omitempty" jsonschema:"Use a terminal."`
	KeepState  bool   `json:"keep_state,omitempty" jsonschema:"Carry cd and export over between calls that set this."`
	runOptions
}

type shellExecInput struct {
	Command string   `json:"command" jsonschema:"The program. Without args, it is split into words."`
	Args    []string `json:"args,omitempty" jsonschema:"Passed as is."`
	runOptions
}

type checkInput struct {
	Command string `json:"command" jsonschema:"The script."`
	where
}

func (s *Server) addExecTools() {
	annotations := changes(true)
	annotations.OpenWorldHint = new(len(s.policy().Config.Network.Allow) > 0)
	addTool(s, &mcp.Tool{
		Name: "run_bash", Annotations: annotations, Meta: largeResults(),
		Description: "Run a bash script in the sandbox. Destructive commands are refused. " + s.lifetimeNote(),
	}, func(ctx context.Context, caller supervisor.Caller, in runBashInput) (reply[supervisor.Result], error) {
		request := supervisor.Request{Script: in.Command, Input: in.Stdin, Background: in.Background}
		request.KeepState = in.KeepState
		if in.PTY {
			request.Terminal = &supervisor.Terminal{Size: supervisor.WindowSize{Rows: 24, Columns: 80}}
			request.MergeOutput = true
		}
		return s.run(ctx, caller, request, in.runOptions), nil
	})

	addTool(s, &mcp.Tool{
		Name: "shell_exec", Annotations: annotations, Meta: largeResults(),
		Description: "Like run_bash, for one program with no shell: no pipes, globs or expansion.",
	}, func(ctx context.Context, caller supervisor.Caller, in shellExecInput) (reply[supervisor.Result], error) {
		argv := append([]string{in.Command}, in.Args...)
		// The supervisor has the right words for an empty command and a NUL.
		if len(in.Args) == 0 && strings.TrimSpace(in.Command) != "" && !strings.ContainsRune(in.Command, 0) {
			var err error
			argv, err = vet.Split(in.Command)
			if err != nil || len(argv) == 0 {
				reason := fmt.Sprintf("shell_exec takes one program with its arguments; use run_bash for shell syntax (%v)", err)
				return resultReply(caller.Reject(ctx, in.Command, reason)), nil
			}
		}
		return s.run(ctx, caller, supervisor.Request{Argv: argv}, in.runOptions), nil
	})

	addTool(s, &mcp.Tool{
		Name: "check_command", Annotations: readOnly(),
		Description: "Say whether run_bash would allow a script, and why. Runs nothing.",
	}, func(ctx context.Context, caller supervisor.Caller, in checkInput) (reply[supervisor.Explanation], error) {
		env, err := in.variables()
		if err != nil {
			return reply[supervisor.Explanation]{}, err
		}
		request := supervisor.Request{Script: in.Command, Dir: in.WorkingDir, Env: env}
		explanation, err := in.session(caller).Check(ctx, request)
		explanation.TimeoutMS = cmp.Or(explanation.TimeoutMS, callTimeout(s.policy().Config.Limits).Milliseconds())
		return reply[supervisor.Explanation]{value: explanation}, err
	})
}

func (s *Server) lifetimeNote() string {
	return fmt.Sprintf("Each call is a new shell. Files stay, and processes left running become a job. "+
		"Default timeout: %g s.",
		callTimeout(s.policy().Config.Limits).Seconds())
}

func callTimeout(limits policy.Limits) time.Duration {
	if limits.Timeout == 0 && limits.MaxTimeout != 0 {
		return time.Duration(min(cmp.Or(limits.CallTimeout, limits.MaxTimeout), limits.MaxTimeout))
	}
	return time.Duration(cmp.Or(limits.Timeout, limits.CallTimeout))
}

func (s *Server) run(
	ctx context.Context, caller supervisor.Caller, request supervisor.Request, opts runOptions,
) reply[supervisor.Result] {
	env, err := opts.variables()
	if err != nil {
		return resultReply(caller.Reject(ctx, request.Script+vet.Quote(request.Argv), err.Error()))
	}
	request.Dir, request.Env, request.Timeout = opts.WorkingDir, env, seconds(opts.Timeout)
	if request.Timeout == 0 && !request.Background {
		request.Timeout = callTimeout(s.policy().Config.Limits)
	}
	return resultReply(opts.session(caller).Run(ctx, request))
}

func seconds(count float64) time.Duration {
	// Any more would overflow a Duration, and come out as a short time or none.
	const limit = 1 << 33
	return time.Duration(max(min(count, limit), -limit) * float64(time.Second))
}

func resultReply(result supervisor.Result) reply[supervisor.Result] {
	// A model pays for every token, so the usual answer, that all layers hold, is left out.
	if result.Isolation != nil && result.Isolation.Complete() {
		result.Isolation = nil
	}
	result.Programs, result.Execs, result.Hosts, result.HostsLeftOut = nil, nil, nil, 0 // see dropActivity
	return reply[supervisor.Result]{value: result, from: result, failed: result.Error != nil || result.TimedOut}
}
