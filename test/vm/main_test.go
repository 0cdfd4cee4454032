//go:build vm

// Package vm holds the tests that change host-wide settings or need systemd, and so run only in a throwaway virtual
// machine. The script "run" in this directory boots one.
package vm

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
