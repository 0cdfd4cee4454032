// Package harness is what the black-box tests of every lane share: the built binaries, the users who run them, a
// temporary home and workspace, MCP and HTTP clients, and servers on loopback.
//
// A lane calls [Main] from its TestMain. A test usually starts with [ForEachCaller] or [NewFixture].
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// BinDir is the directory that holds the cordon and probe binaries. [Main] sets it.
var BinDir string

// Main builds the binaries, runs the tests and exits. If CORDON_TEST_BIN names a directory, Main uses the binaries
// in it instead: the VM lane builds them on the host, because compiling under emulation is slow.
func Main(m *testing.M) {
	// A test that embeds the library re-executes the test binary as a sandbox's pid 1.
	supervisor.Init()

	BinDir = os.Getenv("CORDON_TEST_BIN")
	if BinDir != "" {
		os.Exit(m.Run())
	}
	status, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M) (status int, err error) {
	BinDir, err = os.MkdirTemp("", "cordon-bin-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(BinDir)

	// The build has no tag and no flag, because that is the build whose protections the manual promises.
	build := exec.Command("go", "build", "-o", BinDir, "./cmd/cordon", "./test/internal/probe")
	build.Dir, err = repoRoot()
	if err != nil {
		return 0, err
	}
	out, err := build.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("go build: %w\n%s", err, out)
	}
	// The unprivileged user must be able to run the binaries, whatever the umask is.
	for _, name := range []string{".", "cordon", "probe"} {
		if err := os.Chmod(filepath.Join(BinDir, name), 0o755); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}
