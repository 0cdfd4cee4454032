package supervisor

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/vet"
)

// An Explanation says what Run would do with a request.
type Explanation struct {
	Command  string        `json:"command"`
	Cwd      string        `json:"cwd"`
	Decision policy.Action `json:"decision"`
	Reason   string        `json:"reason,omitempty"`
	Hints    []string      `json:"hints,omitempty"`
	Needs    []policy.Need `json:"needs,omitempty"`
	// Code is that of the Error which Run would give, or 0.
	Code int `json:"code,omitempty"`

	Vet   vet.Report   `json:"vet"`
	Class policy.Class `json:"class"`
	Uses  []policy.Use `json:"uses,omitempty"`

	Profile   string          `json:"profile"`
	Mounts    []sandbox.Mount `json:"mounts"`
	Limits    sandbox.Limits  `json:"limits"`
	TimeoutMS int64           `json:"timeout_ms"`
}

// Check explains the decision on a request, and runs nothing. It fails only if it cannot be recorded.
func (s *Supervisor) Check(req Request) (Explanation, error) {
	question := s.question(req)
	d := s.policy.Decide(question)
	e := Explanation{
		Command: clip(question.Command()), Cwd: question.Dir.Path,
		Decision: d.Action, Reason: d.Reason, Hints: d.Hints, Needs: d.Needs,
		Vet: d.Report, Class: d.Class, Uses: d.Uses,
		Profile: s.policy.Config.Profile, Mounts: s.mounts(d.Writable, append(question.Granted.Directories, d.Directories...)),
		Limits: s.limits(), TimeoutMS: cmp.Or(req.Timeout, time.Duration(s.policy.Config.Limits.Timeout)).Milliseconds(),
	}
	if d.Action != policy.Allow {
		e.Code = refusalCode(d)
	}
	record := s.newRecord(audit.Check, StatusSuccess, e.Command, e.Cwd)
	record.Decision = string(d.Action)
	addReport(&record, d.Report)
	return e, s.note(record)
}

func refusalCode(d policy.Decision) int {
	if d.About == policy.AboutDirectory {
		return CodeDirectory
	}
	return CodeUnauthorized
}

// Vet judges bash text by the configured rules, with no regard to where it would
// run. Chain raises low findings to medium, and medium ones to high.
func (s *Supervisor) Vet(script string, chain bool) (vet.Report, error) {
	report := s.policy.Vetter().Judge(vet.Analyze(script, vet.Context{}), vet.JudgeOptions{Chain: chain})
	record := s.newRecord(audit.Vet, StatusSuccess, script, "")
	addReport(&record, report)
	return report, s.note(record)
}

// Reject records a request that was too malformed to become a Request, and returns its result.
func (s *Supervisor) Reject(text, reason string) Result {
	r := &run{
		Supervisor: s, stdout: newCapture(0), stderr: newCapture(0), decision: policy.Decision{Action: policy.Deny},
		result: Result{ID: newID(), Command: clip(text), Cwd: s.policy.Workspace, ExitCode: -1},
	}
	r.result.fail(StatusDenied, CodeUnauthorized, reason)
	if err := s.note(r.finishRecord()); err != nil {
		r.result.Hints = append(r.result.Hints, "Also, "+err.Error()+".")
	}
	return r.result
}

// note records a request that runs nothing.
func (s *Supervisor) note(record audit.Record) error {
	if err := s.enter(); err != nil {
		return &Error{CodeExecution, err.Error()}
	}
	defer s.requests.Done()
	if err := s.log.Append(record); err != nil {
		return &Error{CodeExecution, fmt.Sprintf("the audit record could not be written: %v", err)}
	}
	return nil
}
