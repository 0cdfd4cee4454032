//go:build fidelity

// Package fidelity runs test suites that other projects wrote, outside a sandbox and inside, and compares the results.
// The suites come from the installed Go and Python. Run it as root, with "make test-fidelity".
package fidelity

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
