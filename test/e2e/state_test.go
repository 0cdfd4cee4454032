package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestABadRecordKeepsNoTokenAlive(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		token := f.CreateToken("--name", "ann")
		f.Write("state/tokens/stray.json", `{"version":1,"rec`)
		f.Cordon("run", "--token", token, "--", "true").Want(t, 0)
		f.Cordon("token", "list").Want(t, 0, "ann", "warning", "stray.json")
		f.Cordon("token", "revoke", "ann").Want(t, 0, "stray.json")
		if refused := f.Result("--token", token, "--", "true").Error; refused == nil ||
			refused.Kind != supervisor.KindUnauthenticated {
			t.Errorf("the revoked token got %v", refused)
		}
	})
}

func TestATokenThatCannotBePrintedIsNotKept(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Finish(f.Unconfined("bash", "-c", "exec cordon token create --name ann >/dev/full")).Want(t, 104, "no space left")
	f.Cordon("token", "list").Want(t, 0, "there are none")
}

func TestRevokingATokenWithdrawsItsRequests(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	id := f.Result("--token", f.CreateToken("--name", "ann"), "-c", needsApproval).ApprovalID
	f.Cordon("approvals", "preview", id).Want(t, 0, "adds 1 file")
	f.Cordon("token", "revoke", "ann").Want(t, 0)
	f.Cordon("approvals", "preview", id).Want(t, 104, "there is no approval")
}

func TestAnApprovalsFileHoldsNoPassword(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	const password = "hunter2hunter2"
	script := "true --password=" + password + "; " + needsApproval
	id := f.Result("-c", script).ApprovalID
	f.Cordon("approvals", "preview", id).Want(t, 0, password, "adds 1 file")
	f.Cordon("approvals", "approve", id).Want(t, 0, password)

	files, err := filepath.Glob(f.Path("state/approvals/*"))
	if err != nil || len(files) != 1 {
		t.Fatalf("got %v, %v", files, err)
	}
	if stored, err := os.ReadFile(files[0]); err != nil || strings.Contains(string(stored), password) {
		t.Errorf("the file holds %s, %v", stored, err)
	}
	f.Cordon("run", "-c", script).Want(t, 0)
}
