package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/vet"
)

// ReadFile returns the lines first to last, counted from 1, each after its number:
// "7. text". Like the other file methods, it runs in the session's sandbox under
// the same policy as a command, and a relative path starts at the workspace.
func (s *Supervisor) ReadFile(ctx context.Context, who Access, path string, first, last int) (string, Result) {
	response, _, result := s.fileTool(ctx, who, fileop.Request{Op: fileop.Read, Path: path, FirstLine: first, LastLine: last})
	return response.Text, result
}

// WriteFile replaces a file in one step, creating its folders, and returns its absolute path.
func (s *Supervisor) WriteFile(ctx context.Context, who Access, path string, content []byte, overwrite bool) (string, Result) {
	_, path, result := s.fileTool(ctx, who, fileop.Request{Op: fileop.Write, Path: path, Content: content, Overwrite: overwrite})
	return path, result
}

// ListFiles returns a folder and what lies up to depth levels beneath it: relative
// to the workspace where it lies in that, and otherwise absolute.
func (s *Supervisor) ListFiles(ctx context.Context, who Access, path string, depth int) ([]string, Result) {
	response, dir, result := s.fileTool(ctx, who, fileop.Request{Op: fileop.List, Path: path, Depth: depth})
	paths := make([]string, len(response.Paths))
	for i, name := range response.Paths {
		paths[i] = filepath.Join(dir, name)
		if rel, err := filepath.Rel(result.Cwd, paths[i]); err == nil && filepath.IsLocal(rel) {
			paths[i] = rel
		}
	}
	return paths, result
}

func (s *Supervisor) fileTool(ctx context.Context, who Access, op fileop.Request) (fileop.Response, string, Result) {
	var response fileop.Response
	r := s.newRun(Request{Token: who.Token, Session: who.Session, NoJob: true}, vet.Quote([]string{string(op.Op), op.Path}))
	r.file = &op
	result := r.perform(func(granted policy.Grants) policy.Decision {
		p := r.caller.policy
		switch {
		case strings.ContainsRune(op.Path, 0):
			return policy.Decision{Action: policy.Deny, Reason: "the path contains a NUL byte"}
		case op.Op == fileop.Read && (op.FirstLine < 1 || op.LastLine < op.FirstLine):
			return policy.Decision{Action: policy.Deny, Reason: fmt.Sprintf("lines %d to %d are no range: the first line is 1", op.FirstLine, op.LastLine)}
		}
		op.Path, r.result.Cwd = p.Absolute(op.Path), p.Workspace
		use := policy.Use{Name: string(op.Op), Class: policy.Read}
		if op.Op == fileop.Write {
			use.Class = policy.Write
		}
		return p.DecideUse(use, policy.Request{Dir: p.LocateOperand(op.Path), Granted: granted, Forbidden: r.caller.forbidden(false)})
	}, func() { response = r.executeFileTool(ctx) })
	return response, op.Path, result
}

func (r *run) executeFileTool(ctx context.Context) (response fileop.Response) {
	// JSON can make six bytes of one, and a listing is MaxEntries paths.
	const maxResponse = 32 << 20
	input, _ := json.Marshal(r.file) // it holds only strings, numbers and bytes
	output := newCapture(maxResponse)
	limits := r.caller.policy.Config.Limits
	r.request.Stdin, r.request.Stdout = bytes.NewReader(input), output
	r.request.Timeout = cmp.Or(time.Duration(limits.CallTimeout), time.Minute)
	r.execute(ctx)
	// The log says which file, and not what is in it.
	r.stdout = newCapture(0)

	result := &r.result
	text, _, _ := output.text()
	switch {
	case result.Error != nil:
	case result.Status != StatusSuccess || json.Unmarshal([]byte(text), &response) != nil:
		result.fail(StatusError, CodeExecution, fmt.Sprintf("%s did not finish (%s) %s", r.file.Op, result.Status, shorten(result.Stderr, loggedLineBytes)))
	case response.Error != "":
		result.ExitCode = 1
		result.fail(StatusError, CodeExecution, r.file.Path+": "+response.Error)
		q := r.inquire(sandbox.Exit{})
		q.guarded(result.Error.Message)
		result.Hints = append(result.Hints, q.guardHints...)
	}
	result.Truncated = response.Cut
	return response
}
