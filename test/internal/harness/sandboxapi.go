package harness

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// An APISandbox is a sandbox of a server with --sandbox-api. Its methods return their errors, so that any goroutine may
// call them.
type APISandbox struct {
	server *HTTPServer
	ID     string `json:"sandboxID"`
	Access string `json:"envdAccessToken"`
	// Timeout is each request's deadline, if it is not zero. Only the server keeps it.
	Timeout time.Duration `json:"-"`
}

// CreateSandbox creates a sandbox from the JSON of a request.
func (s *HTTPServer) CreateSandbox(token, request string) (*APISandbox, error) {
	sb := &APISandbox{server: s}
	response, err := sb.send("POST", "/v2/sandboxes", strings.NewReader(request), http.Header{"X-Api-Key": {token}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusCreated {
		return nil, errors.Join(err, fmt.Errorf("creating a sandbox: %s: %s", response.Status, body))
	}
	return sb, json.Unmarshal(body, sb)
}

func (sb *APISandbox) send(method, path string, body io.Reader, header http.Header) (*http.Response, error) {
	r, err := http.NewRequest(method, sb.server.URL+path, body)
	if err != nil {
		return nil, err
	}
	r.Header = header
	return sb.server.Transport.RoundTrip(r)
}

// Send sends a request with the sandbox's access token. The caller closes the reply's body.
func (sb *APISandbox) Send(method, path, contentType string, body io.Reader) (*http.Response, error) {
	header := http.Header{"X-Access-Token": {sb.Access}, "Content-Type": {contentType}}
	if sb.Timeout != 0 {
		header.Set("Connect-Timeout-Ms", fmt.Sprint(sb.Timeout.Milliseconds()))
	}
	return sb.send(method, path, body, header)
}

// Start starts a script as an SDK does, and returns the stream of its events.
func (sb *APISandbox) Start(script string) (io.ReadCloser, error) {
	text, _ := json.Marshal(script) // A string always has a JSON form.
	message := `{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", ` + string(text) + `]}, "stdin": false}`
	envelope := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	response, err := sb.Send("POST", "/process.Process/Start", "application/connect+json", bytes.NewReader(envelope))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, errors.New(response.Status)
	}
	return response.Body, nil
}

// Run runs a script to its end.
func (sb *APISandbox) Run(script string) (o Outcome, _ error) {
	events, err := sb.Start(script)
	if err != nil {
		return o, err
	}
	defer events.Close()
	for {
		var envelope struct {
			IsLast bool
			Length uint32
		}
		if err := binary.Read(events, binary.BigEndian, &envelope); err != nil {
			return o, err
		}
		body := make([]byte, envelope.Length)
		var message struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  struct{ ExitCode int }
			}
			Error *struct{ Code, Message string }
		}
		_, err := io.ReadFull(events, body)
		if err := errors.Join(err, json.Unmarshal(body, &message)); err != nil {
			return o, err
		}
		if message.Error != nil {
			return o, fmt.Errorf("%s: %s", message.Error.Code, message.Error.Message)
		}
		if envelope.IsLast {
			return o, nil
		}
		o.Stdout += string(message.Event.Data.Stdout)
		o.Stderr += string(message.Event.Data.Stderr)
		o.Status = message.Event.End.ExitCode
	}
}
