package mcpserver

import "github.com/modelcontextprotocol/go-sdk/mcp"

// This file has what particular clients need.

// geminiOrdering is an argument that Gemini CLI adds to every tool's schema, for the model to order its calls with. It
// has acted on the argument by the time it calls, and passes it on all the same.
const geminiOrdering = "wait_for_previous"

// largeResults returns the metadata of a tool whose result can be long. Cordon has bounded that result already. Without
// this, Claude Code would replace one of over 50,000 characters with the path of a file that no command can read.
func largeResults() mcp.Meta {
	// That is the most that Claude Code allows.
	return mcp.Meta{"anthropic/maxResultSizeChars": 500_000}
}

// isCodex reports whether the client says that it is Codex. Any client can, so nothing is allowed on that account.
func isCodex(request *mcp.CallToolRequest) bool {
	client := request.ClientInfo()
	return client != nil && client.Name == "codex-mcp-client"
}
