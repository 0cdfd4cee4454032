package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/vet"
)

type where struct {
	WorkingDir string `json:"working_dir,omitempty" jsonschema:"Directory to run in, absolute or relative to the workspace. Default: the workspace."`
	SessionID  string `json:"session_id,omitempty" jsonschema:"Any name, for a separate sandbox with its own /tmp. Usually omit it."`
}

type runOptions struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds until the command is ended."`
	where
}

type runBashInput struct {
	Command string `json:"command" jsonschema:"The bash script."`
	Stdin   string `json:"stdin,omitempty" jsonschema:"Text for standard input."`
	runOptions
}

type shellExecInput struct {
	Command string   `json:"command" jsonschema:"The program. Without args, it is split into words by shell quoting rules."`
	Args    []string `json:"args,omitempty" jsonschema:"The arguments, each passed exactly as given."`
	runOptions
}

type checkInput struct {
	Command string `json:"command" jsonschema:"The bash script."`
	where
}

func (s *server) addExecTools() {
	annotations := &mcp.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	lifetime := fmt.Sprintf("Each call is a new process: cd, export and background processes do not outlast it, "+
		"though files in the workspace and /tmp do. The default timeout is %g seconds.", s.defaultTimeout().Seconds())

	addTool(s, &mcp.Tool{
		Name: "run_bash", Annotations: annotations,
		Description: "Run a bash script in the sandbox, and return its exit code and output. Destructive commands are refused with the reason. " + lifetime,
	}, func(ctx context.Context, in runBashInput) (reply[supervisor.Result], error) {
		request := supervisor.Request{Script: in.Command}
		if in.Stdin != "" {
			request.Stdin = strings.NewReader(in.Stdin)
		}
		return s.run(ctx, request, in.runOptions), nil
	})

	addTool(s, &mcp.Tool{
		Name: "shell_exec", Annotations: annotations,
		Description: "Run one program in the sandbox with no shell: no pipes, redirections, globs or variables (use run_bash for those). " + lifetime,
	}, func(ctx context.Context, in shellExecInput) (reply[supervisor.Result], error) {
		argv := append([]string{in.Command}, in.Args...)
		// The supervisor has the right words for an empty command and a NUL.
		if len(in.Args) == 0 && strings.TrimSpace(in.Command) != "" && !strings.ContainsRune(in.Command, 0) {
			var err error
			if argv, err = vet.Split(in.Command); err != nil || len(argv) == 0 {
				reason := fmt.Sprintf("shell_exec takes one program with its arguments; use run_bash for shell syntax (%v)", err)
				return reply[supervisor.Result]{value: s.supervisor.Reject(in.Command, reason), failed: true}, nil
			}
		}
		return s.run(ctx, supervisor.Request{Argv: argv}, in.runOptions), nil
	})

	addTool(s, &mcp.Tool{
		Name: "check_command", Annotations: readOnly(),
		Description: "Say whether run_bash would allow a script and why, with the mounts and limits that it would get. Runs nothing.",
	}, func(_ context.Context, in checkInput) (reply[supervisor.Explanation], error) {
		explanation, err := s.supervisor.Check(supervisor.Request{
			Script: in.Command, Dir: in.WorkingDir, Session: in.SessionID, Timeout: s.defaultTimeout(),
		})
		return reply[supervisor.Explanation]{value: explanation}, err
	})
}

func (s *server) defaultTimeout() time.Duration {
	limits := s.policy.Config.Limits
	if limits.Timeout == 0 && limits.MaxTimeout != 0 {
		return time.Duration(min(cmp.Or(limits.CallTimeout, limits.MaxTimeout), limits.MaxTimeout))
	}
	return time.Duration(cmp.Or(limits.Timeout, limits.CallTimeout))
}

func (s *server) run(ctx context.Context, request supervisor.Request, opts runOptions) reply[supervisor.Result] {
	// Any more seconds would overflow a Duration, and come out as a short timeout or none.
	const mostSeconds = 1 << 33
	request.Dir, request.Session = opts.WorkingDir, opts.SessionID
	request.Timeout = cmp.Or(time.Duration(max(min(opts.Timeout, mostSeconds), -mostSeconds)*float64(time.Second)), s.defaultTimeout())

	result := s.supervisor.Run(ctx, request)
	// A model pays for every token.
	if result.Isolation != nil && result.Isolation.Complete() {
		result.Isolation = nil
	}
	return reply[supervisor.Result]{value: result, failed: result.Error != nil || result.TimedOut}
}
