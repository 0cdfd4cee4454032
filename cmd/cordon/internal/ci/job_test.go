package ci

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon/cordon/policy"
)

// A large home takes longer to remove than the runner takes to start the next job.
func TestHomesOutlastTheEndOfAJobWithAWorkspaceToEmpty(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	state, id := t.TempDir(), anonymous()
	id.sentinel = filepath.Join(t.TempDir(), sentinelName)
	job, err := openJob(id, state)
	check(err)
	check(os.MkdirAll(filepath.Join(job.dir, "homes", "large"), 0o700))
	step := &Step{
		Policy: &policy.Policy{StateDir: state}, Job: job, role: Server,
		claim: &claim{workspace: filepath.Join(t.TempDir(), "app"), job: id},
	}

	check(step.release())
	left, err := filepath.Glob(state + "/jobs/*/large")
	check(err)
	if len(left) != 1 {
		t.Errorf("the homes were not set aside: %v", left)
	}
	check(step.EmptyWorkspace(t.Context()))
	left, err = filepath.Glob(state + "/jobs/*")
	check(err)
	if left != nil {
		t.Errorf("left behind: %v", left)
	}
}
