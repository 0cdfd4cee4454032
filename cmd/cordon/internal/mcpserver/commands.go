package mcpserver

import (
	"cmp"
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// These tools keep the names and fields of cmd-line-mcp's.

type executeInput struct {
	Command string `json:"command" jsonschema:"The bash command."`
	inSession
}

type approveTypeInput struct {
	CommandType string `json:"command_type" jsonschema:"read, write or system."`
	remembered
}

// An execution is never an MCP error: its clients read "success".
type execution struct {
	Success     bool         `json:"success"`
	Output      string       `json:"output"`
	Error       string       `json:"error"`
	ExitCode    *int         `json:"exit_code,omitempty"`
	CommandType policy.Class `json:"command_type,omitempty"`

	RequiresDirectoryApproval bool   `json:"requires_directory_approval,omitempty"`
	Directory                 string `json:"directory,omitempty"`
	RequiresApproval          bool   `json:"requires_approval,omitempty"`
	SessionID                 string `json:"session_id,omitempty"`

	ApprovalID string   `json:"approval_id,omitempty"`
	Code       int      `json:"code,omitempty"`
	TimedOut   bool     `json:"timed_out,omitempty"`
	Hints      []string `json:"hints,omitempty"`
}

func (s *Server) addCommandTools() {
	addTool(s, &mcp.Tool{
		Name: "execute_command", Annotations: changes(true), Meta: largeResults(),
		Description: "Run a bash command in the sandbox. list_available_commands says which " +
			"programs are allowed. " + s.lifetimeNote(),
	}, s.execute(false))
	addTool(s, &mcp.Tool{
		Name: "execute_read_command", Annotations: readOnly(), Meta: largeResults(),
		Description: "Run a bash command that only reads. The host's files are read-only " +
			"for it, and it has a /tmp of its own.",
	}, s.execute(true))
	addTool(s, &mcp.Tool{
		Name: "approve_command_type", Annotations: changes(false),
		Description: "Ask a person to let this session run write or system commands. Calling it grants nothing by itself.",
	}, func(ctx context.Context, caller supervisor.Caller, in approveTypeInput) (reply[asked], error) {
		return ask(ctx, in.session(caller), policy.Need{About: policy.AboutClass, Name: in.CommandType}), nil
	})

	addDescription(s, "list_available_commands", "List the programs of each class, and the blocked ones.",
		availableCommands)
	addDescription(s, "get_command_help", "Explain what commands may do here, with examples.", commandHelp)
	addDescription(s, "get_configuration", "Show the server's settings.", configuration)
}

// addDescription adds a tool that describes the caller's policy.
func addDescription[Out any](s *Server, name, description string, describe func(*policy.Policy) Out) {
	addTool(s, &mcp.Tool{Name: name, Description: description, Annotations: readOnly()},
		func(ctx context.Context, caller supervisor.Caller, _ struct{}) (reply[Out], error) {
			p, err := caller.Policy(ctx)
			if err != nil {
				return reply[Out]{}, err
			}
			return reply[Out]{value: describe(p)}, nil
		})
}

func (s *Server) execute(onlyRead bool) handler[executeInput, execution] {
	return func(ctx context.Context, caller supervisor.Caller, in executeInput) (reply[execution], error) {
		request := supervisor.Request{Script: in.Command, ReadOnly: onlyRead}
		result := s.run(ctx, caller, request, runOptions{where: where{inSession: in.inSession}}).value
		e := execution{
			Success: result.Status == supervisor.StatusSuccess, Output: result.Stdout, Error: result.Stderr,
			ApprovalID: result.ApprovalID, TimedOut: result.TimedOut, Hints: result.Hints,
		}
		if result.StdoutBytes > int64(len(result.Stdout)) {
			e.Output += "\n... [output truncated]"
		}
		if result.Error != nil {
			e.Error, e.Code, e.Hints = explain(result), result.Error.Code, nil
		} else {
			e.ExitCode, e.CommandType = &result.ExitCode, result.Class
		}
		if result.Approval != nil {
			e.describe(result.Approval.Needs, result.Class)
			e.SessionID = cmp.Or(in.SessionID, defaultSession)
		}
		return reply[execution]{value: e, from: result}, nil
	}
}

func (e *execution) describe(needs []policy.Need, class policy.Class) {
	for _, need := range needs {
		switch need.About {
		case policy.AboutDirectory:
			e.RequiresDirectoryApproval, e.Directory = true, cmp.Or(e.Directory, need.Name)
		case policy.AboutClass:
			e.RequiresApproval, e.CommandType = true, policy.Class(need.Name)
		case policy.AboutCommand:
			e.RequiresApproval, e.CommandType = true, class
		}
	}
}
