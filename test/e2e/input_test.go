package e2e

import (
	"os"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestBinaryStdinNeedsApprovalOnlyWhereItIsRun(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	const call = `{"command": %q, "stdin": "touch ran\n#%s\n"}`

	c.CallJSON("run_bash", call, "bash", `\u0000`).Want(t, 1, "approval_required", "unverified", "NUL byte")
	c.CallJSON("run_bash", call, "cat > notes", `\u0000`).Want(t, 0)
	if f.Exists("ws/ran") || f.Read("ws/notes") != "touch ran\n#\x00\n" {
		t.Errorf("the input ran, or was changed to %q", f.Read("ws/notes"))
	}
	c.CallJSON("run_bash", call, "bash", "text").Want(t, 0)
	if !f.Exists("ws/ran") {
		t.Error("readable input did not run")
	}
}

// Cordon runs exactly the text that it checked, so it does not convert the line endings itself.
func TestCRLFScriptNeedsApprovalAndThenRunsAsInBash(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	script := f.Write("ws/script.sh", "echo one\r\necho two\r\n")
	f.Cordon("run", "--script", script).Want(t, 105, "CRLF", "dos2unix")

	inBash := f.Finish(f.Unconfined("bash", script)).Want(t, 0, "one\r\n").Stdout
	if got := f.Cordon("run", "--yes", "--script", script).Want(t, 0).Stdout; got != inBash {
		t.Errorf("got %q, and bash prints %q", got, inBash)
	}

	f.Finish(f.Unconfined("sed", "-i", `s/\r$//`, script)).Want(t, 0)
	f.Cordon("run", "--script", script).Want(t, 0, "one\ntwo\n")
}

func TestBlockedProgramDoesNotRunUnderItsVersionedName(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	tool := f.WriteProgram("tools/tool", "#!/bin/sh\necho started\n")
	if err := os.Link(tool, tool+"5.1"); err != nil {
		t.Fatal(err)
	}
	args := []string{"run", "--ro", f.Path("tools"), "-c", tool + "5.1"}
	f.Cordon(args...).Want(t, 0, "started")
	f.Configure("commands: {blocked: [" + tool + "]}")
	f.Cordon(args...).Want(t, 126, "Permission denied")
}
