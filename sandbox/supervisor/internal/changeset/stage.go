package changeset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
)

// A Stage is the set that one session's commands write to.
//
// The session opens it for each command, and releases it for the set to be applied or
// discarded. Opening it again takes the same set back, or starts a new one if that has
// gone. The session must not call Open, the methods that add layers, and Release concurrently.
type Stage struct {
	store     *Store
	principal *auth.Principal
	session   string
	// isPreview says that the set is thrown away at its release, and leaves no audit record.
	isPreview bool

	// mu is never held across I/O.
	mu sync.Mutex
	// set is nil unless the session holds it. id stays after a release.
	set *stage.Set
	id  string
	// defaultID is what "no id" has meant while the session had no set of its own.
	defaultID string
	// size is the set's, as of the end of the last job.
	size int64
	// reported has the omissions that the caller has been told of.
	reported map[stage.Omission]bool
}

// NewStage returns the stage of a principal's session, which has no set yet.
func (s *Store) NewStage(p *auth.Principal, session string, isPreview bool) *Stage {
	return &Stage{store: s, principal: p, session: session, isPreview: isPreview}
}

// IsEnabled reports whether the session's commands are to be staged.
func (st *Stage) IsEnabled() bool {
	return st.isPreview || st.principal.Policy.Config.Stage.Enabled && st.principal.MayWrite()
}

func (st *Stage) held() *stage.Set {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.set
}

func (st *Stage) hold(set *stage.Set, size int64) {
	id := set.Info().ID
	st.mu.Lock()
	defer st.mu.Unlock()
	st.set, st.id, st.size = set, id, size
}

// IsHeld reports whether the session holds its set.
func (st *Stage) IsHeld() bool { return st.held() != nil }

// ID returns the id of the session's latest set, or "" if it never had one.
func (st *Stage) ID() string {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.id
}

// IsEmpty reports whether the stage has nothing to remember.
func (st *Stage) IsEmpty() bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.set == nil && st.defaultID == ""
}

// DefaultID returns the set that a call with no id means: the session's own, or else the
// first one that was offered here. That way a repeated call does not move on to another set.
func (st *Stage) DefaultID(offered string) string {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.defaultID = cmp.Or(st.defaultID, offered)
	return cmp.Or(st.id, st.defaultID)
}

// Open makes the session hold a set.
func (st *Stage) Open(ctx context.Context) error {
	if st.IsHeld() {
		return nil
	}
	if id := st.ID(); id != "" {
		// The set can be applied or discarded until the very moment that it is taken.
		if err := st.retake(id); !errors.Is(err, stage.ErrNotFound) {
			return classify(id, err)
		}
	}
	return st.begin(ctx)
}

func (st *Stage) retake(id string) error {
	set, err := st.store.sets.Open(id)
	if err != nil {
		return err
	}
	if err := set.Take(); err != nil {
		set.Close()
		return err
	}
	// A size that is too small only gives the next job the usual cap, and not a higher one.
	size, _ := set.Size()
	st.hold(set, size)
	return nil
}

func (st *Stage) begin(ctx context.Context) error {
	p := st.principal
	origin := stage.Origin{
		OwnerID: p.ID, OwnerName: p.Name, Session: st.session,
		Workspace: p.Policy.Workspace, Profile: p.Policy.Config.Profile,
	}
	expiry := time.Duration(st.store.config.Stage.Expiry)
	if st.isPreview {
		// If cordon is killed, nobody will come for this set.
		origin.OwnerID, expiry = previewOwner, time.Second
	}
	st.store.sweep(ctx)
	set, err := st.store.sets.Create(origin, expiry)
	if err != nil {
		return err
	}
	if !st.isPreview {
		if err := st.store.recorder.Append(ctx, event(set.Info(), p.Name, "begun")); err != nil {
			defer set.Close()
			return errors.Join(err, set.Discard())
		}
	}
	st.hold(set, 0)
	return nil
}

// NoteCommand notes in the held set that a command is about to run, which also puts off its expiry.
func (st *Stage) NoteCommand(command string) error {
	set := st.held()
	return classify(set.Info().ID, set.Record(command))
}

// Layer returns the held set's layer for a directory.
func (st *Stage) Layer(dir string) (string, error) { return st.held().Layer(dir) }

// AddLayers puts the mounts for which isWritable is true behind the held set. It sorts the mounts.
func (st *Stage) AddLayers(mounts []sandbox.Mount, isWritable func(path string) bool) error {
	// An outer directory comes first, so that one layer serves it and those inside it.
	slices.SortStableFunc(mounts, func(a, b sandbox.Mount) int { return strings.Compare(a.Path, b.Path) })
	for i, m := range mounts {
		if !isWritable(m.Path) {
			continue
		}
		stat, err := safefile.Stat(m.Path)
		if err != nil {
			return err
		}
		inLayer := slices.ContainsFunc(mounts[:i], func(outer sandbox.Mount) bool {
			return outer.Layer != "" && safefile.Within(m.Path, outer.Path)
		})
		switch {
		case inLayer || stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			mounts[i].Layer, err = st.Layer(m.Path)
		case st.isPreview:
			mounts[i].Writable = false
		case st.principal.Policy.Config.Profile == profiles.CI:
			// Single files carry a step's outputs to the runner, so they are written for real.
		default:
			err = fmt.Errorf("cannot stage %s: only a directory can be an overlay, so give --rw its directory", m.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Release lets go of the held set, if there is one. Its sandboxes must be closed. The
// set stays on disk, unless nothing is in it.
func (st *Stage) Release(ctx context.Context, rules stage.Rules) error {
	st.mu.Lock()
	set := st.set
	st.set = nil
	st.mu.Unlock()
	if set == nil {
		return nil
	}
	defer set.Close()
	if st.isPreview {
		return set.Discard()
	}
	report, err := set.Changes(rules)
	if err == nil && len(report.Changes)+len(report.LeftOut) > 0 {
		return nil
	}
	if err == nil {
		err = set.Discard()
	}
	if err != nil {
		// The set stays, which loses nothing. A later sweep removes it if it is empty.
		st.store.logger.Debug("a released set was not checked for being empty", "set", set.Info().ID, "error", err)
		return nil
	}
	return st.store.recorder.Append(ctx, event(set.Info(), st.principal.Name, "unused"))
}
