package mcpserver

import (
	"cmp"
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

type readFileInput struct {
	Path      string `json:"path" jsonschema:"The file."`
	StartLine *int   `json:"start_line,omitempty" jsonschema:"From 1."`
	EndLine   *int   `json:"end_line,omitempty" jsonschema:"Default: 200 lines."`
	inSession
}

type writeFileInput struct {
	Path      string `json:"path" jsonschema:"The file."`
	Content   string `json:"content" jsonschema:"All its text."`
	Overwrite *bool  `json:"overwrite,omitempty" jsonschema:"Default: true."`
	inSession
}

type editFileInput struct {
	Path       string `json:"path" jsonschema:"The file."`
	OldText    string `json:"old_text" jsonschema:"Exact text."`
	NewText    string `json:"new_text" jsonschema:"Its replacement."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Else old_text must occur once."`
	inSession
}

type listInput struct {
	Path     string `json:"path,omitempty" jsonschema:"Default: workspace."`
	MaxDepth *int   `json:"max_depth,omitempty" jsonschema:"Default: 2."`
	inSession
}

type approveDirectoryInput struct {
	Directory string `json:"directory" jsonschema:"On the host."`
	remembered
}

type remembered struct {
	Remember bool `json:"remember,omitempty" jsonschema:"Ignored."`
	inSession
}

// A wrapped value is an object, which older clients need an output to be.
type wrapped[T any] struct {
	Result    T    `json:"result"`
	Truncated bool `json:"truncated,omitempty"`
}

type written struct {
	Path  string `json:"path"`
	Bytes int    `json:"bytes_written"`
	effects
}

type edited struct {
	Path         string `json:"path"`
	Replacements int    `json:"replacements"`
	effects
}

// effects has those fields of a command's result that a change to a file can have too.
type effects struct {
	ChangesID        string   `json:"changes_id,omitempty"`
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
		Name: "read_file", Annotations: readOnly(), Meta: largeResults(),
		Description: `Read numbered lines ("7. text") of a text file, or view an image.`,
	}, s.readFile)

	addTool(s, &mcp.Tool{Name: "write_file", Annotations: changes(true),
		Description: "Create or replace a text file, with its directories."},
		func(ctx context.Context, caller supervisor.Caller, in writeFileInput) (reply[written], error) {
			path, result := in.session(caller).WriteFile(ctx, in.Path, []byte(in.Content), orDefault(in.Overwrite, true))
			value := written{path, len(in.Content), effects{result.ChangesID, result.ProtectedChanges}}
			return reply[written]{value: value, from: result}, failure(result)
		})

	addTool(s, &mcp.Tool{
		Name: "edit_file", Annotations: changes(true),
		Description: "Replace text in a file.",
	}, func(ctx context.Context, caller supervisor.Caller, in editFileInput) (reply[edited], error) {
		edit := supervisor.Edit{Old: in.OldText, New: in.NewText, All: in.ReplaceAll}
		path, count, result := in.session(caller).EditFile(ctx, in.Path, edit)
		value := edited{path, count, effects{result.ChangesID, result.ProtectedChanges}}
		return reply[edited]{value: value, from: result}, failure(result)
	})

	addTool(s, &mcp.Tool{
		Name: "list_workspace", Annotations: readOnly(), Meta: largeResults(),
		Description: "List the paths beneath a directory.",
	}, func(ctx context.Context, caller supervisor.Caller, in listInput) (reply[wrapped[[]string]], error) {
		paths, result := in.session(caller).ListFiles(ctx, in.Path, orDefault(in.MaxDepth, 2))
		return reply[wrapped[[]string]]{value: wrapped[[]string]{paths, result.Truncated}, from: result}, failure(result)
	})

	addTool(s, &mcp.Tool{
		Name: "list_directories", Annotations: readOnly(),
		Description: "List the directories that commands may work in.",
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
		Description: "Ask a person to let this session use another directory.",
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
	last := orDefault(in.EndLine, first+defaultLines-1)
	var view supervisor.FileView
	var result supervisor.Result
	if s.policy().Config.Server.BinaryAsText {
		view.Text, result = in.session(caller).ReadFile(ctx, in.Path, first, last)
	} else {
		view, result = in.session(caller).ViewFile(ctx, in.Path, first, last)
	}
	if view.ImageType != "" {
		return reply[wrapped[string]]{
			value: wrapped[string]{Result: "an image (" + view.ImageType + ")"},
			image: &mcp.ImageContent{Data: view.Image, MIMEType: view.ImageType}, from: result,
		}, failure(result)
	}
	text := view.Text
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
