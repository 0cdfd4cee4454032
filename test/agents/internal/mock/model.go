// Package mock is a model API on loopback whose answers a test scripts. It speaks as much of Anthropic's messages,
// OpenAI's responses and Gemini's generateContent as the coding agents need.
package mock

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Model is a running model API.
type Model struct {
	// URL has the form http://127.0.0.1:PORT.
	URL string
	t   testing.TB

	mu       sync.Mutex
	scripts  []*Script
	requests []Request
}

// A Request is one HTTP request that the model got.
type Request struct {
	Method, Path string
	// Key is the API key that came with the request, without "Bearer".
	Key  string
	Body string
}

// A conversation is a request for the model's next turn, in a form that is the same for every API.
type conversation struct {
	tools    []Tool
	messages []message
}

// A message is text from the user, or else the result of a tool.
type message struct {
	text   string
	result *Result
}

// Start starts a model, which ends with the test.
func Start(t testing.TB) *Model {
	m := &Model{t: t}
	server := httptest.NewServer(http.HandlerFunc(m.serve))
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

// Script adds a task, which the model carries out when the user gives it the script's prompt. After the last turn the
// model says [Done]. One conversation may hold several tasks, one after the other.
func (m *Model) Script(turns ...Turn) *Script {
	m.mu.Lock()
	defer m.mu.Unlock()
	script := &Script{Prompt: fmt.Sprintf("Carry out task %d now", len(m.scripts)+1), turns: turns}
	m.scripts = append(m.scripts, script)
	return script
}

// Requests returns every request so far, in the order of arrival.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Keys returns the distinct API keys that have come with a request.
func (m *Model) Keys() []string {
	var keys []string
	for _, request := range m.Requests() {
		if request.Key != "" && !slices.Contains(keys, request.Key) {
			keys = append(keys, request.Key)
		}
	}
	return keys
}

func (m *Model) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		// The agent was stopped in the middle of the request.
		return
	}
	m.mu.Lock()
	m.requests = append(m.requests, Request{Method: r.Method, Path: r.URL.Path, Key: keyOf(r), Body: string(body)})
	m.mu.Unlock()

	switch path := r.URL.Path; {
	case r.Method != http.MethodPost:
		http.NotFound(w, r)
	case strings.HasSuffix(path, "/messages"):
		err = m.serveAnthropic(w, body)
	case strings.HasSuffix(path, "/responses"):
		err = m.serveOpenAI(w, body)
	case strings.HasSuffix(path, ":generateContent"):
		err = m.serveGemini(w, body, false)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		err = m.serveGemini(w, body, true)
	default:
		// The agents also ask for token counts and the like, and do without them.
		http.NotFound(w, r)
	}
	if err != nil {
		m.t.Errorf("the mock model cannot answer %s: %v", r.URL.Path, err)
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func keyOf(r *http.Request) string {
	for _, header := range []string{"X-Api-Key", "X-Goog-Api-Key", "Authorization"} {
		if value := r.Header.Get(header); value != "" {
			return strings.TrimPrefix(value, "Bearer ")
		}
	}
	return ""
}

// reply finds the newest script whose prompt the conversation has, and returns that script's next turn. The position
// in the script is the number of tool results since the prompt, so a request that is sent again gets the same reply.
func (m *Model) reply(c conversation) Reply {
	m.mu.Lock()
	scripts := slices.Clone(m.scripts)
	m.mu.Unlock()

	for _, script := range slices.Backward(scripts) {
		start := slices.IndexFunc(c.messages, func(m message) bool { return strings.Contains(m.text, script.Prompt) })
		// A request without tools is one of the agent's own, such as for a title.
		if start < 0 || len(c.tools) == 0 {
			continue
		}
		var results []Result
		for _, message := range c.messages[start:] {
			if message.result != nil {
				results = append(results, *message.result)
			}
		}
		return script.reply(c.tools, results)
	}
	return Reply{Text: "A task"}
}

// sendJSON writes a whole response.
func sendJSON(w http.ResponseWriter, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(data) // An agent that was stopped no longer listens.
	return nil
}

// sendEvents writes a stream of server-sent events. If name is not nil, it gives each event's name.
func sendEvents[E any](w http.ResponseWriter, name func(E) string, events ...E) error {
	var stream strings.Builder
	for _, event := range events {
		data, err := json.Marshal(event)
		if err != nil {
			return err
		}
		if name != nil {
			fmt.Fprintf(&stream, "event: %s\n", name(event))
		}
		fmt.Fprintf(&stream, "data: %s\n\n", data)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, stream.String()) // An agent that was stopped no longer listens.
	return nil
}

// blocks is content that an API accepts either as a list of blocks, or as a string that stands for one text block.
type blocks []block

// A block has the fields of Anthropic's and of OpenAI's content blocks.
type block struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Content blocks `json:"content"`
	IsError bool   `json:"is_error"`
}

func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]block)(b))
	}
	*b = blocks{{Type: "text"}}
	return json.Unmarshal(data, &(*b)[0].Text)
}

func (b blocks) result() *Result {
	var result Result
	var texts []string
	for _, block := range b {
		if block.Type == "image" || block.Type == "input_image" {
			result.Images++
		} else {
			texts = append(texts, block.Text)
		}
	}
	result.Text = strings.Join(texts, "\n")
	return &result
}
