package pipeline

import (
	"fmt"
	"os"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/sandbox/supervisor/internal/share"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func TestIdleSessionsKeepToTheirDescriptors(t *testing.T) {
	f := newFixture(t, "server: {spare_sandboxes: 0}\nnetwork: {allow: [example.com]}\nlimits: {cpus: 1}\n")
	// use leaves a session with a gate, a spare process and a helper.
	use := func(session int) {
		call := operator
		call.Session = fmt.Sprint(session)
		_, _, written := f.pipeline.File(t.Context(), call, fileop.Request{Op: fileop.Write, Path: "file", Overwrite: true})
		if ran := f.run(call, script("true")); ran.Status != result.Success || written.Status != result.Success {
			t.Fatalf("%+v and %+v", ran, written)
		}
	}
	open := func() int64 {
		entries, err := os.ReadDir("/proc/self/fd")
		testenv.Check(t, err)
		return int64(len(entries))
	}
	// settled waits until the clean-up after the last call has ended.
	settled := func() (count int64) {
		same := 0
		testenv.Eventually(t, "the count to settle", func() bool {
			if now := open(); now != count {
				count, same = now, 0
			}
			same++
			return same > 10
		})
		return count
	}
	use(0)
	before, budgetBefore := settled(), f.pipeline.ledger.Used()[share.Descriptors]
	const sessions = 3
	for i := range sessions {
		use(1 + i)
	}
	budget := f.pipeline.ledger.Used()[share.Descriptors] - budgetBefore
	testenv.Eventually(t, fmt.Sprint("the sessions to keep at most ", budget, " descriptors"),
		func() bool { return settled()-before <= budget })
	// The control is that the count sees the sessions.
	used := settled() - before
	if used < budget/4 {
		t.Errorf("the sessions keep %d descriptors, of %d", used, budget)
	}
}
