//go:build install

// Package install tests the packages and the installation instructions, in a mount namespace that discards every
// change to the system. "make test-install" runs it.
package install

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
