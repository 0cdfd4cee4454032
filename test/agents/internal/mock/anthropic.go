package mock

import (
	"encoding/json"
	"net/http"
)

type anthropicRequest struct {
	Model  string `json:"model"`
	Stream bool   `json:"stream"`
	Tools  []struct {
		Name   string          `json:"name"`
		Schema json.RawMessage `json:"input_schema"`
	} `json:"tools"`
	Messages []struct {
		Role    string `json:"role"`
		Content blocks `json:"content"`
	} `json:"messages"`
}

type anthropicMessage struct {
	ID         string           `json:"id"`
	Type       string           `json:"type"`
	Role       string           `json:"role"`
	Model      string           `json:"model"`
	Content    []anthropicBlock `json:"content"`
	StopReason string           `json:"stop_reason,omitempty"`
	Usage      usage            `json:"usage"`
}

type anthropicBlock struct {
	Type  string          `json:"type"`
	Text  *string         `json:"text,omitempty"`
	ID    string          `json:"id,omitempty"`
	Name  string          `json:"name,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`
}

type anthropicDelta struct {
	Type        string `json:"type,omitempty"`
	Text        string `json:"text,omitempty"`
	PartialJSON string `json:"partial_json,omitempty"`
	StopReason  string `json:"stop_reason,omitempty"`
}

type anthropicEvent struct {
	Type    string           `json:"type"`
	Index   int              `json:"index"`
	Message anthropicMessage `json:"message,omitzero"`
	Block   anthropicBlock   `json:"content_block,omitzero"`
	Delta   anthropicDelta   `json:"delta,omitzero"`
	Usage   usage            `json:"usage,omitzero"`
}

// usage is the count of tokens, as Anthropic and OpenAI report it.
type usage struct {
	Input  int `json:"input_tokens"`
	Output int `json:"output_tokens"`
	Total  int `json:"total_tokens"`
}

// fewTokens is the usage of every reply. It keeps the agents from compacting the conversation.
var fewTokens = usage{Input: 1, Output: 1, Total: 2}

func (r anthropicRequest) conversation() conversation {
	var c conversation
	for _, tool := range r.Tools {
		c.tools = append(c.tools, Tool{Name: tool.Name, Schema: tool.Schema})
	}
	for _, m := range r.Messages {
		for _, block := range m.Content {
			if block.Type == "tool_result" {
				result := block.Content.result()
				result.IsError = block.IsError
				c.messages = append(c.messages, message{result: result})
			} else if m.Role == "user" {
				c.messages = append(c.messages, message{text: block.Text})
			}
		}
	}
	return c
}

func (m *Model) serveAnthropic(w http.ResponseWriter, body []byte) error {
	var request anthropicRequest
	err := json.Unmarshal(body, &request)
	if err != nil {
		return err
	}
	reply := m.reply(request.conversation())
	arguments, err := json.Marshal(reply.Arguments)
	if err != nil {
		return err
	}

	// A stream starts the block empty, and fills it with a delta.
	whole, empty := anthropicBlock{Type: "text", Text: &reply.Text}, anthropicBlock{Type: "text", Text: new("")}
	delta, stop := anthropicDelta{Type: "text_delta", Text: reply.Text}, "end_turn"
	if reply.Tool != "" {
		whole = anthropicBlock{Type: "tool_use", ID: newID("toolu"), Name: reply.Tool, Input: arguments}
		empty = anthropicBlock{Type: "tool_use", ID: whole.ID, Name: reply.Tool, Input: json.RawMessage("{}")}
		delta, stop = anthropicDelta{Type: "input_json_delta", PartialJSON: string(arguments)}, "tool_use"
	}
	response := anthropicMessage{
		ID: newID("msg"), Type: "message", Role: "assistant", Model: request.Model, Content: []anthropicBlock{},
		Usage: fewTokens,
	}
	if !request.Stream {
		response.Content, response.StopReason = []anthropicBlock{whole}, stop
		return sendJSON(w, response)
	}
	return sendEvents(w, func(e anthropicEvent) string { return e.Type },
		anthropicEvent{Type: "message_start", Message: response},
		anthropicEvent{Type: "content_block_start", Block: empty},
		anthropicEvent{Type: "content_block_delta", Delta: delta},
		anthropicEvent{Type: "content_block_stop"},
		anthropicEvent{Type: "message_delta", Delta: anthropicDelta{StopReason: stop}, Usage: fewTokens},
		anthropicEvent{Type: "message_stop"})
}
