// Package e2e holds the black-box tests that "make test" runs against the built binary.
//
// When root runs them, most tests run twice: as root and as an unprivileged user. The VM lane (test/vm/run) runs
// some of them again on cgroup v2, and adds a user with a delegated cgroup subtree.
package e2e

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
