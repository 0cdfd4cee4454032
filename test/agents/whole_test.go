//go:build agents

package agents

import (
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
)

// confine makes the fixture start its agent with "cordon agent".
func (f *fixture) confine(flags ...string) {
	f.launcher = slices.Concat([]string{"cordon", "agent", f.name}, flags, []string{"--"})
}

// commands returns the text of each command that the log has seen the end of.
func (f *fixture) commands() (texts []string) {
	for _, r := range f.Records() {
		if r.Event == audit.Finish && r.Tool == "" {
			texts = append(texts, r.Command)
		}
	}
	return texts
}

func TestWholeAgentRunsHeadless(t *testing.T) {
	forEachAgentAndCaller(t, func(t *testing.T, f *fixture) {
		f.MakeRepository()
		f.confine()
		path := f.Write("ws/greeting", "hello\n")
		const first, destructive = `echo "it's $((40 + 2))"; env | grep -c _KEY`, "git reset --hard; git clean -fdx"
		done := f.carryOut(f.shell(first), f.edit(path, "hello", "goodbye"), f.shell(destructive))
		done.wantResult(0, "it's 42\n0")
		done.wantResult(2, "GIT.RESET_HARD", "cordon approvals approve")
		if keys := f.model.Keys(); !slices.Equal(keys, []string{apiKey}) {
			t.Errorf("the model got the keys %q", keys)
		}
		if got := f.commands(); !slices.Equal(got, []string{first, destructive}) {
			t.Errorf("the log has:\n%s", strings.Join(got, "\n--\n"))
		}
	})
}
