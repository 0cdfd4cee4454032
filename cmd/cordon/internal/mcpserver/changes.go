package mcpserver

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// maxListedChanges bounds the paths in one result.
const maxListedChanges = 200

type namedChanges struct {
	ChangesID string `json:"changes_id,omitempty" jsonschema:"Default: this session's set, or if it has run nothing, the newest that is not live."`
	inSession
}

type chosenChanges struct {
	namedChanges
	Paths []string `json:"paths,omitempty" jsonschema:"Only these files and directories, absolute or relative to the workspace."`
}

type diffInput struct {
	chosenChanges
	Offset int `json:"offset,omitempty" jsonschema:"The byte of the diff to start at: the last page's next_offset."`
}

type changeSets struct {
	Sets []supervisor.ChangeSet `json:"changes"`
}

type diffPage struct {
	supervisor.ChangeReport
	Diff string `json:"diff"`
	// Truncated says that Files has only the first paths.
	Truncated  bool `json:"truncated,omitempty"`
	NextOffset int  `json:"next_offset,omitempty"`
}

// An application is the Result of apply_changes, with what was applied.
type application struct {
	Status supervisor.Status `json:"status"`
	supervisor.Applied
	Error      *supervisor.Error `json:"error,omitempty"`
	Hints      []string          `json:"hints,omitempty"`
	ApprovalID string            `json:"approval_id,omitempty"`
}

type discarded struct {
	ChangesID string `json:"changes_id"`
}

// A window keeps a part of what is written to it.
type window struct {
	skip, size int
	text       []byte
}

func (w *window) Write(p []byte) (int, error) {
	skipped := min(w.skip, len(p))
	w.skip -= skipped
	w.text = append(w.text, p[skipped:min(len(p), skipped+w.size-len(w.text))]...)
	return len(p), nil
}

func (s *Server) addChangeTools() {
	addTool(s, &mcp.Tool{
		Name: "list_changes", Annotations: readOnly(),
		Description: "List the sets of staged changes, which the host's files do not have yet.",
	}, func(ctx context.Context, caller supervisor.Caller, in inSession) (reply[changeSets], error) {
		sets, err := in.session(caller).ListChanges(ctx)
		return reply[changeSets]{value: changeSets{sets}}, err
	})

	addTool(s, &mcp.Tool{
		Name: "diff_changes", Annotations: readOnly(), Meta: largeResults(),
		Description: "Show staged changes: the counts, the paths and a unified diff.",
	}, s.diffChanges)

	addTool(s, &mcp.Tool{
		Name: "apply_changes", Annotations: changes(true),
		Description: "Apply staged changes to the host's files. A person may have to approve it. " +
			"No job may be running, and /tmp is emptied.",
	}, func(ctx context.Context, caller supervisor.Caller, in chosenChanges) (reply[application], error) {
		applied, result := in.session(caller).ApplyChanges(ctx, in.ChangesID, in.Paths)
		applied.ID = result.ChangesID
		value := application{result.Status, applied, result.Error, result.Hints, result.ApprovalID}
		return reply[application]{value: value, from: result, failed: result.Error != nil}, nil
	})

	addTool(s, &mcp.Tool{
		Name: "discard_changes", Annotations: changes(true),
		Description: "Throw staged changes away, so that commands see the host's files again. " +
			"No job may be running, and /tmp is emptied.",
	}, func(ctx context.Context, caller supervisor.Caller, in namedChanges) (reply[discarded], error) {
		id, err := in.session(caller).DiscardChanges(ctx, in.ChangesID)
		return reply[discarded]{value: discarded{id}}, err
	})
}

func (s *Server) diffChanges(ctx context.Context, caller supervisor.Caller, in diffInput) (reply[diffPage], error) {
	size := max(int(s.policy().Config.Output.MaxSize), utf8.UTFMax)
	patch := &window{skip: max(in.Offset, 0), size: size + 1}
	report, err := in.session(caller).DiffChanges(ctx, in.ChangesID, in.Paths, patch)
	page := diffPage{ChangeReport: report, Truncated: max(len(report.Files), len(report.LeftOut)) > maxListedChanges}
	page.Files = report.Files[:min(len(report.Files), maxListedChanges)]
	page.LeftOut = report.LeftOut[:min(len(report.LeftOut), maxListedChanges)]
	if text := patch.text; len(text) > size {
		for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[size]); i++ {
			size--
		}
		patch.text, page.NextOffset = text[:size], max(in.Offset, 0)+size
	}
	page.Diff = strings.ToValidUTF8(string(patch.text), "\ufffd")
	return reply[diffPage]{value: page}, err
}
