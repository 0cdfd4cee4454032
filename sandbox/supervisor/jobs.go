package supervisor

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/vet"
)

// A JobState describes a command that went on after its call, or whose output was cut.
type JobState struct {
	ID      string    `json:"job_id"`
	Status  Status    `json:"status"`
	Command string    `json:"command"`
	Cwd     string    `json:"cwd"`
	Started time.Time `json:"started"`
	// ExitCode is nil while it runs. It and the fields below are as in a Result.
	ExitCode   *int           `json:"exit_code,omitempty"`
	DurationMS int64          `json:"duration_ms"`
	Signal     string         `json:"signal,omitempty"`
	TimedOut   bool           `json:"timed_out,omitempty"`
	LimitHit   string         `json:"limit_hit,omitempty"`
	Error      *Error         `json:"error,omitempty"`
	Hints      []string       `json:"hints,omitempty"`
	ChangesID  string         `json:"changes_id,omitempty"`
	Changes    *audit.Changes `json:"changes,omitempty"`
	// OutputBytes counts standard output and error together.
	OutputBytes int64 `json:"output_bytes"`
}

// A JobPage is a part of a job's standard output and error, in the order of their arrival.
type JobPage struct {
	JobState
	Output string `json:"output"`
	// OutputBase64 repeats a page that is not UTF-8.
	OutputBase64 string `json:"output_base64,omitempty"`
	// Offset is where the page starts: later than was asked, if that part is no longer kept.
	Offset     int64 `json:"offset"`
	NextOffset int64 `json:"next_offset"`
}

func (j *job) state() JobState {
	// Long enough to know it by.
	const commandBytes = 400
	first := j.run.result
	state := JobState{
		ID: first.ID, Status: StatusRunning, Command: shorten(first.Command, commandBytes), Cwd: first.Cwd,
		Started: j.started.UTC().Truncate(time.Second), DurationMS: time.Since(j.started).Milliseconds(),
	}
	if !j.isRunning() {
		last := j.result
		state.Status, state.ExitCode, state.DurationMS, state.Signal = last.Status, &last.ExitCode, last.DurationMS, last.Signal
		state.TimedOut, state.LimitHit, state.Error, state.Hints = last.TimedOut, last.LimitHit, last.Error, slices.Clone(last.Hints)
		state.ChangesID, state.Changes = last.ChangesID, last.Changes
	}
	state.OutputBytes, _ = j.output.size()
	return state
}

// withSession calls use on behalf of a request that starts nothing. Its error is an *Error.
func (s *Supervisor) withSession(who Access, what string, use func(*session) error) error {
	if err := s.enter(); err != nil {
		return asError(err)
	}
	defer s.requests.Done()
	c, refusal := s.admit(who.Token, PermitRead, "", what)
	if refusal != nil {
		return refusal
	}
	se, err := s.joinSession(c, who.Session)
	if err == nil {
		defer s.leaveSession(se)
		err = use(se)
	}
	if err != nil {
		return asError(err)
	}
	return nil
}

func (se *session) findJob(id string) (*job, error) {
	for _, j := range se.jobs.all() {
		if j.id == id {
			return j, nil
		}
	}
	return nil, fmt.Errorf("this session has no job %.40q: a job belongs to the session that started it, and only its last %d finished ones are kept", id, maxFinishedJobs)
}

// Jobs lists a session's jobs, oldest first.
func (s *Supervisor) Jobs(who Access) ([]JobState, error) {
	states := []JobState{}
	err := s.withSession(who, "list_jobs", func(se *session) error {
		for _, j := range se.jobs.all() {
			states = append(states, j.state())
		}
		return nil
	})
	return states, err
}

// JobOutput returns up to output.max_size from an offset, which if negative counts
// from the end. While there is nothing there and the job runs, it waits up to wait.
func (s *Supervisor) JobOutput(ctx context.Context, who Access, id string, offset int64, wait time.Duration) (page JobPage, _ error) {
	err := s.withSession(who, "job_output "+id, func(se *session) error {
		j, err := se.findJob(id)
		if err != nil {
			return err
		}
		if size, _ := j.output.size(); offset < 0 {
			offset = max(size+offset, 0)
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		for {
			_, grown := j.output.size()
			if page = j.page(offset); page.NextOffset > offset || page.Status != StatusRunning || ctx.Err() != nil {
				return nil
			}
			select {
			case <-grown:
			case <-j.done:
			case <-ctx.Done():
			}
		}
	})
	return page, err
}

func (j *job) page(offset int64) JobPage {
	// The state comes first: a job that has ended has no more output to come.
	page, config := JobPage{JobState: j.state()}, j.run.caller.policy.Config.Output
	data, from, err := j.output.read(offset, max(int64(config.MaxSize), utf8.UTFMax))
	page.OutputBytes, _ = j.output.size()
	if whole := withoutHalfRune(data); page.Status == StatusRunning && from+int64(len(data)) == page.OutputBytes || len(whole) > 0 && from+int64(len(data)) < page.OutputBytes {
		data = whole
	}
	page.Output, page.Offset, page.NextOffset = string(data), from, from+int64(len(data))
	if !utf8.Valid(data) {
		page.OutputBase64 = base64.StdEncoding.EncodeToString(data)
	}
	if page.Status == StatusRunning {
		page.Hints, _ = j.run.explainRefusals(false)
	}
	if err != nil {
		page.Hints = append(page.Hints, fmt.Sprintf("The output from here on could not be kept: %v.", err))
	} else if from > offset {
		page.Hints = append(page.Hints, fmt.Sprintf("%d bytes were skipped. A job keeps %v, from its start and its end (output.spool_size).", from-offset, config.SpoolSize))
	}
	return page
}

// KillJob ends all the processes of a job, and waits for that.
func (s *Supervisor) KillJob(who Access, id string) (state JobState, _ error) {
	err := s.withSession(who, "job_kill "+id, func(se *session) error {
		j, err := se.findJob(id)
		if err == nil {
			j.end(errKilled)
			<-j.done
			state = j.state()
		}
		return err
	})
	return state, err
}

// A JobInput is something for a background job to read.
type JobInput struct {
	Text string
	// Close ends the input after the text.
	Close bool
	// Size, unless it is zero, resizes the job's terminal first.
	Size WindowSize
}

// FeedJob gives a job input. Where the job is a shell or a database client, the
// text is vetted as Request.Input is, though each piece only by itself.
func (s *Supervisor) FeedJob(who Access, id string, in JobInput) Result {
	// The text may be a password, and stays out of the log.
	r := s.newRun(Request{Token: who.Token, Session: who.Session, Input: in.Text}, fmt.Sprintf("job_input %.40s (%d bytes)", id, len(in.Text)))
	r.lastEvent = audit.Job
	var j *job
	var err error
	return r.perform(func(granted policy.Grants) policy.Decision {
		if j, err = r.session.findJob(id); err != nil {
			return policy.Decision{Action: policy.Allow}
		}
		r.result.JobID, r.result.Cwd = id, j.run.result.Cwd
		return j.judge(in.Text, granted)
	}, func() {
		if err == nil {
			err = j.feed(in)
		}
		if r.result.Status = StatusSuccess; err != nil {
			r.result.fail(StatusError, CodeExecution, err.Error())
		}
	})
}

// judge objects only to the findings and the programs that the text adds: a piece of typing is often no whole script.
func (j *job) judge(text string, granted policy.Grants) policy.Decision {
	request := j.run.request
	request.Input = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	defer j.run.takeTurn(len(j.run.result.Command) + len(text))()
	p, question := j.run.caller.policy, j.run.caller.question(request, granted)
	d := p.Decide(question)
	if len(d.Report.Findings) > len(j.run.decision.Report.Findings) || d.Class == policy.Blocked {
		return d
	}
	for _, use := range d.Uses {
		if d.Report.Verdict == vet.Unverified || slices.Contains(j.run.decision.Uses, use) {
			continue
		}
		if alone := p.DecideUse(use, question); alone.Action != policy.Allow {
			return d
		}
	}
	return policy.Decision{Action: policy.Allow}
}

func (j *job) feed(in JobInput) error {
	switch {
	case !j.isRunning():
		return fmt.Errorf("the job has ended, with the status %s", j.result.Status)
	case in.Size == WindowSize{}:
	case j.sizes == nil || in.Size.Rows == 0 || in.Size.Columns == 0:
		return fmt.Errorf("resizing takes rows and columns, and a job that was started with a terminal")
	default:
		// The second is taken only when the first has been applied, so the text arrives at the new size.
		for range 2 {
			select {
			case j.sizes <- in.Size:
			case <-j.done:
			}
		}
	}
	if err := j.input.add(in.Text, in.Close); err != nil {
		return fmt.Errorf("the job takes no more: %w", err)
	}
	return nil
}
