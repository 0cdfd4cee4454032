package mock

import (
	"encoding/json"
	"net/http"
)

type geminiRequest struct {
	Tools []struct {
		Functions []struct {
			Name   string          `json:"name"`
			Schema json.RawMessage `json:"parametersJsonSchema"`
		} `json:"functionDeclarations"`
	} `json:"tools"`
	Contents []geminiContent `json:"contents"`
}

type geminiContent struct {
	Role  string       `json:"role"`
	Parts []geminiPart `json:"parts"`
}

type geminiPart struct {
	Text   string          `json:"text,omitempty"`
	Image  json.RawMessage `json:"inlineData,omitempty"`
	Call   *geminiCall     `json:"functionCall,omitempty"`
	Result *geminiResult   `json:"functionResponse,omitempty"`
}

type geminiCall struct {
	Name      string `json:"name"`
	Arguments any    `json:"args"`
}

type geminiResult struct {
	Response struct {
		Output string `json:"output"`
		Error  string `json:"error"`
	} `json:"response"`
	// Parts are the result's images, for a model that takes them here. For another they follow the result.
	Parts []geminiPart `json:"parts"`
}

type geminiCandidate struct {
	Content      geminiContent `json:"content"`
	FinishReason string        `json:"finishReason"`
}

type geminiResponse struct {
	Candidates []geminiCandidate `json:"candidates"`
}

func (r geminiRequest) conversation() conversation {
	var c conversation
	for _, tool := range r.Tools {
		for _, function := range tool.Functions {
			c.tools = append(c.tools, Tool{Name: function.Name, Schema: function.Schema})
		}
	}
	for _, content := range r.Contents {
		var last *Result
		for _, part := range content.Parts {
			switch {
			case part.Result != nil:
				response := part.Result.Response
				last = &Result{
					Text: response.Output + response.Error, IsError: response.Error != "",
					Images: len(part.Result.Parts),
				}
				c.messages = append(c.messages, message{result: last})
			case part.Image != nil && last != nil:
				last.Images++
			case content.Role == "user":
				c.messages = append(c.messages, message{text: part.Text})
			}
		}
	}
	return c
}

func (m *Model) serveGemini(w http.ResponseWriter, body []byte, stream bool) error {
	var request geminiRequest
	err := json.Unmarshal(body, &request)
	if err != nil {
		return err
	}
	reply := m.reply(request.conversation())
	part := geminiPart{Text: reply.Text}
	if reply.Tool != "" {
		part = geminiPart{Call: &geminiCall{Name: reply.Tool, Arguments: reply.Arguments}}
	}
	response := geminiResponse{Candidates: []geminiCandidate{
		{Content: geminiContent{Role: "model", Parts: []geminiPart{part}}, FinishReason: "STOP"},
	}}
	if stream {
		return sendEvents(w, nil, response)
	}
	return sendJSON(w, response)
}
