// Package changeset manages the sets of staged changes: which one a session is
// writing to, who may see one, and applying or discarding one with an audit record.
//
// Package stage has the format of a set, and the work on its files.
package changeset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/internal/store"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/gitsettings"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

// previewOwner owns the sets of previews, which no caller and no listing sees.
const previewOwner = "preview"

// ErrBusy says that a set cannot be applied or discarded, because a command may still write to it.
var ErrBusy = failure.New(failure.Conflict, "a command is still running in the staged set: wait for it, or end it")

// An Actor is who looks at a set or acts on it.
type Actor struct {
	// Name is the user in the log.
	Name string
	// PrincipalID is the owner of the sets that the actor can reach.
	PrincipalID string
	isOperator  bool
}

// Operator returns the actor that reaches every principal's sets.
func Operator() Actor { return Actor{Name: policy.SystemUser(), isOperator: true} }

func (a Actor) reaches(info stage.Info) bool {
	return info.OwnerID != previewOwner && (a.isOperator || info.OwnerID == a.PrincipalID)
}

// A Store holds the sets of a state directory. It is safe for concurrent use.
type Store struct {
	config *policy.Config
	sets   stage.Store
	// releaseRequests has a record for each set that a process is waiting for a session to release.
	releaseRequests store.Store[bool]
	recorder        *recorder.Recorder
	logger          *slog.Logger
	now             func() time.Time
}

// NewStore returns the store in the configuration's state directory.
func NewStore(c *policy.Config, rec *recorder.Recorder, logger *slog.Logger, now func() time.Time) *Store {
	return &Store{
		config: c, sets: stage.Store{StateDir: c.StateDir},
		releaseRequests: store.Store[bool]{StateDir: c.StateDir, Name: "wanted", Now: now},
		recorder:        rec, logger: logger, now: now,
	}
}

// Rules returns what a tracker keeps from being applied, or from being shown in a diff.
func Rules(t *pathguard.Tracker) stage.Rules {
	return stage.Rules{
		Protected: func(path string, staged stage.Staged) bool { return t.Withholds(path, staged) },
		Masked:    t.Hides,
	}
}

// freshRules scans a set's directories for what is masked and protected now.
func (s *Store) freshRules(info stage.Info) (stage.Rules, error) {
	p, err := s.config.PolicyWithoutMounts(info.Workspace, info.Profile)
	if err != nil {
		return stage.Rules{}, err
	}
	hostSettings, err := gitsettings.Host(p)
	if err != nil {
		return stage.Rules{}, err
	}
	tracker := pathguard.New(pathguard.Options{
		Rules: authz.PathRules(p.Guarded), StateDir: s.config.StateDir, Logger: s.logger,
	})
	tracker.SetHostSettings(hostSettings)
	for _, dir := range info.Dirs {
		if err := tracker.Add(pathguard.Root{Path: dir, Writable: true, Scan: true}); err != nil {
			return stage.Rules{}, err
		}
	}
	// No job has run under this tracker, so it moves nothing.
	if _, err := tracker.Sweep(); err != nil {
		return stage.Rules{}, err
	}
	return Rules(tracker), nil
}

func event(info stage.Info, user, status string) audit.Record {
	return audit.Record{
		Event: audit.Stage, Status: status, User: user, Command: "changes " + info.ID, ChangesID: info.ID,
		Session: output.EscapeInvalidUTF8(info.Session), Directory: output.EscapeInvalidUTF8(info.Workspace),
	}
}

// sweep removes the sets that have expired, and the empty ones that a killed cordon left.
func (s *Store) sweep(ctx context.Context) {
	swept, err := s.sets.Sweep()
	if err != nil {
		s.logger.Warn("old staged sets could not be removed; the next sweep tries again", "error", err)
	}
	for _, info := range swept {
		status := "expired"
		if info.Unused {
			status = "unused"
		}
		if info.OwnerID != previewOwner {
			s.recorder.AppendOrLog(ctx, event(info, info.OwnerName, status))
		}
	}
}

// List describes the actor's sets, newest first.
func (s *Store) List(ctx context.Context, actor Actor) ([]Summary, error) {
	return s.list(ctx, actor.reaches)
}

func (s *Store) list(ctx context.Context, include func(stage.Info) bool) ([]Summary, error) {
	s.sweep(ctx)
	withoutRules := map[string]error{}
	found, err := s.sets.List(func(info stage.Info) (stage.Rules, bool) {
		if !include(info) {
			return stage.Rules{}, false
		}
		rules, err := s.freshRules(info)
		// A listing applies nothing. Without rules it counts protected paths too, and says why.
		withoutRules[info.ID] = err
		return rules, true
	})
	summaries := make([]Summary, len(found))
	for i, summary := range found {
		summary.Err = cmp.Or(summary.Err, withoutRules[summary.ID])
		summaries[i] = newSummary(summary)
	}
	return summaries, err
}

// Newest returns the id of the actor's newest set that stages dir or a directory above
// it. It prefers one with changes, and leaves out those for which skip is true.
func (s *Store) Newest(ctx context.Context, actor Actor, dir string, skip func(Summary) bool) (string, error) {
	sets, err := s.list(ctx, func(info stage.Info) bool {
		stagesDir := slices.ContainsFunc(info.Dirs, func(staged string) bool { return safefile.Within(dir, staged) })
		return actor.reaches(info) && (info.Workspace == dir || stagesDir)
	})
	if err != nil {
		return "", err
	}
	sets = slices.DeleteFunc(sets, skip)
	if len(sets) == 0 {
		return "", failure.New(failure.NotFound, "no changes are staged for %s", dir)
	}
	i := slices.IndexFunc(sets, func(set Summary) bool { return set.Changes != audit.Changes{} })
	return sets[max(i, 0)].ID, nil
}

// open returns one of the actor's sets, which the caller closes. Another's set does not exist.
func (s *Store) open(ctx context.Context, actor Actor, id string) (*stage.Set, error) {
	s.sweep(ctx)
	set, err := s.sets.Open(id)
	if err == nil && !actor.reaches(set.Info()) {
		set.Close()
		err = fmt.Errorf("%w: %s", stage.ErrNotFound, id)
	}
	if err != nil {
		return nil, classify(id, err)
	}
	return set, nil
}

// Check returns an error unless the actor has a set with the id.
func (s *Store) Check(ctx context.Context, actor Actor, id string) error {
	set, err := s.open(ctx, actor, id)
	if err == nil {
		set.Close()
	}
	return err
}

// Diff reports a set's changes at and beneath the absolute paths, or all if there
// are none. If patch is not nil, it gets a unified diff.
func (s *Store) Diff(ctx context.Context, actor Actor, id string, paths []string, patch io.Writer) (Report, error) {
	set, err := s.open(ctx, actor, id)
	if err != nil {
		return Report{}, err
	}
	defer set.Close()
	return s.diff(set, paths, patch)
}

func (s *Store) diff(set *stage.Set, paths []string, patch io.Writer) (Report, error) {
	rules, err := s.freshRules(set.Info())
	if err != nil {
		return Report{}, err
	}
	changes, err := set.Changes(rules)
	if err == nil && patch != nil {
		err = set.Diff(patch, rules, paths...)
	}
	return newReport(set.Info(), changes, paths), classify(set.Info().ID, err)
}

// Describe returns what applying the paths of a set would do, and a fingerprint for ApplyUnchanged.
func (s *Store) Describe(ctx context.Context, actor Actor, id string, paths []string) (Report, string, error) {
	set, err := s.open(ctx, actor, id)
	if err != nil {
		return Report{}, "", err
	}
	defer set.Close()
	// The fingerprint comes first, so that it cannot cover a change that the report lacks.
	fingerprint, err := set.Fingerprint()
	if err != nil {
		return Report{}, "", err
	}
	report, err := s.diff(set, paths, nil)
	if err == nil && len(report.Files) == 0 {
		err = failure.New(failure.NotFound, "the set %s has nothing to apply there", id)
	}
	return report, fingerprint, err
}

// classify gives an error of package stage its kind, and the way to recover from it.
func classify(id string, err error) error {
	_, isConflict := errors.AsType[*stage.ConflictError](err)
	switch {
	case errors.Is(err, stage.ErrHalfApplied):
		return failure.New(failure.Conflict, "%w (`cordon changes apply %s --resume`, or --rollback)", err, id)
	case errors.Is(err, stage.ErrNotFound):
		return failure.From(err, failure.NotFound)
	case errors.Is(err, stage.ErrLive), isConflict:
		return failure.From(err, failure.Conflict)
	}
	return err
}
