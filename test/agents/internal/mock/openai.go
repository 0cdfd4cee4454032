package mock

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
)

type openAIRequest struct {
	Tools []openAITool `json:"tools"`
	Input []struct {
		Type    string `json:"type"`
		Role    string `json:"role"`
		Content blocks `json:"content"`
		Output  blocks `json:"output"`
	} `json:"input"`
}

type openAITool struct {
	Type   string          `json:"type"`
	Name   string          `json:"name"`
	Schema json.RawMessage `json:"parameters"`
	// Tools are the members of a namespace.
	Tools []openAITool `json:"tools"`
}

type openAIItem struct {
	Type      string       `json:"type"`
	ID        string       `json:"id,omitempty"`
	Role      string       `json:"role,omitempty"`
	Content   []openAIText `json:"content,omitempty"`
	CallID    string       `json:"call_id,omitempty"`
	Namespace string       `json:"namespace,omitempty"`
	Name      string       `json:"name,omitempty"`
	Arguments string       `json:"arguments,omitempty"`
	Input     string       `json:"input,omitempty"`
}

type openAIText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type openAIResponse struct {
	ID    string `json:"id"`
	Usage usage  `json:"usage,omitzero"`
}

type openAIEvent struct {
	Type     string         `json:"type"`
	Response openAIResponse `json:"response,omitzero"`
	Item     openAIItem     `json:"item,omitzero"`
}

func (r openAIRequest) conversation() conversation {
	var c conversation
	for _, tool := range r.Tools {
		if tool.Type != "namespace" {
			// OpenAI's own tools have a type and no name.
			c.tools = append(c.tools, Tool{Name: cmp.Or(tool.Name, tool.Type), Schema: tool.Schema})
		}
		for _, member := range tool.Tools {
			c.tools = append(c.tools, Tool{Name: tool.Name + "." + member.Name, Schema: member.Schema})
		}
	}
	for _, item := range r.Input {
		if strings.HasSuffix(item.Type, "_call_output") {
			c.messages = append(c.messages, message{result: item.Output.result()})
		} else if item.Role == "user" {
			c.messages = append(c.messages, message{text: item.Content.result().Text})
		}
	}
	return c
}

func openAIItemOf(reply Reply) (openAIItem, error) {
	if reply.Tool == "" {
		text := []openAIText{{Type: "output_text", Text: reply.Text}}
		return openAIItem{Type: "message", ID: newID("msg"), Role: "assistant", Content: text}, nil
	}
	item := openAIItem{CallID: newID("call"), Name: reply.Tool}
	if namespace, name, found := strings.Cut(reply.Tool, "."); found {
		item.Namespace, item.Name = namespace, name
	}
	if text, isText := reply.Arguments.(string); isText {
		item.Type, item.Input = "custom_tool_call", text
		return item, nil
	}
	arguments, err := json.Marshal(reply.Arguments)
	item.Type, item.Arguments = "function_call", string(arguments)
	return item, err
}

func (m *Model) serveOpenAI(w http.ResponseWriter, body []byte) error {
	var request openAIRequest
	err := json.Unmarshal(body, &request)
	if err != nil {
		return err
	}
	item, err := openAIItemOf(m.reply(request.conversation()))
	if err != nil {
		return err
	}
	id := newID("resp")
	return sendEvents(w, func(e openAIEvent) string { return e.Type },
		openAIEvent{Type: "response.created", Response: openAIResponse{ID: id}},
		openAIEvent{Type: "response.output_item.done", Item: item},
		openAIEvent{Type: "response.completed", Response: openAIResponse{ID: id, Usage: fewTokens}})
}
