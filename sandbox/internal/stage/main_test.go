package stage

import (
	"os"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/overlay"
	"github.com/cordon/cordon/sandbox/internal/reexec"
)

func TestMain(m *testing.M) {
	reexec.Dispatch(Role(), overlay.Role())
	os.Exit(m.Run())
}
