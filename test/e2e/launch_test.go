package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestFirstRunUnderAUmaskThatShutsOutTheOwner(t *testing.T) {
	for _, mask := range []string{"0277", "0777"} {
		t.Run(mask, func(t *testing.T) {
			harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
				f.Finish(f.Unconfined("bash", "-c", "umask "+mask+"; exec cordon run -c umask")).Want(t, 0, mask)
				f.Cordon("run", "-c", "echo later > ~/file; cat ~/file").Want(t, 0, "later")
			})
		})
	}
}

func TestRunShortOfDescriptorsNamesTheCause(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// With fewer than four, the dynamic loader cannot start.
		const fewest, enough = 4, 64
		for limit := fewest; limit <= enough; limit++ {
			o := f.Finish(f.Unconfined("bash", "-c", fmt.Sprintf("ulimit -n %d; exec cordon run -- echo ran", limit)))
			if o.Stdout == "ran\n" {
				if limit == fewest {
					t.Error("the lowest limit caused no shortage")
				}
				return
			}
			namesCause := strings.Contains(strings.ToLower(o.Stderr), "too many open files")
			if !namesCause || strings.Contains(o.Stderr, "not mounted") {
				t.Errorf("with a limit of %d: %s", limit, o.Stderr)
			}
		}
		t.Errorf("it did not run with %d descriptors", enough)
	})
}
