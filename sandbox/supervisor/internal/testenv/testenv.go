// Package testenv gives the supervisor's unit tests a policy in temporary directories, a clock and a log.
package testenv

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

// An Env is one test's surroundings.
type Env struct {
	T        testing.TB
	Policy   *policy.Policy
	Recorder *recorder.Recorder
	Logger   *slog.Logger

	mu     sync.Mutex
	offset time.Duration
	logged bytes.Buffer
}

// New returns an environment with an empty workspace and home, and the given configuration text.
func New(t testing.TB, config string) *Env {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	Check(t, os.WriteFile(file, []byte("version: 1\n"+config), 0o600))
	p, err := policy.Load(policy.Options{Workspace: t.TempDir(), ConfigFile: file,
		Environ: []string{"HOME=" + t.TempDir()}})
	Check(t, err)
	e := &Env{T: t, Policy: p}
	e.Logger = slog.New(slog.NewTextHandler(logWriter{e}, nil))
	e.Recorder = recorder.New(p.Config, nil, e.Logger)
	t.Cleanup(func() { Check(t, e.Recorder.Close()) })
	return e
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Now is a clock that runs ahead of the real one by all that was given to Advance.
func (e *Env) Now() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Now().Add(e.offset)
}

// Advance moves the clock on.
func (e *Env) Advance(d time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.offset += d
}

type logWriter struct{ env *Env }

func (w logWriter) Write(p []byte) (int, error) {
	w.env.mu.Lock()
	defer w.env.mu.Unlock()
	return w.env.logged.Write(p)
}

// Logged returns what Logger has been given.
func (e *Env) Logged() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.logged.String()
}

// State returns a path in the state directory.
func (e *Env) State(names ...string) string {
	return filepath.Join(append([]string{e.Policy.StateDir}, names...)...)
}

// Records returns the audit records of one event, oldest first.
func (e *Env) Records(event audit.Event) (records []audit.Record) {
	e.T.Helper()
	data, err := os.ReadFile(e.State(audit.FileName))
	if !os.IsNotExist(err) {
		Check(e.T, err)
	}
	for line := range bytes.Lines(data) {
		var record audit.Record
		Check(e.T, json.Unmarshal(line, &record))
		if record.Event == event {
			records = append(records, record)
		}
	}
	return records
}

// HoldLock takes the flock on a path of the state directory, as a stopped cordon would have it,
// until release is called.
func (e *Env) HoldLock(name string) (release func()) {
	e.T.Helper()
	f, err := os.Open(e.State(name))
	Check(e.T, err)
	Check(e.T, unix.Flock(int(f.Fd()), unix.LOCK_EX))
	release = sync.OnceFunc(func() { Check(e.T, errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_UN), f.Close())) })
	e.T.Cleanup(release)
	return release
}

// Break makes every use of a subdirectory of the state directory fail, with an error that
// is not "no such file", until repair is called.
func (e *Env) Break(name string) (repair func()) {
	e.T.Helper()
	path, aside := e.State(name), e.State(name+".aside")
	Check(e.T, os.WriteFile(aside, nil, 0o600))
	exchange := func() { Check(e.T, unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, aside, unix.RENAME_EXCHANGE)) }
	exchange()
	repair = sync.OnceFunc(func() {
		exchange()
		Check(e.T, os.Remove(aside))
	})
	e.T.Cleanup(repair)
	return repair
}

// Eventually waits for a condition. Only a hang makes it give up.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// WithoutDescriptors calls do while this process can open no file. The test must not be a parallel one.
func WithoutDescriptors(t testing.TB, do func()) {
	t.Helper()
	var limit unix.Rlimit
	Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}))
	defer func() { Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	do()
}
