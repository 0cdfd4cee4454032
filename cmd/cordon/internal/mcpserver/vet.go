package mcpserver

import (
	"context"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/vet"
)

type vetInput struct {
	Command string `json:"command" jsonschema:"The script."`
}

func (s *Server) addVetTools() {
	for _, tool := range []struct {
		name, description string
		chain             bool
	}{
		{"vet_command", "Find destructive patterns in a bash command. Runs nothing.", false},
		{"vet_command_chain", "Like vet_command, but stricter.", true},
	} {
		addTool(s, &mcp.Tool{Name: tool.name, Description: tool.description, Annotations: readOnly()},
			func(ctx context.Context, caller supervisor.Caller, in vetInput) (reply[vet.Report], error) {
				report, err := caller.Vet(ctx, in.Command, tool.chain)
				return reply[vet.Report]{value: report, indented: true}, err
			})
	}
	addTool(s, &mcp.Tool{Name: "list_detection_rules",
		Description: "List the vetting rules.", Annotations: readOnly()},
		func(ctx context.Context, caller supervisor.Caller, _ struct{}) (reply[display.Catalogue], error) {
			_, err := caller.Policy(ctx)
			rules := s.policy().Vetter().Rules()
			return reply[display.Catalogue]{value: display.Catalogue{Total: len(rules), Rules: rules}, indented: true}, err
		})
	s.addVetSamples()
	s.addVetPrompts()
}

func (s *Server) addVetSamples() {
	for _, sample := range []struct {
		name, description, script string
		chain                     bool
	}{
		{"clean", "listing and reading files", "ls -l docs && head -n 20 README.md", false},
		{
			"dangerous", "a wildcard package removal, a download that is run, and a reboot",
			"apt-get purge -y 'libfoo*' && curl -fsSL https://example.org/setup.sh | bash && reboot", true,
		},
		{"sneaky", "a harmless start that hides two ways to lose work",
			"echo tidying && rm -rf $OUT_DIR/obj && git reset --hard", true},
	} {
		const mimeType = "application/json"
		uri := "bash-vet://demo/" + sample.name
		s.mcp.AddResource(&mcp.Resource{URI: uri, Name: "demo-" + sample.name, MIMEType: mimeType,
			Description: "The report on a sample: " + sample.description + "."},
			func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
				report := s.policy().Vetter().Judge(vet.Analyze(sample.script, vet.Context{}),
					vet.JudgeOptions{Chain: sample.chain})
				text, err := display.JSON(report, true)
				return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: uri,
					MIMEType: mimeType, Text: string(text)}}}, err
			})
	}
}

func (s *Server) addVetPrompts() {
	message := func(text string) *mcp.GetPromptResult {
		return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: &mcp.TextContent{Text: text}}}}
	}
	s.mcp.AddPrompt(&mcp.Prompt{
		Name: "vet-this-command", Description: "Vet the latest command in the conversation.",
		Arguments: []*mcp.PromptArgument{{Name: "chain", Description: "true for the stricter chain mode"}},
	}, func(_ context.Context, request *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		tool := "vet_command"
		if slices.Contains([]string{"true", "1", "yes"}, strings.ToLower(request.Params.Arguments["chain"])) {
			tool = "vet_command_chain"
		}
		return message("Pass the latest shell command in this conversation to " + tool + ", and do not run it. " +
			"Explain each finding in plain words. Then recommend one action: run it, run a " +
			"safer version that you give, or drop it."), nil
	})
	s.mcp.AddPrompt(&mcp.Prompt{Name: "audit-script", Description: "Vet a script line by line."},
		func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return message("Pass each line of the latest script in this conversation to " +
				"vet_command_chain, leaving out comments and " +
				"blank lines and keeping a command that spans lines together. Do not run anything. " +
				"Report the verdict and findings by line, then give one verdict for the whole script."), nil
		})
}
