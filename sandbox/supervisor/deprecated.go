package supervisor

import (
	"context"
	"io"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/vet"
)

// This file keeps the first release's methods working. They name the caller by a token, and take an
// empty token for the operator, which is an easy mistake for a server to make. A Caller has no such rule.

// An Access says who is calling.
//
// Deprecated: Use Supervisor.As and Caller.InSession.
type Access struct {
	// Token is the caller's secret. With none, the caller is the user that this
	// program runs as, so a network server must never pass on an empty one.
	Token string
	// Session selects among the caller's own. The empty name is one like any other.
	Session string
}

// legacy is the only place where an empty token means the operator.
func (s *Supervisor) legacy(token, session string) Caller {
	if token == "" {
		return s.As(Operator()).InSession(session)
	}
	return s.As(Bearer(token)).InSession(session)
}

// Run runs a command as the holder of req.Token, or else as the operator.
//
// Deprecated: Use Caller.Run.
func (s *Supervisor) Run(ctx context.Context, req Request) Result {
	c := s.legacy(req.Token, "")
	req.Token = ""
	return s.WithPreapproval(c).Run(ctx, req)
}

// Check explains the decision on a request of the holder of req.Token, or else of the operator.
//
// Deprecated: Use Caller.Check.
func (s *Supervisor) Check(req Request) (Explanation, error) {
	c := s.legacy(req.Token, "")
	req.Token = ""
	return c.Check(context.Background(), req)
}

// Authenticate returns an identifier of the token's holder. It refuses an empty token.
//
// Deprecated: Use Caller.Identify.
func (s *Supervisor) Authenticate(token, remote string) (string, error) {
	return s.As(Bearer(token)).Identify(context.Background(), remote)
}

// Vet judges bash text.
//
// Deprecated: Use Caller.Vet.
func (s *Supervisor) Vet(token, script string, chain bool) (vet.Report, error) {
	return s.legacy(token, "").Vet(context.Background(), script, chain)
}

// Policy returns the policy that the holder of a token is under.
//
// Deprecated: Use Caller.Policy.
func (s *Supervisor) Policy(token string) (*policy.Policy, error) {
	return s.legacy(token, "").Policy(context.Background())
}

// Reject records a malformed request.
//
// Deprecated: Use Caller.Reject.
func (s *Supervisor) Reject(token, text, reason string) Result {
	return s.legacy(token, "").Reject(context.Background(), text, reason)
}

// KeepReady has a sandbox built ahead.
//
// Deprecated: Use Caller.Prewarm.
func (s *Supervisor) KeepReady(token string) {
	s.legacy(token, "").Prewarm(context.Background())
}

// Ask requests a directory, a class of commands or a host.
//
// Deprecated: Use Caller.Ask.
func (s *Supervisor) Ask(who Access, need policy.Need) Result {
	return s.legacy(who.Token, who.Session).Ask(context.Background(), need)
}

// Granted returns what has been approved for a session.
//
// Deprecated: Use Caller.Granted.
func (s *Supervisor) Granted(who Access) (policy.Grants, error) {
	return s.legacy(who.Token, who.Session).Granted(context.Background())
}

// ReadFile returns numbered lines of a file.
//
// Deprecated: Use Caller.ReadFile.
func (s *Supervisor) ReadFile(ctx context.Context, who Access, path string, first, last int) (string, Result) {
	return s.legacy(who.Token, who.Session).ReadFile(ctx, path, first, last)
}

// WriteFile replaces a file.
//
// Deprecated: Use Caller.WriteFile.
func (s *Supervisor) WriteFile(
	ctx context.Context, who Access, path string, content []byte, overwrite bool,
) (string, Result) {
	return s.legacy(who.Token, who.Session).WriteFile(ctx, path, content, overwrite)
}

// ListFiles lists a directory.
//
// Deprecated: Use Caller.ListFiles.
func (s *Supervisor) ListFiles(ctx context.Context, who Access, path string, depth int) ([]string, Result) {
	return s.legacy(who.Token, who.Session).ListFiles(ctx, path, depth)
}

// Jobs lists a session's jobs.
//
// Deprecated: Use Caller.Jobs.
func (s *Supervisor) Jobs(who Access) ([]JobState, error) {
	return s.legacy(who.Token, who.Session).Jobs(context.Background())
}

// JobOutput returns a page of a job's output.
//
// Deprecated: Use Caller.JobOutput.
func (s *Supervisor) JobOutput(
	ctx context.Context, who Access, id string, offset int64, wait time.Duration,
) (JobPage, error) {
	return s.legacy(who.Token, who.Session).JobOutput(ctx, id, offset, wait)
}

// KillJob ends a job.
//
// Deprecated: Use Caller.KillJob.
func (s *Supervisor) KillJob(who Access, id string) (JobState, error) {
	return s.legacy(who.Token, who.Session).KillJob(context.Background(), id)
}

// FeedJob gives a job input.
//
// Deprecated: Use Caller.FeedJob.
func (s *Supervisor) FeedJob(who Access, id string, in JobInput) Result {
	return s.legacy(who.Token, who.Session).FeedJob(context.Background(), id, in)
}

// ListChanges lists a caller's sets.
//
// Deprecated: Use Caller.ListChanges.
func (s *Supervisor) ListChanges(who Access) ([]ChangeSet, error) {
	return s.legacy(who.Token, who.Session).ListChanges(context.Background())
}

// DiffChanges reports the changes in one of a caller's sets.
//
// Deprecated: Use Caller.DiffChanges.
func (s *Supervisor) DiffChanges(who Access, id string, paths []string, patch io.Writer) (ChangeReport, error) {
	return s.legacy(who.Token, who.Session).DiffChanges(context.Background(), id, paths, patch)
}

// ApplyChanges applies one of a caller's sets.
//
// Deprecated: Use Caller.ApplyChanges.
func (s *Supervisor) ApplyChanges(who Access, id string, paths []string) (Applied, Result) {
	return s.legacy(who.Token, who.Session).ApplyChanges(context.Background(), id, paths)
}

// DiscardChanges throws away one of a caller's sets.
//
// Deprecated: Use Caller.DiscardChanges.
func (s *Supervisor) DiscardChanges(who Access, id string) (string, error) {
	return s.legacy(who.Token, who.Session).DiscardChanges(context.Background(), id)
}
