package secrets

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

// A fixture is a store, and a directory in which its commands keep their files.
type fixture struct {
	*testenv.Env
	store *Store
	dir   string
}

func newFixture(lifetime context.Context, t *testing.T) fixture {
	env := testenv.New(t, "")
	return fixture{env, NewStore(lifetime, Options{Learn: func(string) {}, Logger: env.Logger, Now: env.Now}), t.TempDir()}
}

// value returns the value, or else the error, of a secret that a script prints. Each run adds its pid to "runs".
func (f fixture) value(ctx context.Context, script string) string {
	argv := []string{"/bin/sh", "-c", "PATH=/usr/bin:/bin; cd '" + f.dir + "' && echo $$ >>runs; " + script}
	from := policy.SecretSource{Command: argv, Timeout: policy.Duration(time.Minute)}
	value, err := f.store.Value(ctx, f.Policy, policy.Secret{Name: "TOKEN", From: from})
	if err != nil {
		return err.Error()
	}
	return value
}

func (f fixture) runs() []string {
	text, _ := os.ReadFile(filepath.Join(f.dir, "runs")) // It is missing before the first run.
	return strings.Fields(string(text))
}

func (f fixture) awaitRun() {
	testenv.Eventually(f.T, "the command", func() bool { return len(f.runs()) > 0 })
}

func TestACommandsOutputIsKeptUntilItExpires(t *testing.T) {
	f := newFixture(t.Context(), t)
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "value-1"}, {defaultCache / 2, "value-1"}, {defaultCache / 2, "value-2"}} {
		f.Advance(step.after)
		if got := f.value(t.Context(), "echo value-$(wc -l <runs)"); got != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
	if got := f.value(t.Context(), "echo another-value"); got != "another-value" {
		t.Errorf("another command under the same name gave %q", got)
	}
}

func TestOutputThatIsNoValueIsKeptOnlyBriefly(t *testing.T) {
	for _, failing := range []string{"exit 1", "true", "printf 'please\\nlog in'"} {
		f := newFixture(t.Context(), t)
		script := "if [ $(wc -l <runs) = 1 ]; then " + failing + "; else echo the-value; fi"
		first := f.value(t.Context(), script)
		f.Advance(failureCache)
		if second := f.value(t.Context(), script); !strings.Contains(first, "not available") || second != "the-value" {
			t.Errorf("%s: got %q and then %q", failing, first, second)
		}
	}
}

func TestOneRunServesAllWhoWaitThoughTheFirstLeaves(t *testing.T) {
	f := newFixture(t.Context(), t)
	const script = "until [ -e go ]; do sleep 0.01; done; echo the-value"
	impatient, leave := context.WithCancel(t.Context())
	var first, others sync.WaitGroup
	first.Go(func() {
		if got := f.value(impatient, script); !strings.Contains(got, "has not answered yet") {
			t.Errorf("the first got %q", got)
		}
	})
	f.awaitRun()
	for range 20 {
		others.Go(func() {
			if got := f.value(t.Context(), script); got != "the-value" {
				t.Errorf("got %q", got)
			}
		})
	}
	leave()
	first.Wait()
	testenv.Check(t, os.WriteFile(filepath.Join(f.dir, "go"), nil, 0o600))
	others.Wait()
	if runs := f.runs(); len(runs) != 1 {
		t.Errorf("the command ran as %v", runs)
	}
}

func TestShuttingDownEndsTheCommandAndStartsNoOther(t *testing.T) {
	lifetime, end := context.WithCancel(t.Context())
	f := newFixture(lifetime, t)
	var waiter sync.WaitGroup
	waiter.Go(func() { f.value(t.Context(), "exec sleep 50") })
	f.awaitRun()
	end()
	f.store.Wait()
	pid, err := strconv.Atoi(f.runs()[0])
	testenv.Check(t, err)
	if unix.Kill(pid, 0) == nil {
		t.Error("the command is still running")
	}
	waiter.Wait()
	if got := f.value(t.Context(), "echo the-value"); got == "the-value" || len(f.runs()) != 1 {
		t.Errorf("a later command gave %q", got)
	}
}
