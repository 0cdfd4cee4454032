package changeset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

var ann, ben = Actor{Name: "ann", PrincipalID: "ann"}, Actor{Name: "ben", PrincipalID: "ben"}

type fixture struct {
	*testenv.Env
	store *Store
	stage *Stage
}

// newFixture returns a session of ann's that holds an empty set.
func newFixture(t *testing.T, config string, isPreview bool) fixture {
	f := fixture{Env: testenv.New(t, config)}
	f.store = NewStore(f.Policy.Config, f.Recorder, f.Logger, f.Now)
	f.stage = f.store.NewStage(&auth.Principal{ID: "ann", Name: "ann", Policy: f.Policy}, "", isPreview)
	testenv.Check(t, f.stage.Open(t.Context()))
	t.Cleanup(f.release)
	return f
}

// write stages a new file in the workspace, as the overlay would.
func (f fixture) write(name, text string) {
	f.T.Helper()
	layer, err := f.stage.Layer(f.Policy.Workspace)
	testenv.Check(f.T, err)
	testenv.Check(f.T, os.WriteFile(filepath.Join(layer, "upper", name), []byte(text), 0o644))
}

func (f fixture) release() { testenv.Check(f.T, f.stage.Release(context.Background(), stage.Rules{})) }

func (f fixture) isOnHost(name string) bool {
	_, err := os.Stat(filepath.Join(f.Policy.Workspace, name))
	return err == nil
}

func (f fixture) wantStatuses(want string) {
	f.T.Helper()
	var statuses []string
	for _, record := range f.Records(audit.Stage) {
		statuses = append(statuses, record.Status)
	}
	if got := strings.Join(statuses, " "); got != want {
		f.T.Errorf("the log has %q, want %q", got, want)
	}
}

func TestASetIsReachedOnlyByItsOwnerAndTheOperator(t *testing.T) {
	f := newFixture(t, "", false)
	f.write("file", "new")
	f.release()
	for actor, want := range map[Actor]int{ann: 1, Operator(): 1, ben: 0, {}: 0} {
		sets, err := f.store.List(t.Context(), actor)
		testenv.Check(t, err)
		_, err = f.store.Diff(t.Context(), actor, f.stage.ID(), nil, nil)
		if len(sets) != want || failure.Is(err, failure.NotFound) != (want == 0) {
			t.Errorf("%+v lists %d sets, and its diff gives %v", actor, len(sets), err)
		}
	}
}

func TestApplyUnchangedRefusesASetThatChanged(t *testing.T) {
	f := newFixture(t, "", false)
	f.write("shown", "")
	apply := func(meanwhile func()) error {
		_, fingerprint, err := f.store.Describe(t.Context(), ann, f.stage.ID(), nil)
		testenv.Check(t, err)
		meanwhile()
		f.release()
		_, err = f.store.ApplyUnchanged(t.Context(), ann, f.stage.ID(), fingerprint, nil)
		return err
	}
	if err := apply(func() { f.write("slipped-in", "") }); !failure.Is(err, failure.Conflict) || f.isOnHost("shown") {
		t.Fatalf("got %v", err)
	}
	if err := apply(func() {}); err != nil || !f.isOnHost("slipped-in") {
		t.Errorf("the control gave %v", err)
	}
	f.wantStatuses("begun applying error applying applied")
}

func TestNothingIsAppliedWithoutARecord(t *testing.T) {
	f := newFixture(t, "", false)
	f.write("file", "")
	f.release()
	f.HoldLock(audit.FileName)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.store.Apply(ctx, ann, f.stage.ID(), nil); !failure.Is(err, failure.Audit) || f.isOnHost("file") {
		t.Errorf("got %v", err)
	}
}

func TestAHeldSetIsRequestedFromItsSession(t *testing.T) {
	f := newFixture(t, "", false)
	f.write("file", "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	discarded := make(chan error)
	go func() { discarded <- f.store.Discard(ctx, Operator(), f.stage.ID()) }()
	testenv.Eventually(t, "the request", func() bool {
		requested, err := f.store.IsReleaseRequested(f.stage.ID())
		return err == nil && requested
	})
	cancel()
	if err := <-discarded; !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
	if requested, err := f.store.IsReleaseRequested(f.stage.ID()); requested || err != nil {
		t.Errorf("afterwards: %t, %v", requested, err)
	}
}

func TestASessionTakesItsSetBackOrStartsAnother(t *testing.T) {
	f := newFixture(t, "", false)
	f.write("file", "")
	first := f.stage.ID()
	f.release()

	// While another process has taken the set, the session neither gets it nor starts a second one.
	taken, err := f.store.sets.Open(first)
	testenv.Check(t, err)
	testenv.Check(t, taken.Take())
	if err := f.stage.Open(t.Context()); !failure.Is(err, failure.Conflict) || f.stage.IsHeld() {
		t.Fatalf("got %v", err)
	}
	taken.Close()
	if err := f.stage.Open(t.Context()); err != nil || f.stage.ID() != first {
		t.Fatalf("it has %s in place of %s: %v", f.stage.ID(), first, err)
	}

	f.release()
	testenv.Check(t, f.store.Discard(t.Context(), ann, first))
	if err := f.stage.Open(t.Context()); err != nil || f.stage.ID() == first {
		t.Fatalf("after a discard it has %s: %v", f.stage.ID(), err)
	}
	f.release()
	f.wantStatuses("begun discarding discarded begun unused")
}

func TestAPreviewLeavesNoSetAndNoRecord(t *testing.T) {
	f := newFixture(t, "", true)
	f.write("file", "")
	if err := f.store.Check(t.Context(), Operator(), f.stage.ID()); !failure.Is(err, failure.NotFound) {
		t.Errorf("the operator can reach it: %v", err)
	}
	f.release()
	if _, err := f.store.sets.Open(f.stage.ID()); !errors.Is(err, stage.ErrNotFound) {
		t.Errorf("after its release: %v", err)
	}
	f.wantStatuses("")
}

func TestASingleFileIsNotWrittenBehindTheStagesBack(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	testenv.Check(t, os.WriteFile(file, nil, 0o644))
	for _, isPreview := range []bool{false, true} {
		mounts := []sandbox.Mount{{Path: file, Writable: true}}
		err := newFixture(t, "", isPreview).stage.AddLayers(mounts, func(string) bool { return true })
		if isPreview && (err != nil || mounts[0].Writable) || !isPreview && err == nil {
			t.Errorf("preview %t: got %+v, %v", isPreview, mounts, err)
		}
	}
}

func TestAJobIsEndedForItsSizeAndTheNextCanStillDelete(t *testing.T) {
	f := newFixture(t, "stage: {max_size: 1M}", false)
	use := f.stage.Use(stage.Rules{}, true)
	ctx, end := context.WithCancelCause(t.Context())
	stop := use.Watch(end)
	f.write("large", strings.Repeat("x", 2<<20))
	<-ctx.Done()
	stop()
	if status, err := use.Status(); !failure.Is(context.Cause(ctx), failure.StageFull) || !status.IsTooLarge {
		t.Errorf("it ended with %v; got %+v, %v", context.Cause(ctx), status, err)
	}
	if status, err := f.stage.Use(stage.Rules{}, true).Status(); err != nil || status.IsTooLarge {
		t.Errorf("the next job: %+v, %v", status, err)
	}
}

func TestSummarize(t *testing.T) {
	many := []Change{{"a b", "added"}}
	for i := range 6 {
		many = append(many, Change{fmt.Sprint(i), "deleted"})
	}
	for want, files := range map[string][]Change{
		"changes no file":    nil,
		"changes 1 file (a)": {{"a", "changed"}},
		"deletes 6 files (0, 1, 2, 3, 4, ...), adds 1 ('a b')": many,
	} {
		if got := Summarize(files); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
