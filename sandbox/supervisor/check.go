package supervisor

import (
	"cmp"
	"slices"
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

	Profile string          `json:"profile"`
	Mounts  []sandbox.Mount `json:"mounts"`
	// Staged says that the writable mounts would be overlays.
	Staged bool `json:"staged,omitempty"`
	// Hosts lists what it may connect to, less DeniedHosts.
	Hosts       []string       `json:"hosts,omitempty"`
	DeniedHosts []string       `json:"denied_hosts,omitempty"`
	Published   []string       `json:"published,omitempty"`
	Limits      sandbox.Limits `json:"limits"`
	TimeoutMS   int64          `json:"timeout_ms"`
}

// Check explains the decision on a request, and runs nothing. Its error is an *Error.
func (s *Supervisor) Check(req Request) (Explanation, error) {
	command := clip(policy.Request{Argv: req.Argv, Script: req.Script}.Command())
	c, refusal := s.admit(req.Token, PermitVet, "", command)
	if refusal != nil {
		return Explanation{}, refusal
	}
	defer s.takeTurn(len(command) + len(req.Input))()
	question := c.question(req, s.grantsOf(c, req.Session))
	d := c.policy.Decide(question)
	e := Explanation{
		Command: command, Cwd: question.Dir.Path,
		Decision: d.Action, Reason: d.Reason, Hints: d.Hints, Needs: d.Needs,
		Vet: d.Report, Class: d.Class, Uses: d.Uses,
		Profile: c.policy.Config.Profile, Mounts: c.mounts(d.Writable, append(question.Granted.Directories, d.Directories...)),
		Hosts:       slices.Concat(c.policy.Config.Network.Allow, question.Granted.Hosts),
		DeniedHosts: c.policy.Config.Network.Deny, Published: c.policy.Config.Network.Publish,
		Staged: c.policy.Config.Stage.Enabled, Limits: c.limits(), TimeoutMS: cmp.Or(req.Timeout, time.Duration(c.policy.Config.Limits.Timeout)).Milliseconds(),
	}
	if d.Action != policy.Allow {
		e.Code = refusalCode(d)
	}
	record := s.newRecord(c, audit.Check, StatusSuccess, e.Command, e.Cwd)
	record.Decision = string(d.Action)
	addReport(&record, d.Report)
	return e, s.note(record)
}

// Vet judges bash text by the configured rules, with no regard to where it would
// run. Chain raises low findings to medium, and medium ones to high. Its error is an *Error.
func (s *Supervisor) Vet(token, script string, chain bool) (vet.Report, error) {
	c, refusal := s.admit(token, PermitVet, "", script)
	if refusal != nil {
		return vet.Report{}, refusal
	}
	defer s.takeTurn(len(script))()
	report := c.policy.Vetter().Judge(vet.Analyze(script, vet.Context{}), vet.JudgeOptions{Chain: chain})
	record := s.newRecord(c, audit.Vet, StatusSuccess, script, "")
	addReport(&record, report)
	return report, s.note(record)
}

// Reject records a request that was too malformed to become a Request, and returns its result.
func (s *Supervisor) Reject(token, text, reason string) Result {
	r := s.newRun(Request{}, text)
	var refusal *Error
	if r.caller, refusal = s.admit(token, "", r.result.ID, text); refusal != nil {
		r.result.fail(StatusDenied, refusal.Code, refusal.Message)
		return r.result
	}
	r.decision.Action, r.result.Cwd = policy.Deny, r.caller.policy.Workspace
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
	return s.append(record)
}
