package mcpserver

import (
	"context"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

type approveHostInput struct {
	Host string `json:"host" jsonschema:"A host name, with :PORT unless that is 80 or 443."`
	inSession
}

func (s *Server) addNetworkTools() {
	addTool(s, &mcp.Tool{
		Name: "approve_host", Annotations: changes(false),
		Description: "Ask a person to let this session connect to a host. Calling it grants nothing by itself.",
	}, func(ctx context.Context, caller supervisor.Caller, in approveHostInput) (reply[asked], error) {
		return ask(ctx, in.session(caller), policy.Need{About: policy.AboutHost, Name: in.Host}), nil
	})
}

func networkNote(p *policy.Policy) string {
	if allowed := p.Config.Network.Allow; len(allowed) > 0 {
		return "The network is closed, except to " + strings.Join(allowed, ", ") + "."
	}
	return "There is no network."
}

// describeOwnNetwork makes the instructions in a result list the caller's hosts. A token's may differ from the
// server's, and a reload changes them.
func (s *Server) describeOwnNetwork(ctx context.Context, caller supervisor.Caller, result mcp.Result) {
	var instructions *string
	if initialized, ok := result.(*mcp.InitializeResult); ok && initialized != nil {
		instructions = &initialized.Instructions
	} else if discovered, ok := result.(*mcp.DiscoverResult); ok && discovered != nil {
		instructions = &discovered.Instructions
	}
	if instructions == nil || !s.HTTP {
		return
	}
	// A caller that has no policy is refused, with the reason, at its first call.
	note := ""
	if own, err := caller.Policy(ctx); err == nil {
		note = networkNote(own)
	}
	*instructions = strings.Replace(*instructions, s.networkNote, note, 1)
}
