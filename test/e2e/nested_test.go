package e2e

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestNestedSandboxGetsAHint(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		wantRefused(c, "unshare --user --map-root-user true", "new namespaces", "run what it wraps directly")
		wantRefused(c, "cordon run -- true", "inside its own", "without the inner cordon")
		// The inner cordon must not send the user off to change the host.
		harness.ExitOf(c.Bash("cordon run -- true")).Want(t, 103, "itself running in a cordon sandbox")
		c.WantOutput("cordon vet ls", "clean")
	})
}
