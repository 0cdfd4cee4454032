package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"
)

// A server is a "cordon serve" on stdio. A timed call is one write and one read, and excludes encoding and decoding the
// JSON.
type server struct {
	lab    *lab
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	lastID int
}

type arguments struct {
	Command   string `json:"command"`
	SessionID string `json:"session_id,omitempty"`
}

// A result has the fields of cordon's result that show whether a call counts.
type result struct {
	Status    string     `json:"status"`
	Stdout    string     `json:"stdout"`
	Isolation *isolation `json:"isolation"`
}

// serve starts a server, which lasts until the row ends.
func (l *lab) serve(workspace string) (*server, error) {
	s := &server{lab: l, cmd: l.command(workspace, l.binary, "serve")}
	output, err := s.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.output = bufio.NewReaderSize(output, 64<<10)
	s.input, err = s.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := s.cmd.Start(); err != nil {
		return nil, err
	}
	l.stops = append(l.stops, func() error { return errors.Join(s.input.Close(), l.explain(s.cmd, s.cmd.Wait())) })
	if _, _, err := s.exchange("initialize",
		`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`); err != nil {
		return nil, err
	}
	_, err = io.WriteString(s.input, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	return s, err
}

func (s *server) exchange(method, params string) (reply []byte, took time.Duration, err error) {
	s.lastID++
	request := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", s.lastID, method, params)
	start := time.Now()
	_, err = s.input.Write(request)
	if err == nil {
		reply, err = s.output.ReadSlice('\n')
	}
	return reply, time.Since(start), s.lab.explain(s.cmd, err)
}

// call times a round trip, which must succeed with every layer on.
func (s *server) call(tool string, in arguments) (time.Duration, error) {
	encoded, err := json.Marshal(in)
	if err != nil {
		return 0, err
	}
	s.lab.calls++
	line, took, err := s.exchange("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, encoded))
	if err != nil {
		return 0, err
	}
	var reply struct {
		ID     int `json:"id"`
		Result struct {
			Content result `json:"structuredContent"`
		} `json:"result"`
	}
	// Over MCP, a result describes its isolation only when a layer is missing.
	if err := json.Unmarshal(line, &reply); err != nil || reply.ID != s.lastID ||
		reply.Result.Content.Status != "success" || reply.Result.Content.Isolation != nil {
		return 0, fmt.Errorf("%s did not succeed with every layer on: %.1000s", tool, line)
	}
	return took, nil
}

// calling returns the contender that runs "true" in the default session.
func (s *server) calling(name, tool string) *contender {
	return &contender{name: name, ours: true, once: func() (time.Duration, error) {
		return s.call(tool, arguments{Command: "true"})
	}}
}

// reading returns the contender that reads a file of the workspace, which must have the given text.
func (s *server) reading(name, path, text string) *contender {
	params := fmt.Sprintf(`{"name":"read_file","arguments":{"path":%q}}`, path)
	return &contender{name: name, ours: true, once: func() (time.Duration, error) {
		line, took, err := s.exchange("tools/call", params)
		if err == nil && !bytes.Contains(line, []byte(text)) {
			err = fmt.Errorf("read_file did not return the file's text: %.1000s", line)
		}
		return took, err
	}}
}

func (s *server) newSession() (time.Duration, error) {
	return s.call("shell_exec", arguments{Command: "true", SessionID: fmt.Sprint("new-", s.lastID)})
}
