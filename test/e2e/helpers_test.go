package e2e

import (
	"context"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// needsApproval needs review, and does nothing but count its runs: the workspace is no repository.
const needsApproval = "echo >> runs; git reset --hard 2>/dev/null; true"

func runCount(f *harness.Fixture) int {
	if !f.Exists("ws/runs") {
		return 0
	}
	return len(f.Read("ws/runs"))
}

// startProcess returns the pid of a process that ends with the test.
func startProcess(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return strconv.Itoa(cmd.Process.Pid)
}

// withNeighbour runs test beside another job of the same session, and checks that both it and the session live on.
func withNeighbour(t *testing.T, f *harness.Fixture, c *harness.Client, test func()) {
	t.Helper()
	wait := c.Start(context.Background(), harness.Arguments{Command: "mkfifo /tmp/go; echo > ready; read -r word < /tmp/go; echo $word"})
	harness.Eventually(t, "the neighbour", func() bool { return f.Exists("ws/ready") })
	test()
	c.Output("echo unharmed > /tmp/go")
	// Under a CPU limit the neighbour has one of its own, which may slow it.
	if result := wait(); result == nil || result.Stdout != "unharmed\n" || result.LimitHit != "" && result.LimitHit != "cpu" {
		t.Errorf("the neighbour ended with %+v", result)
	}
}

func wantLimit(t *testing.T, result supervisor.Result, limit, stdout, hint string) {
	t.Helper()
	if result.LimitHit != limit || result.Stdout != stdout || !strings.Contains(strings.Join(result.Hints, " "), hint) {
		t.Errorf("want limit %q, output %q and a hint with %q; got %+v (%v)", limit, stdout, hint, result, result.Error)
	}
}

// refusesLimit checks what a caller without cgroups gets for naming a limit, and reports whether this is one.
func refusesLimit(t *testing.T, f *harness.Fixture, flags ...string) bool {
	t.Helper()
	if f.HasCgroups() {
		return false
	}
	f.Cordon(append(append([]string{"run"}, flags...), "--", "touch", "ran")...).Want(t, 103, "limits cannot be enforced", "run cordon")
	if f.Exists("ws/ran") {
		t.Error("the command ran without its limit")
	}
	return true
}

func listen(t *testing.T, network, address string) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	harness.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func manualPages(t *testing.T) []string {
	t.Helper()
	paths, err := fs.Glob(os.DirFS(harness.RepoPath(t, ".")), "docs/*.md")
	harness.Check(t, err)
	return append([]string{"README.md", "SECURITY.md"}, paths...)
}

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(harness.ReadRepo(t, page), -1) {
		blocks = append(blocks, found[1])
	}
	return blocks
}

const quarantineSuffix = ".cordon-quarantine"

// noHint is what a failure of the command's own making gets.
const noHint = ""

type hintRow struct{ script, hint string }

func wantHints(c *harness.Client, rows []hintRow) {
	c.T.Helper()
	for _, row := range rows {
		result := c.Bash(row.script)
		got := harness.Causes(result)
		if result.Error != nil || !strings.Contains(got, row.hint) || strings.Contains(got, "\n") || row.hint == noHint && got != "" {
			c.T.Errorf("%s\nwant the one hint %q, got %q (%v)\n%s%s", row.script, row.hint, got, result.Error, result.Stdout, result.Stderr)
		}
	}
}
