package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestWarmSandboxIsUsedOnceAndIsUpToDate(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Mkdir("ws/app")
		c := f.Serve()
		ready := awaitSandboxes(f, 1)
		f.Write("ws/app/.env", "canary")
		const script = "! grep -q canary app/.env && ! test -e /tmp/used && touch /tmp/used && readlink /proc/self/ns/pid"
		first := c.Output(script)
		if first != ready[0] {
			t.Errorf("the first call ran in %q, and the warm sandbox was %q", first, ready)
		}
		ready = awaitSandboxes(f, 2)
		second := c.Run("run_bash", harness.Arguments{Command: script, SessionID: "second"}).Stdout
		if second == first || !slices.Contains(ready, second) {
			t.Errorf("the second session ran in %q, of %q", second, ready)
		}

		// A warm sandbox is not used if a new one would differ from it.
		awaitSandboxes(f, 3)
		f.Write("home/.gitconfig", "[user]\nname = Ada\n")
		got := c.Run("run_bash", harness.Arguments{Command: "git config user.name", SessionID: "third"}).Stdout
		if got != "Ada\n" {
			t.Errorf("got %q", got)
		}
		harness.Check(t, c.Close())
		awaitSandboxes(f, 0)
	})
}

func TestWarmSandboxShowsNoneOfCordonsFiles(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Mkdir("home/.config")
		c := f.Serve("--ro", f.Path("home/.config"))
		awaitSandboxes(f, 1)
		f.Write("home/.config/cordon/late", "canary")
		f.Write("home/.config/other/late", "control")
		if got := c.Bash("cat ~/.config/*/late").Stdout; got != "control" {
			t.Errorf("got %q", got)
		}
	})
}

func TestWarmSandboxesAreKeptForTheLatestCallers(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("server: {spare_sandboxes: 2}")
	site := f.ServeHTTP()
	var clients []*harness.Client
	for _, name := range []string{"a", "b", "c"} {
		clients = append(clients, site.Client(f.CreateToken("--name", name), ""))
	}
	for _, c := range slices.Backward(clients) {
		c.Output("! test -e ~/mine && touch ~/mine")
	}
	awaitSandboxes(f, len(clients)+2)
}

func TestWarmSandboxServesTheSandboxAPI(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	s, token := f.ServeHTTP("--sandbox-api"), f.CreateToken()
	own, err := os.Readlink("/proc/self/ns/pid")
	harness.Check(t, err)
	const script = "! test -e ~/used && touch ~/used && readlink /proc/self/ns/pid"
	first := runInAPISandbox(t, newAPISandbox(s, token), script).Want(t, 0).Stdout
	// These sandboxes lack the workspace, by which awaitSandboxes knows a fixture's.
	var ready []string
	harness.Eventually(t, "a second sandbox", func() bool {
		ready = nil
		for _, pid := range harness.Children(s.Cmd.Process.Pid) {
			name, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
			if err == nil && name != own {
				ready = append(ready, name+"\n")
			}
		}
		return len(ready) == 2
	})
	second := runInAPISandbox(t, newAPISandbox(s, token), script).Want(t, 0).Stdout
	if second == first || !slices.Contains(ready, second) {
		t.Errorf("the second sandbox is %q, of %q", second, ready)
	}
}
