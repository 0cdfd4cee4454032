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
// The SDK then calls the handler again with the answer, on any revision of the protocol.
func (s *Server) question(request *mcp.CallToolRequest, token string, a *supervisor.Approval) *mcp.CallToolResult {
	if a == nil || !s.policy.Config.Security.ClientApproval {
		return nil
	}
	// Whoever holds a token can write a client that says yes. On a shared server that must not open the host unasked.
	opensHost := slices.ContainsFunc(a.Needs, func(n policy.Need) bool { return n.About == policy.AboutDirectory || n.About == policy.AboutHost })
	if s.HTTP && opensHost && !s.policy.Config.SetByOperator("security.client_approval") {
		return nil
	}
	capabilities := request.ClientCapabilities()
	if capabilities == nil || capabilities.Elicitation == nil || capabilities.Elicitation.Form == nil && capabilities.Elicitation.URL != nil {
		return nil
	}
	message := "Cordon needs your approval.\n" + display.Approval(*a)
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
		RequestState:  s.state(a.ID, token),
		InputRequests: mcp.InputRequestMap{questionName: &mcp.ElicitParams{Mode: "form", Message: message, RequestedSchema: form}},
	}
}

// state proves that this server asked this caller about this approval. The SDK
// checks nothing, and the id alone is no secret: results show it to the model.
func (s *Server) state(id, token string) string {
	mac := hmac.New(sha256.New, []byte(s.stateKey))
	mac.Write([]byte(id + " " + token))
	return id + "." + hex.EncodeToString(mac.Sum(nil))
}

// takeAnswer records a person's answer if the request carries one, and reports whether it did.
// Their asking for a preview is no answer, and the question is put again with it.
func (s *Server) takeAnswer(ctx context.Context, request *mcp.CallToolRequest, token string) bool {
	state := request.Params.RequestState
	id, _, _ := strings.Cut(state, ".")
	answer, ok := request.Params.InputResponses[questionName].(*mcp.ElicitResult)
	if !ok || answer == nil || !hmac.Equal([]byte(state), []byte(s.state(id, token))) {
		return false
	}
	if wanted, _ := answer.Content[previewField].(bool); wanted && answer.Action == "accept" {
		_, err := s.supervisor.Preview(ctx, id)
		if err != nil {
			s.Log.Warn("a preview failed", "cause", err.Error())
		}
		return err != nil
	}
	// A dialog that was dismissed leaves the request open for "cordon approvals".
	if answer.Action == "accept" || answer.Action == "decline" {
		approved, _ := answer.Content[answerField].(bool)
		if _, err := s.supervisor.Answer(id, approved && answer.Action == "accept", "the MCP client"); err != nil {
			s.Log.Warn("an answer from the client was not taken", "cause", err.Error())
		}
	}
	return true
}
