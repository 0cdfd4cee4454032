package supervisor

import (
	"cmp"
	"context"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
	"github.com/cordon/cordon/vet"
)

// A Principal is who makes a request. The zero value is nobody, and its every request is
// refused with [KindUnauthenticated]. So forgetting to set one never makes a caller the operator.
type Principal struct{ credential auth.Credential }

// Operator returns the user that this program runs as, who has every permission.
func Operator() Principal { return Principal{auth.Operator()} }

// Bearer returns the holder of a token, given its secret. The token is checked at each
// request. For an empty secret, Bearer returns the zero Principal.
func Bearer(token string) Principal { return Principal{auth.Bearer(token)} }

// A Caller makes requests as one principal, in one of that principal's sessions. It is
// cheap to make and to copy, and safe for concurrent use. Each error that it returns is an [*Error].
type Caller struct {
	pipeline *pipeline.Pipeline
	call     pipeline.Call
}

// As returns a caller for the principal's default session, whose name is empty.
func (s *Supervisor) As(p Principal) Caller {
	return Caller{s.pipeline, pipeline.Call{Credential: p.credential}}
}

// InSession returns the caller in another of its sessions, which is made on first use.
// The commands of a session share a sandbox, with /tmp and loopback, and what has been approved.
func (c Caller) InSession(name string) Caller {
	c.call.Session = name
	return c
}

// Identify returns an identifier of the principal, which no other has. A refusal is recorded,
// with remote as where the request came from. Every request is checked again by itself, so
// this is only for a front end that wants to refuse early.
func (c Caller) Identify(ctx context.Context, remote string) (string, error) {
	principal, err := c.pipeline.Authenticate(ctx, c.call.Credential, remote)
	if err != nil {
		return "", callerError(err)
	}
	return principal.ID, nil
}

// callFor returns the call that a request makes. A request with a Token is refused: taking it
// would let the request choose its principal, and ignoring it could run it as the operator.
func (c Caller) callFor(req Request) pipeline.Call {
	call := c.call
	call.Session = cmp.Or(req.Session, call.Session)
	if req.Token != "" {
		call.Credential = auth.Credential{}
	}
	return call
}

// Run vets, decides, records and runs a command, and waits for it. Whatever goes wrong is in the Result.
//
// When ctx ends, Run stops waiting or ends the command with all its processes, and returns
// within about a second with the output so far. Only a system call that does not return, as on a
// hung filesystem, can keep it longer. Apart from ctx, it waits for a sandbox as long as the
// command's timeout, but at least 10 seconds and at most 2 minutes.
func (c Caller) Run(ctx context.Context, req Request) Result {
	return newResult(c.pipeline.Run(ctx, c.callFor(req), req.command()))
}

// Check explains the decision that Run would come to on a request, and runs nothing.
// It does not look for a person's answer, so what needs one is always [policy.Ask].
func (c Caller) Check(ctx context.Context, req Request) (Explanation, error) {
	e, err := c.pipeline.Check(ctx, c.callFor(req), req.command())
	return newExplanation(e), callerError(err)
}

// Vet judges bash text by the configured rules, with no regard to where it would
// run. Chain raises low findings to medium, and medium ones to high.
func (c Caller) Vet(ctx context.Context, script string, chain bool) (vet.Report, error) {
	report, err := c.pipeline.Vet(ctx, c.call, script, chain)
	return report, callerError(err)
}

// Ask requests a directory, a class of commands or a host for the rest of the session. It
// grants nothing by itself: the Result is a success only if the policy or a person allows it.
func (c Caller) Ask(ctx context.Context, need policy.Need) Result {
	return newResult(c.pipeline.Ask(ctx, c.call, need))
}

// Granted returns what has been approved for the session.
func (c Caller) Granted(ctx context.Context) (policy.Grants, error) {
	grants, err := c.pipeline.Granted(ctx, c.call)
	return grants, callerError(err)
}

// Policy returns the policy that the principal is under.
func (c Caller) Policy(ctx context.Context) (*policy.Policy, error) {
	p, err := c.pipeline.Policy(ctx, c.call)
	return p, callerError(err)
}

// Prewarm has a sandbox built ahead for the principal's next session, and another whenever that
// is taken. The principals that came last have one each, up to server.spare_sandboxes.
func (c Caller) Prewarm(ctx context.Context) { c.pipeline.Prewarm(ctx, c.call) }

// Reject records a request that was too malformed to become a Request, and returns its result.
//
// Deprecated: Reject is exported for cordon's own use, and is not part of the stable API.
func (c Caller) Reject(ctx context.Context, text, reason string) Result {
	return newResult(c.pipeline.Reject(ctx, c.call, text, reason))
}
