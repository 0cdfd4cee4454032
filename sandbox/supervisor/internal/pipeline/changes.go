package pipeline

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/vet"
)

// In this file, an empty id means what it does to session.Session.FindChangeSet, and a path may be
// relative to the workspace.

func absolute(p *policy.Policy, paths []string) []string {
	all := make([]string, len(paths))
	for i, path := range paths {
		all[i] = p.Absolute(path)
	}
	return all
}

// ListChanges lists the principal's sets, newest first.
func (p *Pipeline) ListChanges(ctx context.Context, call Call) (sets []changeset.Summary, _ error) {
	err := p.inSession(ctx, call, auth.Read, "list_changes", func(ctx context.Context, s *session.Session) (err error) {
		sets, err = p.stores.Changes.List(ctx, s.Actor())
		return err
	})
	return sets, err
}

// DiffChanges reports the changes in one of the principal's sets.
func (p *Pipeline) DiffChanges(
	ctx context.Context, call Call, id string, paths []string, patch io.Writer,
) (report changeset.Report, _ error) {
	err := p.inSession(ctx, call, auth.Read, "diff_changes", func(ctx context.Context, s *session.Session) error {
		id, err := s.FindChangeSet(ctx, id)
		if err == nil {
			report, err = p.stores.Changes.Diff(ctx, s.Actor(), id, absolute(s.Principal.Policy, paths), patch)
		}
		return err
	})
	return report, err
}

// DiscardChanges throws one of the principal's sets away, and returns its id.
func (p *Pipeline) DiscardChanges(ctx context.Context, call Call, id string) (string, error) {
	err := p.inSession(ctx, call, auth.Write, "discard_changes",
		func(ctx context.Context, s *session.Session) (err error) {
			ctx, cancel := withSetupDeadline(ctx, maxSetup)
			defer cancel()
			id, err = s.FindChangeSet(ctx, id)
			if err != nil {
				return err
			}
			if err := p.sessions.ReleaseChangeSet(ctx, id); err != nil {
				return err
			}
			// An empty set has gone with its release.
			if err := p.stores.Changes.Discard(ctx, s.Actor(), id); !errors.Is(err, stage.ErrNotFound) {
				return err
			}
			return nil
		})
	return id, err
}

// ApplyChanges carries one of the principal's sets over to the host, as far as stage.apply allows.
func (p *Pipeline) ApplyChanges(
	ctx context.Context, call Call, id string, paths []string,
) (changeset.Applied, result.Result) {
	op := &applyOperation{pipeline: p, id: id, paths: paths}
	res := p.perform(ctx, newRequest(call, op.text()), op)
	return op.applied, res
}

type applyOperation struct {
	pipeline *Pipeline
	// subject resolves id and paths, and sets fingerprint.
	id          string
	paths       []string
	fingerprint string
	applied     changeset.Applied
}

// timeout allows for a large set, which takes a while to describe.
func (*applyOperation) timeout(*policy.Policy) time.Duration { return maxSetup }

func (op *applyOperation) text() string {
	return output.Truncate(vet.Quote(append([]string{"apply_changes", op.id}, op.paths...)), recorder.MaxCommand)
}

func (op *applyOperation) subject(ctx context.Context, r *request) (authz.Subject, error) {
	p := r.principal.Policy
	r.result.Cwd = p.Workspace
	if !authz.MayApply(r.principal) {
		// Evaluate refuses it whatever the set holds, so the set is not worth reading.
		return authz.Apply{}, nil
	}
	id, err := r.session.FindChangeSet(ctx, op.id)
	if err != nil {
		return nil, err
	}
	// A process could go on writing through a shared mapping, which no fingerprint would show.
	if op.pipeline.sessions.IsChangeSetInUse(id) {
		return nil, changeset.ErrBusy
	}
	paths := absolute(p, op.paths)
	report, fingerprint, err := op.pipeline.stores.Changes.Describe(ctx, r.session.Actor(), id, paths)
	if err != nil {
		return nil, err
	}
	op.id, op.paths, op.fingerprint = id, paths, fingerprint
	r.result.ChangesID, r.result.Command = id, op.text()
	return authz.Apply{Summary: changeset.Summarize(report.Files), Fingerprint: fingerprint}, nil
}

func (op *applyOperation) describe(r *request, a *approval.Record) { a.Command = r.result.Command }

func (op *applyOperation) reserve(ctx context.Context, _ *request) error {
	return op.pipeline.sessions.ReleaseChangeSet(ctx, op.id)
}

func (op *applyOperation) act(_, setup context.Context, r *request) {
	var err error
	op.applied, err = op.pipeline.stores.Changes.ApplyUnchanged(setup, r.session.Actor(), op.id, op.fingerprint, op.paths)
	r.result.Status, r.result.Changes = result.Success, &op.applied.Changes
	if err != nil {
		r.result.Fail(failure.From(err, failure.Storage))
	}
}
