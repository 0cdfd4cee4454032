package mcpserver

import (
	"cmp"
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

type readFileInput struct {
	Path      string `json:"path" jsonschema:"The file, absolute or relative to the workspace."`
	StartLine *int   `json:"start_line,omitempty" jsonschema:"The first line, counted from 1. Default: 1."`
	EndLine   *int   `json:"end_line,omitempty" jsonschema:"The last line. Default: 200 lines in all."`
	inSession
}

type writeFileInput struct {
	Path      string `json:"path" jsonschema:"The file, absolute or relative to the workspace. Its parent directories are created."`
	Content   string `json:"content" jsonschema:"The whole text."`
	Overwrite *bool  `json:"overwrite,omitempty" jsonschema:"false to fail if the file exists. Default: true."`
	inSession
}

type listInput struct {
	Path     string `json:"path,omitempty" jsonschema:"The directory. Default: the workspace."`
	MaxDepth *int   `json:"max_depth,omitempty" jsonschema:"1 lists its own entries only. Default: 2."`
	inSession
}

type approveDirectoryInput struct {
	Directory string `json:"directory" jsonschema:"The directory on the host."`
	remembered
}

type remembered struct {
	Remember bool `json:"remember,omitempty" jsonschema:"Ignored: an approval lasts for the session."`
	inSession
}

// A wrapped value is an object, which older clients need an output to be.
type wrapped[T any] struct {
	Result    T    `json:"result"`
	Truncated bool `json:"truncated,omitempty"`
}

type written struct {
	Path      string `json:"path"`
	Bytes     int    `json:"bytes_written"`
	ChangesID string `json:"changes_id,omitempty"`
	// ProtectedChanges is as in a command's result.
	ProtectedChanges []string `json:"protected_changes,omitempty"`
}

type directories struct {
	Workspace   string   `json:"workspace"`
	Whitelisted []string `json:"whitelisted_directories"`
	Approved    []string `json:"session_approved_directories"`
}

type asked struct {
	Success    bool   `json:"success"`
	Message    string `json:"message"`
	Directory  string `json:"directory,omitempty"`
	ApprovalID string `json:"approval_id,omitempty"`
}

func orDefault[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

func (s *Server) addFileTools() {
	addTool(s, &mcp.Tool{
		Name: "read_file", Annotations: readOnly(),
		Description: `Read lines of a text file, each after its number ("7. text"). It sees what a command would see.`,
	}, s.readFile)

	addTool(s, &mcp.Tool{Name: "write_file", Annotations: changes(true),
		Description: "Create or replace a text file in one step."},
		func(ctx context.Context, caller supervisor.Caller, in writeFileInput) (reply[written], error) {
			path, result := in.session(caller).WriteFile(ctx, in.Path, []byte(in.Content), orDefault(in.Overwrite, true))
			value := written{path, len(in.Content), result.ChangesID, result.ProtectedChanges}
			return reply[written]{value: value, from: result}, failure(result)
		})

	addTool(s, &mcp.Tool{
		Name: "list_workspace", Annotations: readOnly(),
		Description: "List a directory and what is beneath it, hidden files too, as sorted paths relative to the workspace.",
	}, func(ctx context.Context, caller supervisor.Caller, in listInput) (reply[wrapped[[]string]], error) {
		paths, result := in.session(caller).ListFiles(ctx, in.Path, orDefault(in.MaxDepth, 2))
		return reply[wrapped[[]string]]{value: wrapped[[]string]{paths, result.Truncated}, from: result}, failure(result)
	})

	addTool(s, &mcp.Tool{
		Name: "list_directories", Annotations: readOnly(),
		Description: "List the directories that commands may work in: the whitelist, and those approved for the session.",
	}, func(ctx context.Context, caller supervisor.Caller, in inSession) (reply[directories], error) {
		p, err := caller.Policy(ctx)
		if err != nil {
			return reply[directories]{}, err
		}
		granted, err := in.session(caller).Granted(ctx)
		return reply[directories]{value: directories{p.Workspace, whitelist(p), list(granted.Directories)}}, err
	})

	addTool(s, &mcp.Tool{
		Name: "approve_directory", Annotations: changes(false),
		Description: "Ask a person to let this session use a directory outside the whitelist. " +
			"Calling it grants nothing by itself.",
	}, func(ctx context.Context, caller supervisor.Caller, in approveDirectoryInput) (reply[asked], error) {
		r := ask(ctx, in.session(caller), policy.Need{About: policy.AboutDirectory, Name: in.Directory})
		r.value.Directory = cmp.Or(r.from.Cwd, in.Directory)
		return r, nil
	})
}

func (s *Server) readFile(
	ctx context.Context, caller supervisor.Caller, in readFileInput,
) (reply[wrapped[string]], error) {
	const defaultLines = 200
	first := orDefault(in.StartLine, 1)
	text, result := in.session(caller).ReadFile(ctx, in.Path, first, orDefault(in.EndLine, first+defaultLines-1))
	if result.Truncated {
		text += "\n[cordon: cut at 256 KiB; ask for fewer lines]"
	}
	value := wrapped[string]{text, result.Truncated}
	return reply[wrapped[string]]{value: value, text: &text, from: result}, failure(result)
}

// whitelist is as the operator spelt it, where they gave one.
func whitelist(p *policy.Policy) []string {
	if configured := p.Config.Security.WhitelistedDirectories; len(configured) > 0 {
		return configured
	}
	return p.Whitelist()
}

func ask(ctx context.Context, caller supervisor.Caller, need policy.Need) reply[asked] {
	result := caller.Ask(ctx, need)
	answer := asked{Success: result.Error == nil, Message: "This session may use it.", ApprovalID: result.ApprovalID}
	if !answer.Success {
		answer.Message = explain(result)
	}
	return reply[asked]{value: answer, from: result}
}
