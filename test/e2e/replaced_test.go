package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// startPaused starts a command that runs before, pauses, and runs after when the result of startPaused is called.
func startPaused(f *harness.Fixture, c *harness.Client, name, before, after string) (resume func() supervisor.Result) {
	f.T.Helper()
	script := before + "; touch " + name + ".paused; until [ -e " + name + ".go ]; do sleep 0.05; done; " + after
	wait := c.Start(context.Background(), harness.Arguments{Command: script})
	harness.Eventually(f.T, "the pause of "+name, func() bool { return f.Exists("ws/" + name + ".paused") })
	return func() supervisor.Result {
		f.Write("ws/"+name+".go", "")
		return *wait()
	}
}

func TestAProtectedPathThatIsReplacedDuringACommandIsReported(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.Write("ws/.mcp.json", "the host's\n")
		c := f.Serve()
		resume := startPaused(f, c, "a", ":", "echo planted > .mcp.json")
		f.OnHost("rm .mcp.json; git config alias.mine '!true'")
		result := resume()

		paths := []string{f.Path("ws/.git/config"), f.Path("ws/.mcp.json")}
		for _, path := range paths {
			harness.WantHint(t, result, path+" is a protected path", "was replaced")
		}
		if f.Read("ws/.mcp.json") != "planted\n" || f.OnHost("git config alias.mine") != "!true\n" {
			t.Error("a file that may be the user's was moved")
		}
		if hints := harness.Causes(c.Bash("touch other")); hints != "" {
			t.Errorf("the next command has the hints %q", hints)
		}
		wantRefused(c, "echo again > .mcp.json", "--unprotect")

		logged := map[string]int{}
		for _, record := range f.Records() {
			if record.Event == audit.Quarantine {
				logged[record.Status+" "+record.Path]++
			}
		}
		if len(logged) != len(paths) || logged["replaced "+paths[0]] != 1 || logged["replaced "+paths[1]] != 1 {
			t.Errorf("the log has %v", logged)
		}
	})
}

func TestAProtectedPathThatTheHostRemovedIsQuarantinedWhenItIsBack(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		path := f.Write("ws/.mcp.json", "")
		c := f.Serve()
		wantRefused(c, "echo planted > .mcp.json", "--unprotect")
		harness.Check(t, os.Remove(path))
		harness.WantHint(t, c.Bash("echo planted > .mcp.json"), ".mcp.json"+quarantineSuffix)
	})
}

func TestOneSessionDoesNotVouchForWhatAnotherPlanted(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		first := startPaused(f, f.Serve(), "a", "echo first > .mcp.json", ":")
		second := startPaused(f, f.Serve(), "b", ":", "echo second > .mcp.json")
		harness.WantHint(t, first(), ".mcp.json"+quarantineSuffix)
		harness.WantHint(t, second(), ".mcp.json.2"+quarantineSuffix)
		if f.Exists("ws/.mcp.json") || !strings.Contains(f.Read("ws/.mcp.json.2"+quarantineSuffix), "second") {
			t.Error("the second session's file was not moved aside")
		}
	})
}
