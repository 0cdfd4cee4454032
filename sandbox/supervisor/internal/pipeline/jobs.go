package pipeline

import (
	"context"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/jobs"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
)

// inSession calls use for a request that needs a permission and no decision. what names it in the record of a refusal.
func (p *Pipeline) inSession(ctx context.Context, call Call, needs auth.Permission, what string,
	use func(context.Context, *session.Session) error,
) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.requests.Done()
	ctx, cancel := endingWith(ctx, p.lifetime)
	defer cancel()
	principal, err := p.authenticate(ctx, call.Credential, needs, "", what)
	if err != nil {
		return err
	}
	_, s, err := p.join(principal, call)
	if err != nil {
		return err
	}
	defer s.Leave()
	return use(ctx, s)
}

// Jobs lists a session's jobs, oldest first.
func (p *Pipeline) Jobs(ctx context.Context, call Call) (states []jobs.State, _ error) {
	err := p.inSession(ctx, call, auth.Read, "list_jobs", func(_ context.Context, s *session.Session) error {
		for _, j := range s.Jobs.All() {
			states = append(states, j.State())
		}
		return nil
	})
	return states, err
}

// JobOutput returns a page of a job's output, for which it waits up to wait.
func (p *Pipeline) JobOutput(
	ctx context.Context, call Call, id string, offset int64, wait time.Duration,
) (page jobs.Page, _ error) {
	err := p.inSession(ctx, call, auth.Read, "job_output "+id, func(ctx context.Context, s *session.Session) error {
		j, err := s.Jobs.Find(id)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		page = j.Read(ctx, offset, s.Principal.Policy.Config.Output)
		return nil
	})
	return page, err
}

// KillJob ends all the processes of a job, and waits for that.
func (p *Pipeline) KillJob(ctx context.Context, call Call, id string) (state jobs.State, _ error) {
	err := p.inSession(ctx, call, auth.Read, "job_kill "+id, func(ctx context.Context, s *session.Session) error {
		j, err := s.Jobs.Find(id)
		if err != nil {
			return err
		}
		ctx, cancel := withSetupDeadline(ctx, minSetup)
		defer cancel()
		if err := j.Kill(ctx); err != nil {
			return failure.From(err, failure.Cancelled)
		}
		state = j.State()
		return nil
	})
	return state, err
}

// FeedJob gives a job input, which is vetted where the job would run it.
func (p *Pipeline) FeedJob(ctx context.Context, call Call, id string, in jobs.Input) result.Result {
	return p.feed(ctx, call, &inputOperation{id: id, input: in})
}

type inputOperation struct {
	startsNothing
	id    string
	input jobs.Input
	// process is the job if that is a Process, which is in no table.
	process *jobs.Job
	// subject sets job.
	job *jobs.Job
}

func (op *inputOperation) subject(_ context.Context, r *request) (_ authz.Subject, err error) {
	op.job = op.process
	if op.job == nil {
		op.job, err = r.session.Jobs.Find(op.id)
	}
	if err != nil {
		return nil, err
	}
	r.result.JobID = op.id
	return authz.JobInput{Command: op.job.Command, Started: op.job.Decision, Text: op.input.Text}, nil
}

func (op *inputOperation) describe(r *request, a *approval.Record) {
	a.Command, a.Input, a.Writable = r.result.Command, op.input.Text, r.decision.Writable
}

func (op *inputOperation) act(ctx, _ context.Context, r *request) {
	r.result.Status = result.Success
	feed := op.job.Feed
	if op.process != nil {
		feed = op.job.FeedWaiting
	}
	if err := feed(ctx, op.input); err != nil {
		r.result.Fail(failure.From(err, failure.Conflict))
	}
}
