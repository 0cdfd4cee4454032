package supervisor

import (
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
)

// releaseWait is how long a session in another process has to let go of a set.
const releaseWait = 3 * sweepInterval

var errStageBusy = errors.New("a command is still running in the staged set: wait for it, or end it")

// stageRules looks afresh at what is masked and protected in a set's directories.
func (g *Registry) stageRules(info stage.Info) (stage.Rules, error) {
	guarded, err := g.config.GuardedIn(info.Workspace, info.Profile)
	if err != nil {
		return stage.Rules{}, err
	}
	watch := pathguard.New(newRules(guarded), g.config.StateDir, slog.Default())
	for _, dir := range info.Dirs {
		if err := watch.Add(pathguard.Root{Path: dir, Writable: true, Scan: true}); err != nil {
			return stage.Rules{}, err
		}
	}
	_, err = watch.Sweep()
	return rulesFrom(watch), err
}

func (g *Registry) noteChanges(info stage.Info, user, status string, counts *audit.Changes, failure error) error {
	record := audit.Record{
		Event: audit.Stage, User: user, Session: legible(info.Session), Status: status, Command: "changes " + info.ID,
		Directory: legible(info.Workspace), ChangesID: info.ID, Changes: counts,
	}
	if failure != nil {
		record.Error = legible(shorten(failure.Error(), maxField))
	}
	return g.append(record)
}

func (g *Registry) sweepChanges() {
	swept, _ := g.changes.Sweep() // the next sweep tries again
	for _, info := range swept {
		if info.OwnerID != previewOwner {
			_ = g.noteChanges(info, info.OwnerName, "expired", nil, nil) // it is gone either way
		}
	}
}

// ChangeSets lists every caller's, newest first.
func (g *Registry) ChangeSets() ([]ChangeSet, error) { return g.changeSets("") }

// NewestChangeSet returns the id of the newest set with something in it that stages dir, or a folder above it.
func (g *Registry) NewestChangeSet(dir string) (string, error) {
	return g.newestChangeSet("", dir, func(ChangeSet) bool { return false })
}

func (g *Registry) newestChangeSet(owner, dir string, passOver func(ChangeSet) bool) (string, error) {
	sets, err := g.listChanges(func(info stage.Info) bool {
		return (owner == "" || info.OwnerID == owner) && (info.Workspace == dir || slices.ContainsFunc(info.Dirs, func(staged string) bool { return safefile.Within(dir, staged) }))
	})
	if sets = slices.DeleteFunc(sets, passOver); err == nil && len(sets) == 0 {
		err = fmt.Errorf("no changes are staged for %s", dir)
	}
	if err != nil {
		return "", err
	}
	// A session that has only looked around is not what anybody means.
	return sets[max(slices.IndexFunc(sets, func(s ChangeSet) bool { return s.Changes != audit.Changes{} }), 0)].ID, nil
}

func (g *Registry) changeSets(owner string) ([]ChangeSet, error) {
	return g.listChanges(func(info stage.Info) bool { return owner == "" || info.OwnerID == owner })
}

func (g *Registry) listChanges(wanted func(stage.Info) bool) ([]ChangeSet, error) {
	g.sweepChanges()
	summaries, err := g.changes.List(func(info stage.Info) (rules stage.Rules, _ bool) {
		if info.OwnerID == previewOwner || !wanted(info) {
			return rules, false
		}
		rules, _ = g.stageRules(info) // without them it counts a little more than would be applied
		return rules, true
	})
	sets := []ChangeSet{}
	for _, s := range summaries {
		set := ChangeSet{
			ID: s.ID, State: "staged", User: s.OwnerName, Session: s.Session, Workspace: s.Workspace, Commands: append([]string{}, s.Commands...),
			Changes: audit.Changes(s.Counts), Size: s.Size, Created: s.Created, Expires: s.Expires,
		}
		if s.HalfApplied {
			set.State = "interrupted"
		} else if s.Live {
			set.State = "live"
		}
		if s.Err != nil {
			set.Problem = s.Err.Error()
		}
		sets = append(sets, set)
	}
	return sets, err
}

// openChanges opens a set of the owner's, or with none of anybody's.
func (g *Registry) openChanges(owner, id string) (*stage.Set, error) {
	g.sweepChanges()
	set, err := g.changes.Open(id)
	if err == nil && (set.Info().OwnerID == previewOwner || owner != "" && set.Info().OwnerID != owner) {
		set.Close()
		return nil, fmt.Errorf("%w: %s", stage.ErrNotFound, id)
	}
	return set, err
}

// DiffChangeSet reports the changes at and beneath the absolute paths, or all. If patch
// is not nil, it gets a unified diff that "git apply" accepts in the workspace.
func (g *Registry) DiffChangeSet(id string, paths []string, patch io.Writer) (ChangeReport, error) {
	set, err := g.openChanges("", id)
	if err != nil {
		return ChangeReport{}, err
	}
	defer set.Close()
	return g.diff(set, paths, patch)
}

func (g *Registry) diff(set *stage.Set, paths []string, patch io.Writer) (ChangeReport, error) {
	rules, err := g.stageRules(set.Info())
	if err != nil {
		return ChangeReport{}, err
	}
	report, err := set.Changes(rules)
	if err == nil && patch != nil {
		err = set.Diff(patch, rules, paths...)
	}
	return newReport(set.Info(), report, paths), withRecovery(set.Info().ID, err)
}

// ApplyChangeSet carries the changes at and beneath the absolute paths, or all, over to the host.
// If the host has changed one of those paths, it changes nothing. A session that has
// the set gives it up if no command is running, and gets a new sandbox.
func (g *Registry) ApplyChangeSet(id string, paths []string) (Applied, error) {
	return g.carry("", policy.SystemUser(), id, func(set *stage.Set, rules stage.Rules) (stage.Result, error) { return set.Apply(rules, paths...) })
}

// ResumeChangeSet completes an apply that was interrupted.
func (g *Registry) ResumeChangeSet(id string) (Applied, error) {
	return g.carry("", policy.SystemUser(), id, (*stage.Set).Resume)
}

// RollBackChangeSet undoes an apply that was interrupted, and leaves its changes staged.
func (g *Registry) RollBackChangeSet(id string) error {
	return g.alter("", policy.SystemUser(), id, "rolling_back", "rolled_back", func(set *stage.Set) (*audit.Changes, error) { return nil, set.RollBack() })
}

// DiscardChangeSet throws a set away.
func (g *Registry) DiscardChangeSet(id string) error { return g.discard("", policy.SystemUser(), id) }

func (g *Registry) discard(owner, user, id string) error {
	return g.alter(owner, user, id, "discarding", "discarded", func(set *stage.Set) (*audit.Changes, error) { return nil, set.Discard() })
}

func (g *Registry) carry(owner, user, id string, apply func(*stage.Set, stage.Rules) (stage.Result, error)) (applied Applied, _ error) {
	err := g.alter(owner, user, id, "applying", "applied", func(set *stage.Set) (*audit.Changes, error) {
		rules, err := g.stageRules(set.Info())
		if err != nil {
			return nil, err
		}
		result, err := apply(set, rules)
		applied = Applied{id, audit.Changes(result.Applied), audit.Changes(result.Remaining), leftOut(result.LeftOut)}
		return &applied.Changes, err
	})
	return applied, err
}

// alter makes a change to a set, asking a session that has it to let go, and records the attempt and the outcome.
func (g *Registry) alter(owner, user, id, doing, done string, change func(*stage.Set) (*audit.Changes, error)) error {
	set, err := g.openChanges(owner, id)
	if err != nil {
		return err
	}
	defer set.Close()
	// No record, no change.
	if err := errors.Join(g.noteChanges(set.Info(), user, doing, nil, nil), g.log.Sync()); err != nil {
		return err
	}
	counts, err := change(set)
	if errors.Is(err, stage.ErrLive) && g.wanted.Update(func(tx store.Tx[bool]) error { return tx.Put(id, true) }) == nil {
		for deadline := time.Now().Add(releaseWait); errors.Is(err, stage.ErrLive) && time.Now().Before(deadline); {
			counts, err = change(set) // it waits a little for the lock
		}
		_ = g.wanted.Update(func(tx store.Tx[bool]) error { return tx.Delete(id) }) // one that stays is soon too old to count
	}
	if errors.Is(err, stage.ErrLive) {
		err = errStageBusy
	}
	if err = withRecovery(id, err); err != nil {
		done, counts = string(StatusError), nil
	}
	return errors.Join(err, g.noteChanges(set.Info(), user, done, counts, err))
}

// isWanted reports whether another process is waiting for a set.
func (g *Registry) isWanted(id string) (wanted bool) {
	_ = g.wanted.View(func(tx store.Tx[bool]) error { // mostly there is no such record
		entry, err := tx.Get(id)
		wanted = err == nil && time.Since(entry.Touched) < releaseWait
		return err
	})
	return wanted
}

func withRecovery(id string, err error) error {
	if errors.Is(err, stage.ErrHalfApplied) {
		return fmt.Errorf("%w (`cordon changes apply %s --resume`, or --rollback)", err, id)
	}
	return err
}
