//go:build agents

package agents

import (
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/agents/internal/mock"
	"github.com/cordon/cordon/test/internal/harness"
)

// This is the control for the lane: without cordon, an agent's commands run on the host and can read its key.
func TestPlainAgentRunsHeadless(t *testing.T) {
	forEachAgent(t, func(t *testing.T, a *agent) {
		f := newFixture(t, a, harness.UnprivilegedUser())
		path := f.Write("ws/greeting", "hello\n")
		done := f.carryOut(
			f.shell("echo key=$"+f.keyVariable+" interfaces=$(grep -c : /proc/net/dev) sum=$((40 + 2))"),
			f.read(path),
			f.edit(path, "hello", "goodbye"),
			func(last mock.Result) mock.Reply { return mock.Reply{Text: "edited: " + last.Text} },
		)
		done.wantResult(0, "key="+apiKey, "interfaces=1 ", "sum=42")
		done.wantResult(1, "hello")
		done.Want(t, 0, "edited: "+strings.Fields(done.wantResult(2).Text)[0])
		if got := f.Read("ws/greeting"); got != "goodbye\n" {
			t.Errorf("after the edit the file has %q", got)
		}
		if !done.Offered(f.shellTool) {
			t.Errorf("%s was not offered", f.shellTool)
		}
		if keys := f.model.Keys(); !slices.Equal(keys, []string{apiKey}) {
			t.Errorf("the model got the keys %q", keys)
		}
	})
}

func TestPlainAgentRunsInATerminal(t *testing.T) {
	forEachAgent(t, func(t *testing.T, a *agent) {
		f := newFixture(t, a, harness.Self())
		window := f.openTerminal(slices.Concat(f.interactive, f.unattended)...)
		window.shows(f.ready)
		window.carryOut(f.shell("echo sum=$((40 + 2))")).wantResult(0, "sum=42")
		window.shows(mock.Done)
		window.carryOut(f.shell("echo sum=$((40 + 3))")).wantResult(0, "sum=43")
	})
}
