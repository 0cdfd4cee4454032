package supervisor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/vet"
)

// A run is one request on its way to a result.
type run struct {
	*Supervisor
	request Request
	// file is set where the request is a file tool's, and request is the job that carries it out.
	file *fileop.Request
	// asksOnly marks a request for a grant, with no command.
	asksOnly bool
	// previewable marks one whose command is bash text, which can be run again from its approval.
	previewable bool

	caller   *caller
	session  *session
	decision policy.Decision
	// revocations is the session's count as of the decision.
	revocations int
	// approval is the one that let it run, if any.
	approval Approval
	// heldApprovals lists those whose directories and classes the session has.
	heldApprovals []string
	result        Result
	// stdout and stderr see the output even when it is streamed, for the log's sake.
	stdout, stderr *capture
	// lastEvent is that of the record which finish writes. It is empty where a job will write that.
	lastEvent audit.Event

	// These are set once it has a job.
	covers   []pathguard.Restriction
	refusals *refusals
	// stage is the session's set, which the job may grow to stageCap, and staged is what it then held.
	stage    *stage.Set
	stageCap int64
	staged   stage.Report
}

// Run vets, decides, records and runs a command, and waits for it. Whatever goes
// wrong is in the Result. When ctx ends, Run ends the command with all its
// processes, and returns within a second with the output so far.
func (s *Supervisor) Run(ctx context.Context, req Request) Result {
	if req.Background {
		// JobOutput has one stream, and only one pipe keeps the order of the writes.
		req.NoJob, req.MergeOutput = false, req.MergeOutput || req.Stdout == nil && req.Stderr == nil
	}
	r := s.newRun(req, policy.Request{Argv: req.Argv, Script: req.Script}.Command())
	r.previewable = true
	return r.perform(func(granted policy.Grants) policy.Decision {
		question := r.caller.question(req, granted)
		r.result.Cwd = question.Dir.Path
		defer s.takeTurn(len(r.result.Command) + len(req.Input))()
		return r.caller.policy.Decide(question)
	}, func() { r.execute(ctx) })
}

// Ask requests a directory, a class of commands or a host for the rest of a session. It
// grants nothing itself: the Result is a success only if the session has it already.
func (s *Supervisor) Ask(who Access, need policy.Need) Result {
	r := s.newRun(Request{Token: who.Token, Session: who.Session}, fmt.Sprintf("ask for the %s %s", need.About, need.Name))
	r.asksOnly = true
	return r.perform(func(granted policy.Grants) policy.Decision {
		p := r.caller.policy
		question := policy.Request{Dir: p.Locate(""), Granted: granted, Forbidden: r.caller.forbidden(false)}
		use := policy.Use{Name: "any", Class: policy.Read}
		switch class := policy.Class(need.Name); {
		case need.About == policy.AboutHost:
			r.result.Cwd = p.Workspace
			return r.session.network.decideHost(need.Name)
		case need.About == policy.AboutDirectory:
			if question.Dir = p.Locate(need.Name); p.IsPrivate(question.Dir) {
				return policy.Decision{Action: policy.Deny, About: need.About, Reason: fmt.Sprintf(
					"%s cannot be approved: commands have a private /tmp and home, so name a folder that exists inside the real one", question.Dir.Path)}
			}
		case class == policy.Write && need.About == policy.AboutClass && !p.CanWrite(p.Workspace):
			return policy.Decision{Action: policy.Deny, Reason: "writing cannot be approved: the workspace is read-only (filesystem.workspace)"}
		case need.About == policy.AboutClass && slices.Contains([]policy.Class{policy.Read, policy.Write, policy.System}, class):
			use.Class = class
		default:
			return policy.Decision{Action: policy.Deny, Reason: fmt.Sprintf("%q cannot be approved: the classes are read, write and system", need.Name)}
		}
		r.result.Cwd = question.Dir.Path
		return p.DecideUse(use, question)
	}, func() { r.result.Status = StatusSuccess })
}

func (s *Supervisor) newRun(req Request, command string) *run {
	size := int(s.config.Output.MaxSize)
	return &run{
		Supervisor: s, request: req, stdout: newCapture(size), stderr: newCapture(size), lastEvent: audit.Finish,
		result: Result{ID: newID(), Command: clip(command), ExitCode: -1},
	}
}

func (c *caller) question(req Request, granted policy.Grants) policy.Request {
	return policy.Request{
		Argv: req.Argv, Script: req.Script, Input: req.Input, Dir: c.policy.Locate(req.Dir), Locate: c.policy.LocateOperand,
		Granted: granted, Forbidden: c.forbidden(req.ReadOnly),
	}
}

// perform is the one path: admit, decide, get approval, act, record.
func (r *run) perform(decide func(policy.Grants) policy.Decision, act func()) Result {
	began := time.Now()
	if err := r.enter(); err != nil {
		r.result.fail(StatusError, CodeExecution, err.Error())
		return r.result
	}
	defer r.requests.Done()

	var refusal *Error
	if r.caller, refusal = r.admit(r.request.Token, PermitRead, r.result.ID, r.result.Command); refusal != nil {
		r.result.fail(StatusDenied, refusal.Code, refusal.Message)
		return r.result
	}
	var err error
	if r.session, err = r.joinSession(r.caller, r.request.Session); err != nil {
		r.result.fail(StatusError, CodeExecution, err.Error())
	} else {
		defer r.leaveSession(r.session)
		granted, revocations := r.session.granted()
		r.decision, r.revocations = decide(granted), revocations
		r.keepToOwnFolders()
		r.keepFromGuardedFolders()
		r.result.Class = r.decision.Class
		if verdict := r.decision.Report.Verdict; verdict != vet.Clean && verdict != "" {
			r.result.Vet = &r.decision.Report
		}
		if r.authorize() {
			act()
		}
	}
	r.result.DurationMS = time.Since(began).Milliseconds()
	r.finish()
	return r.result
}

func (r *run) finish() {
	if !r.config.Audit.Enabled {
		r.result.Hints = append(r.result.Hints, "The audit log is off (audit.enabled), so this was not recorded.")
	}
	if r.lastEvent == "" {
		return
	}
	if err := r.append(r.finishRecord()); err != nil && r.result.Error == nil {
		r.result.fail(StatusError, CodeExecution, "it is done, but "+err.Error())
	} else if err != nil && r.result.Error.Code != CodeExecution {
		r.result.Hints = append(r.result.Hints, "Also, "+err.Error()+".")
	}
}

// longestTimeout is never below the default that the operator set.
func longestTimeout(p *policy.Policy) time.Duration {
	limits := p.Config.Limits
	if limits.MaxTimeout == 0 {
		return math.MaxInt64
	}
	return time.Duration(max(limits.MaxTimeout, limits.Timeout))
}

// jobLifetime is how long a job may go on without a call. Zero is for ever.
func jobLifetime(p *policy.Policy) time.Duration {
	if p.Config.Limits.MaxTimeout == 0 {
		return 0
	}
	return longestTimeout(p)
}

var errTimeout = errors.New("timed out")
