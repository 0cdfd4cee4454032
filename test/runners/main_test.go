//go:build runners

// Package runners tests the manual's CI recipes under a runner that another project wrote. The script "run" in this
// directory installs it and runs the tests.
package runners

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
