//go:build agents

package agents

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon/cordon/test/agents/internal/mock"
	"github.com/cordon/cordon/test/internal/harness"
)

// apiKey is the made-up key that every agent is given.
const apiKey = "made-up-key-for-the-mock-model-0123456789"

// A fixture is a caller who has one agent on PATH, set up in a scratch home to use a mock model.
type fixture struct {
	*harness.Fixture
	*agent
	model *mock.Model
	// launcher is the start of the agent's command line. It is the agent's name, unless a test sets it to something
	// like "cordon agent claude --".
	launcher []string
	// headless and unattended start as the agent's own, and a test may change them.
	headless, unattended []string
}

func newFixture(t *testing.T, a *agent, caller harness.Caller) *fixture {
	t.Helper()
	node, err := exec.LookPath("node")
	harness.Check(t, err)
	f := &fixture{agent: a, model: mock.Start(t), launcher: []string{a.name}}
	f.headless, f.unattended = a.headless, a.unattended
	// Codex does without its helper programs if its home lies under /tmp.
	f.Fixture = harness.NewFixtureIn(t, "/var/tmp", caller)
	f.PrependPath(filepath.Join(a.prefix(), "bin"), filepath.Dir(node))
	f.Env = append(f.Env, a.keyVariable+"="+apiKey, "SHELL=/bin/bash", "LANG=C.UTF-8", "TMPDIR="+f.Mkdir("tmp"))
	a.setUp(f)
	return f
}

// forEachAgent marks the test as parallel, and runs it for each selected agent. If any agents are given, it runs only
// for those.
func forEachAgent(t *testing.T, test func(t *testing.T, a *agent), only ...*agent) {
	t.Helper()
	t.Parallel()
	agents, err := selectedAgents()
	harness.Check(t, err)
	for _, a := range agents {
		if len(only) == 0 || slices.Contains(only, a) {
			t.Run(a.name, func(t *testing.T) {
				t.Parallel()
				test(t, a)
			})
		}
	}
}

// forEachAgentAndCaller is forEachAgent with a new fixture for root, and one for an unprivileged user.
func forEachAgentAndCaller(t *testing.T, test func(t *testing.T, f *fixture), only ...*agent) {
	t.Helper()
	forEachAgent(t, func(t *testing.T, a *agent) {
		for _, caller := range harness.Callers() {
			t.Run(caller.Name, func(t *testing.T) { test(t, newFixture(t, a, caller)) })
		}
	}, only...)
}

// command returns the launcher with the arguments, as a command of the caller's in the workspace.
func (f *fixture) command(args ...string) *exec.Cmd {
	// env looks for the program on the fixture's PATH, where exec would look on the test's.
	cmd := f.Unconfined("/usr/bin/env", slices.Concat(f.launcher, args)...)
	// A process that the agent left behind would otherwise hold its output open.
	cmd.WaitDelay = time.Second
	// Some agents run as a child of the process that was started, and would outlive a timeout that killed only that.
	cmd.SysProcAttr.Setpgid = true
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// headlessArguments returns the arguments that make the agent carry out the script, with the further flags.
func (f *fixture) headlessArguments(script *mock.Script, flags ...string) []string {
	return slices.Concat(f.headless, []string{script.Prompt}, f.unattended, flags)
}

// A task is a script that an agent has carried out.
type task struct {
	*mock.Script
	harness.Outcome
	t testing.TB
}

// carryOut runs the agent headless while the model takes the turns. It ends the test unless the agent gets through
// them all and exits with 0.
func (f *fixture) carryOut(turns ...mock.Turn) task {
	f.T.Helper()
	return f.carryOutWith(nil, turns...)
}

// carryOutWith is carryOut with further flags for the agent.
func (f *fixture) carryOutWith(flags []string, turns ...mock.Turn) task {
	f.T.Helper()
	script := f.model.Script(turns...)
	outcome := f.Finish(f.command(f.headlessArguments(script, flags...)...))
	if outcome.Status != 0 || !script.Finished() {
		f.T.Fatalf("%s ended with status %d, after %d requests and these results: %+v\nstdout: %s\nstderr: %s",
			f.name, outcome.Status, len(f.model.Requests()), script.Results(), outcome.Stdout, outcome.Stderr)
	}
	return task{script, outcome, f.T}
}

// wantResult checks that the result of the turn, counted from 0, has each of the texts. It returns the result.
func (k task) wantResult(turn int, texts ...string) mock.Result {
	k.t.Helper()
	results := k.Results()
	if turn >= len(results) {
		k.t.Fatalf("turn %d has no result: %+v", turn, results)
	}
	for _, text := range texts {
		if !strings.Contains(results[turn].Text, text) {
			k.t.Errorf("the result of turn %d does not have %q: %.3000s", turn, text, results[turn].Text)
		}
	}
	return results[turn]
}

// homeInUse reports whether any process has the fixture's home in its environment.
func (f *fixture) homeInUse() bool {
	paths, err := filepath.Glob("/proc/[0-9]*/environ")
	harness.Check(f.T, err)
	return slices.ContainsFunc(paths, func(path string) bool {
		environment, _ := os.ReadFile(path) // A process that has just ended has none.
		return strings.Contains(string(environment), "HOME="+f.Home+"\x00")
	})
}
