package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/filelock"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/vet"
)

// newRecord returns the record of something that a principal asked for.
func (p *Pipeline) newRecord(principal *auth.Principal, event audit.Event, command, dir string) audit.Record {
	rec := p.stores.Recorder
	record := audit.Record{
		Event: event, ID: recorder.NewID(), User: principal.Name, PolicyHash: principal.Policy.Hash(),
		Command: rec.Text(command, recorder.MaxCommand), Directory: rec.Text(dir, recorder.MaxField),
	}
	if image := principal.Policy.Image; image != nil {
		record.Image, record.ImageDigest = rec.Text(image.Reference, recorder.MaxField), image.Digest
	}
	return record
}

func addReport(record *audit.Record, report vet.Report) {
	record.Verdict = string(report.Verdict)
	for _, finding := range report.Findings {
		if !slices.Contains(record.Rules, finding.RuleID) {
			record.Rules = append(record.Rules, finding.RuleID)
		}
	}
}

// recordOf returns a record of the request, with what all its records have in common.
func (p *Pipeline) recordOf(r *request, event audit.Event) audit.Record {
	record := p.newRecord(r.principal, event, r.result.Command, r.result.Cwd)
	record.ID, record.Tool = r.result.ID, r.tool
	record.Session = p.stores.Recorder.Text(r.call.Session, session.MaxName)
	record.Decision, record.Exempt = string(r.decision.Action), r.decision.Exempt
	addReport(&record, r.decision.Report)
	record.ApprovedBy, record.ApprovalID = r.approval.AnsweredBy, cmp.Or(r.approval.ID, r.result.ApprovalID)
	if record.ApprovalID == "" && r.result.Status != result.Denied {
		record.ApprovalID = strings.Join(r.granted.ApprovalIDs, ",")
	}
	return record
}

// finish writes the request's last record, unless a detached job will.
func (p *Pipeline) finish(ctx context.Context, r *request) {
	if !p.policy.Config.Audit.Enabled {
		r.result.Note(auditLogIsOff)
	}
	// A refusal for lack of room says nothing of the command, and a caller that retries makes any number of them.
	if err := r.result.Error; err != nil && err.Kind == failure.Capacity && r.result.Isolation == nil {
		if !p.admitRefusal(r.principal.Name, "", err.Error()) {
			return
		}
	}
	if r.lastEvent != "" {
		p.recordResult(ctx, r.timeout, p.recordOf(r, r.lastEvent), r.output, &r.result)
	}
}

// recordResult completes a record with a result and a sample of the output, and writes it.
// If it cannot, the result says so.
func (p *Pipeline) recordResult(
	ctx context.Context, timeout time.Duration, record audit.Record, sample []string, res *result.Result,
) {
	record.Status, record.ExitCode, record.DurationMS = string(res.Status), new(res.ExitCode), res.Duration.Milliseconds()
	record.JobID, record.ChangesID, record.Changes = res.JobID, res.ChangesID, res.Changes
	record.LimitHit, record.Usage, record.Output = res.LimitHit, res.Usage, append([]string{}, sample...)
	record.Execs = res.Execs
	if res.Error != nil {
		record.Error = p.stores.Recorder.Text(res.Error.Error(), recorder.MaxField)
	}

	logHasFailed := res.Error != nil && res.Error.Kind == failure.Audit
	// Even with a context that has ended, the log waits a moment for its lock.
	ctx, cancel := withLogDeadline(ctx, timeout)
	defer cancel()
	if logHasFailed || res.Usage == nil && res.Error != nil && res.Error.Kind == failure.Cancelled {
		// The request has had its wait for the log, or a signal has asked it to stop waiting.
		cancel()
	}
	err := p.stores.Recorder.Append(ctx, record)
	if err == nil {
		return
	}

	if res.Usage != nil && (ctx.Err() != nil || errors.Is(err, filelock.ErrTimeout)) {
		// The log was slow, and the command has run, so its record is worth one more wait.
		// The caller need not share that.
		p.requests.Go(func() { p.stores.Recorder.AppendOrLog(context.Background(), record) })
	} else if !logHasFailed {
		p.stores.Logger.Error("an audit record is lost", "id", record.ID, "error", err)
	}
	switch {
	case res.Error == nil:
		res.Fail(failure.New(failure.Audit, "it is done, but %w", err))
	case !logHasFailed:
		res.Note("Also, %v.", err)
	}
}

// append writes the record of a request that starts nothing, and so has not entered the pipeline.
func (p *Pipeline) append(ctx context.Context, record audit.Record) error {
	if err := p.enter(); err != nil {
		return err
	}
	defer p.requests.Done()
	return p.stores.Recorder.Append(ctx, record)
}
