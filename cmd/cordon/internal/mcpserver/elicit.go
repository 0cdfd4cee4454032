package mcpserver

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	questionName, answerField, previewField = "approval", "approve", "preview"
	// maxQuestion is as much as a dialog can be trusted to show. Nobody should approve what was cut off.
	maxQuestion = 4000
)

// question returns a result that has the client ask a person, or nil where it cannot or may not.
func (s *Server) question(request *mcp.CallToolRequest, token string, a supervisor.Approval) *mcp.CallToolResult {
	if !s.policy().Config.Security.ClientApproval {
		return nil
	}
	// Whoever holds a token can write a client that says yes. On a shared server that must not open the host unasked.
	opensHost := slices.ContainsFunc(a.Needs,
		func(n policy.Need) bool { return n.About == policy.AboutDirectory || n.About == policy.AboutHost })
	if s.HTTP && opensHost && !s.policy().Config.SetByOperator("security.client_approval") {
		return nil
	}
	capabilities := request.ClientCapabilities()
	if capabilities == nil || capabilities.Elicitation == nil {
		return nil
	}
	// A client that names no mode has forms.
	if modes := capabilities.Elicitation; modes.Form == nil && modes.URL != nil {
		return nil
	}
	message := "Cordon needs your approval.\n" + display.Approval(a)
	if len(message) > maxQuestion {
		return nil
	}
	// Some clients accept a form with no field by themselves.
	form := &jsonschema.Schema{
		Type: "object", Required: []string{answerField},
		Properties: map[string]*jsonschema.Schema{answerField: {Type: "boolean", Title: "Approve"}},
	}
	if a.CanPreview() && a.Preview == "" {
		form.Properties[previewField] = &jsonschema.Schema{Type: "boolean", Title: "First show me what it does to files"}
	}
	return &mcp.CallToolResult{
		RequestState: s.state(a.ID, token),
		InputRequests: mcp.InputRequestMap{
			questionName: &mcp.ElicitParams{Mode: "form", Message: message, RequestedSchema: form},
		},
	}
}

// state proves that this server asked this caller about this approval. The SDK
// checks nothing, and the id alone is no secret: results show it to the model.
func (s *Server) state(id, token string) string {
	mac := hmac.New(sha256.New, []byte(s.stateKey))
	mac.Write([]byte(id + " " + token))
	return id + "." + hex.EncodeToString(mac.Sum(nil))
}

// A dialog is the supervisor.Approver of one tool call.
//
// MCP cannot wait for a person in the middle of a call. The tool returns a question instead of its
// result, and the SDK calls it again with the answer. So each call either poses the question or carries the answer.
type dialog struct {
	server  *Server
	request *mcp.CallToolRequest
	token   string
	// question, if not nil, is what the call is to return.
	question       *mcp.CallToolResult
	previewWasMade bool
}

// answer returns the answer that the call carries and the id of the approval that it is for, or nil.
func (d *dialog) answer() (_ *mcp.ElicitResult, id string) {
	state := d.request.Params.RequestState
	id, _, _ = strings.Cut(state, ".")
	answer, ok := d.request.Params.InputResponses[questionName].(*mcp.ElicitResult)
	if !ok || !hmac.Equal([]byte(state), []byte(d.server.state(id, d.token))) {
		return nil, ""
	}
	return answer, id
}

func (d *dialog) ask(_ context.Context, q supervisor.Question) (supervisor.Choice, string) {
	const by = "the MCP client"
	answer, id := d.answer()
	switch {
	case q.PreviewError != nil:
		d.server.Log.Warn("a preview failed", "error", q.PreviewError)
	case answer == nil || d.previewWasMade:
		d.question = d.server.question(d.request, d.token, q.Approval)
	case id != q.Approval.ID:
		// The answer is for another request, or for one that has expired.
	case answer.Action == "accept" && isTrue(answer, previewField):
		d.previewWasMade = true
		return supervisor.ShowPreview, by
	case answer.Action == "accept" && isTrue(answer, answerField):
		return supervisor.Approve, by
	case answer.Action == "decline" && isCodex(d.request):
		// Codex declines without asking anybody when its approval policy is "never", as it is in "codex exec".
	case answer.Action == "accept" || answer.Action == "decline":
		return supervisor.Deny, by
	}
	// This includes a dialog that was dismissed, which leaves the request open for "cordon approvals".
	return supervisor.LeavePending, ""
}

func isTrue(answer *mcp.ElicitResult, field string) bool {
	value, _ := answer.Content[field].(bool) // A field of another type is not true.
	return value
}
