package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/reexec"
	"github.com/cordon/cordon/sandbox/internal/stage"
)

// withoutInit names the variable that makes TestMain call reportWithoutInit in place of Init.
const withoutInit = "CORDON_TEST_WITHOUT_INIT"

// reportWithoutInit prints what a program that never calls Init can do, and exits.
func reportWithoutInit() {
	_, err := Open(HostOptions{})
	fmt.Printf("stage helper: %v; Open refused: %v",
		reexec.Dispatched(stage.Role().Name), errors.Is(err, reexec.ErrNoInit))
	os.Exit(0)
}

func TestOnlyTheStageHelperWorksWithoutInit(t *testing.T) {
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", args...)
		cmd.Dir, cmd.Env = t.TempDir(), []string{withoutInit + "=1", stage.Role().Variable + "=1"}
		out, err := cmd.Output()
		check(t, err)
		return string(out)
	}
	if got, want := run(), "stage helper: true; Open refused: true"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	// The helper has no socket, so it exits at once.
	if got := run(stage.Role().Name); got != "" {
		t.Errorf("the helper's process reached main, and printed %q", got)
	}
}
