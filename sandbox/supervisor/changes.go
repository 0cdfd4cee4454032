package supervisor

import (
	"context"
	"io"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/changeset"
)

// A ChangeSet is what the commands of one session have staged.
type ChangeSet struct {
	ID string `json:"changes_id"`
	// State is "staged", "live" while a session has it, or "interrupted" after an apply that did not end.
	State     string `json:"state"`
	User      string `json:"user"`
	Session   string `json:"session,omitempty"`
	Workspace string `json:"workspace"`
	// Commands are the first few that ran.
	Commands []string `json:"commands"`
	audit.Changes
	Size    int64     `json:"size_bytes"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Problem says why the set could not be read in full.
	Problem string `json:"problem,omitempty"`
}

// A Change is a file that a set has "added", "changed" or "deleted".
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// LeftOut is a staged path that is never applied.
type LeftOut struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// A ChangeReport lists what applying a set would do.
type ChangeReport struct {
	ID        string `json:"changes_id"`
	Workspace string `json:"workspace"`
	audit.Changes
	// Files has paths relative to the workspace where they lie in it. A directory's ends with a slash.
	Files   []Change  `json:"files"`
	LeftOut []LeftOut `json:"left_out,omitempty"`
}

// Applied says what an apply did. With nothing Remaining, the set is gone.
type Applied struct {
	ID        string        `json:"changes_id"`
	Changes   audit.Changes `json:"applied"`
	Remaining audit.Changes `json:"remaining"`
	LeftOut   []LeftOut     `json:"left_out,omitempty"`
}

func newChangeSet(s changeset.Summary) ChangeSet { return ChangeSet(s) }

func newLeftOut(omissions []stage.Omission) (list []LeftOut) {
	for _, o := range omissions {
		list = append(list, LeftOut{Path: o.Path, Reason: o.Reason})
	}
	return list
}

func newChangeReport(r changeset.Report) ChangeReport {
	files := convert(r.Files, func(c changeset.Change) Change { return Change(c) })
	return ChangeReport{r.ID, r.Workspace, r.Changes, files, newLeftOut(r.LeftOut)}
}

func newApplied(a changeset.Applied) Applied {
	return Applied{a.ID, a.Changes, a.Remaining, newLeftOut(a.LeftOut)}
}

// Summary describes the changes in one line, with the first paths of each kind:
// "deletes 312 files (a, b, c, d, e, ...), changes 2 (f, g)".
func (r ChangeReport) Summary() string {
	return changeset.Summarize(convert(r.Files, func(c Change) changeset.Change { return changeset.Change(c) }))
}

// ListChanges lists the principal's sets, newest first.
func (c Caller) ListChanges(ctx context.Context) ([]ChangeSet, error) {
	sets, err := c.pipeline.ListChanges(ctx, c.call)
	return convert(sets, newChangeSet), callerError(err)
}

// DiffChanges is [Registry.DiffChangeSet] for one of the principal's own sets.
//
// An empty id means the session's set. In a session that never had one, it means the workspace's
// newest set that belongs to no other session. Paths may be relative to the workspace.
func (c Caller) DiffChanges(ctx context.Context, id string, paths []string, patch io.Writer) (ChangeReport, error) {
	report, err := c.pipeline.DiffChanges(ctx, c.call, id, paths, patch)
	return newChangeReport(report), callerError(err)
}

// ApplyChanges is [Registry.ApplyChangeSet] for one of the principal's own sets, as far as stage.apply
// allows. An approval holds for just the changes that it described. Id and paths are as for DiffChanges.
func (c Caller) ApplyChanges(ctx context.Context, id string, paths []string) (Applied, Result) {
	applied, result := c.pipeline.ApplyChanges(ctx, c.call, id, paths)
	return newApplied(applied), newResult(result)
}

// DiscardChanges throws away one of the principal's own sets, and returns its id. It takes
// the write permission. An empty id is as for DiffChanges.
func (c Caller) DiscardChanges(ctx context.Context, id string) (string, error) {
	id, err := c.pipeline.DiscardChanges(ctx, c.call, id)
	return id, callerError(err)
}

// ChangeSets lists every principal's sets, newest first.
func (g *Registry) ChangeSets() ([]ChangeSet, error) {
	sets, err := g.stores.Changes.List(context.Background(), changeset.Operator())
	return convert(sets, newChangeSet), registryError(err)
}

// NewestChangeSet returns the id of the newest set with something in it that stages dir, or a directory above it.
func (g *Registry) NewestChangeSet(dir string) (string, error) {
	skipNone := func(changeset.Summary) bool { return false }
	id, err := g.stores.Changes.Newest(context.Background(), changeset.Operator(), dir, skipNone)
	return id, registryError(err)
}

// DiffChangeSet reports the changes at and beneath the absolute paths, or all if there are none.
// If patch is not nil, it gets a unified diff that "git apply" accepts in the workspace.
func (g *Registry) DiffChangeSet(id string, paths []string, patch io.Writer) (ChangeReport, error) {
	report, err := g.stores.Changes.Diff(context.Background(), changeset.Operator(), id, paths, patch)
	return newChangeReport(report), registryError(err)
}

// ApplyChangeSet carries the changes at and beneath the absolute paths, or all, over to the host.
// If the host has changed one of those paths, it changes nothing. A session that has the set
// gives it up if no command is running, and gets a new sandbox.
func (g *Registry) ApplyChangeSet(id string, paths []string) (Applied, error) {
	applied, err := g.stores.Changes.Apply(context.Background(), changeset.Operator(), id, paths)
	return newApplied(applied), registryError(err)
}

// ResumeChangeSet completes an apply that was interrupted.
func (g *Registry) ResumeChangeSet(id string) (Applied, error) {
	applied, err := g.stores.Changes.Resume(context.Background(), changeset.Operator(), id)
	return newApplied(applied), registryError(err)
}

// RollBackChangeSet undoes an apply that was interrupted, and leaves its changes staged.
func (g *Registry) RollBackChangeSet(id string) error {
	return registryError(g.stores.Changes.RollBack(context.Background(), changeset.Operator(), id))
}

// DiscardChangeSet throws a set away.
func (g *Registry) DiscardChangeSet(id string) error {
	return registryError(g.stores.Changes.Discard(context.Background(), changeset.Operator(), id))
}
