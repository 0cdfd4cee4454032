//go:build clients

// Package clients tests the servers with clients that other projects wrote. The script "run" in this directory
// installs them and runs the tests.
package clients

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
