package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
)

// sizePoll is how often a running job's staged set is measured, unless measuring takes long.
const sizePoll = 100 * time.Millisecond

var errStageFull = errors.New("the staged changes are too large")

func (se *session) isStaged() bool {
	return se.isPreview || se.caller.policy.Config.Stage.Enabled && se.caller.mayWrite()
}

// openStage notes a command in the session's set, which it takes again after it was let go, or starts. It needs se.mu.
func (se *session) openStage(command string) (err error) {
	if se.stage == nil && se.stageID != "" {
		err = se.retakeStage()
	}
	if err == nil && se.stage == nil {
		err = se.beginStage()
	}
	if se.stage == nil {
		return withRecovery(se.stageID, err)
	}
	if err = errors.Join(err, se.stage.Record(command)); err != nil && len(se.boxes) == 0 {
		_ = se.leaveStage() // err says more
	}
	return err
}

// retakeStage leaves the session with no set if that has gone, as it can until the moment that it is taken.
func (se *session) retakeStage() error {
	set, err := se.supervisor.changes.Open(se.stageID)
	if err == nil {
		if err = set.Take(); err == nil {
			size, _ := set.Size() // at worst the cap is the usual one
			se.stageSize.Store(size)
			se.stage = set
			return nil
		}
		set.Close()
	}
	if errors.Is(err, stage.ErrNotFound) {
		return nil
	}
	return err
}

func (se *session) beginStage() (err error) {
	g, c := se.supervisor, se.caller
	origin := stage.Origin{OwnerID: c.id, OwnerName: c.name, Session: se.key.name, Workspace: c.policy.Workspace, Profile: c.policy.Config.Profile}
	expiry := time.Duration(g.config.Stage.Expiry)
	if se.isPreview {
		// If cordon is killed, nobody will come for it.
		origin.OwnerID, expiry = previewOwner, time.Second
	}
	g.sweepChanges()
	if se.stage, err = g.changes.Create(origin, expiry); err != nil {
		return err
	}
	se.stageSize.Store(0)
	if se.stageID = se.stage.Info().ID; se.isPreview {
		return nil
	}
	return g.noteChanges(se.stage.Info(), c.name, "begun", nil, nil)
}

// layer puts the caller's writable directories among the mounts behind the session's set. It needs se.mu.
func (se *session) layer(mounts []sandbox.Mount, isWritable func(path string) bool) error {
	// The outer first, so that one layer serves both.
	slices.SortStableFunc(mounts, func(a, b sandbox.Mount) int { return strings.Compare(a.Path, b.Path) })
	for i, m := range mounts {
		if !isWritable(m.Path) {
			continue
		}
		stat, err := safefile.Stat(m.Path)
		staged := slices.ContainsFunc(mounts[:i], func(outer sandbox.Mount) bool { return outer.Layer != "" && safefile.Within(m.Path, outer.Path) })
		switch {
		case err != nil:
		case staged || stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			mounts[i].Layer, err = se.stage.Layer(m.Path)
		case se.isPreview:
			mounts[i].Writable = false
		case se.caller.policy.Config.Profile != "ci": // whose files carry a step's outputs to the runner
			err = fmt.Errorf("cannot stage %s: only a directory can be an overlay, so give --rw its folder", m.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveStage closes the sandboxes and lets go of the set, which stays on disk unless nothing is in it. It needs se.mu.
func (se *session) leaveStage() error {
	err := se.closeBoxes()
	if se.stage == nil {
		return err
	}
	report, failure := se.stage.Changes(rulesFrom(se.watch))
	if empty := failure == nil && len(report.Changes)+len(report.LeftOut) == 0; se.isPreview {
		err = errors.Join(err, se.stage.Discard())
	} else if empty && se.stage.Discard() == nil {
		err = errors.Join(err, se.supervisor.noteChanges(se.stage.Info(), se.caller.name, "unused", nil, nil))
	}
	se.stage.Close()
	se.stage = nil
	return err
}

// release lets go of the set with that id, if the session has it and is not using it.
func (se *session) release(id string) error {
	se.mu.Lock()
	defer se.mu.Unlock()
	switch {
	case se.stage == nil || se.stageID != id:
		return nil
	case se.running > 0:
		return errStageBusy
	}
	return se.leaveStage()
}

func (se *session) stagedID() string {
	se.mu.Lock()
	defer se.mu.Unlock()
	return se.stageID
}

func rulesFrom(watch *pathguard.Tracker) stage.Rules {
	return stage.Rules{Protected: func(path string, staged stage.Staged) bool { return watch.Withholds(path, staged) }, Masked: watch.Hides}
}

// followStage notes the host's state at each path that a long job stages, by which conflicts
// are known, and ends the job if it makes the set grow past its cap. A set that is
// already too large can still be worked in, or nothing could be deleted from it.
func (r *run) followStage(j *job) (stop func()) {
	most, set, rules := cmp.Or(int64(r.config.Stage.MaxSize), math.MaxInt64), r.stage, rulesFrom(r.session.watch)
	// Deleting a file takes a little room too.
	const slack = 1 << 20
	if r.stageCap = most; r.session.stageSize.Load() > most {
		r.stageCap = r.session.stageSize.Load() + slack
	}
	most = r.stageCap
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for pause, noted := sizePoll, time.Now(); ; {
			select {
			case <-stopping:
				return
			case <-time.After(pause):
			}
			began := time.Now()
			if size, _ := set.Size(); size > most { // what moves while it is measured is seen next time
				j.end(errStageFull)
			}
			if pause = max(sizePoll, 10*time.Since(began)); time.Since(noted) > 10*pause {
				_, _ = set.Changes(rules) // as above
				noted = time.Now()
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// reportStage puts the state of the session's set in the result.
func (r *run) reportStage(stopped bool) {
	result := &r.result
	report, err := r.stage.Changes(rulesFrom(r.session.watch))
	if err != nil {
		result.ChangesID, result.Hints = r.stage.Info().ID, append(result.Hints, fmt.Sprintf("The staged changes could not be counted: %v.", err))
		return
	}
	if r.staged, result.Changes = report, new(audit.Changes(report.Counts)); len(report.Changes)+len(report.LeftOut) > 0 {
		result.ChangesID = r.stage.Info().ID
	}
	for _, left := range r.session.newOmissions(report.LeftOut) {
		result.Hints = append(result.Hints, leftOutHint(LeftOut{Path: left.Path, Reason: left.Reason}))
	}
	if r.stageCap == 0 {
		return
	}
	size, _ := r.stage.Size()
	if r.session.stageSize.Store(size); stopped || size > r.stageCap {
		result.LimitHit = "stage"
		result.fail(StatusError, CodeExecution, fmt.Sprintf("the staged changes have grown past %v (stage.max_size)", r.config.Stage.MaxSize),
			"What was written so far is still staged. Delete files, or apply or discard the changes.")
	}
}

// newOmissions returns the first few that the caller has not been told of.
func (se *session) newOmissions(all []stage.Omission) (fresh []stage.Omission) {
	se.mu.Lock()
	defer se.mu.Unlock()
	for _, left := range all {
		if len(fresh) < maxGuardHints && !se.omitted[left] {
			fresh = append(fresh, left)
		}
	}
	se.omitted = map[stage.Omission]bool{}
	for _, left := range all {
		se.omitted[left] = true
	}
	return fresh
}

func leftOutHint(left LeftOut) string {
	hint := fmt.Sprintf("%s will not be applied: %s.", left.Path, left.Reason)
	if strings.Contains(left.Reason, "protected") {
		hint += fmt.Sprintf(" The operator can allow it with `cordon changes apply --unprotect %s`.", quote(left.Path))
	}
	return hint
}
