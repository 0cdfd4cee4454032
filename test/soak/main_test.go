//go:build soak

// Package soak keeps one server under load and injects failures, to find leaks and lost audit records. "make soak"
// runs it.
package soak

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
