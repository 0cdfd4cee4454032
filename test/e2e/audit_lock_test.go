package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestAuditLockThatIsNeverReleasedFailsTheCommand(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Cordon("run", "--", "true").Want(t, 0)

	// The test plays a cordon that was stopped in the middle of an append.
	log, err := os.Open(f.Path("state/audit.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if err := unix.Flock(int(log.Fd()), unix.LOCK_EX); err != nil {
		t.Fatal(err)
	}
	f.Cordon("run", "--", "touch", "ran").Want(t, 103, "audit.jsonl", "another process holds its lock")
	if f.Exists("ws/ran") {
		t.Error("a command ran without a record")
	}

	if err := unix.Flock(int(log.Fd()), unix.LOCK_UN); err != nil {
		t.Fatal(err)
	}
	f.Cordon("run", "--", "touch", "ran").Want(t, 0)
	if !f.Exists("ws/ran") {
		t.Error("the command did not run once the lock was free")
	}
	f.Cordon("audit", "verify").Want(t, 0)
}
