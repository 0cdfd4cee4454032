// Package test holds the black-box tests of the built binary.
//
// Run as root, they try everything both as root and as an ordinary user. The
// VM lane (see vm/run) adds a user with a delegated cgroup v2 subtree.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// binDir holds cordon and probe.
var binDir string

func TestMain(m *testing.M) {
	supervisor.Init()
	// The VM lane builds outside, where it is quick.
	if binDir = os.Getenv("CORDON_TEST_BIN"); binDir != "" {
		os.Exit(m.Run())
	}
	err := build()
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	os.RemoveAll(binDir)
	os.Exit(status)
}

func build() (err error) {
	if binDir, err = os.MkdirTemp("", "cordon-bin-"); err != nil {
		return err
	}
	// No tag and no flag: that is the build whose protections are promised.
	if out, err := exec.Command("go", "build", "-o", binDir, "../cmd/cordon", "./probe").CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	for _, name := range []string{".", "cordon", "probe"} {
		if err := os.Chmod(filepath.Join(binDir, name), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// need skips a test that this host cannot run. In CI that is a failure.
func need(t *testing.T, have bool, what string) {
	t.Helper()
	if !have && os.Getenv("CI") != "" {
		t.Fatalf("CI must provide %s", what)
	}
	if !have {
		t.Skipf("needs %s", what)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
