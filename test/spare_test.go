package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// sandboxes returns the PID namespaces of the fixture's inits, once there are that many.
func (f *fixture) sandboxes(count int) (namespaces []string) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint(count, " sandboxes"), func() bool {
		namespaces = nil
		for _, p := range f.processes() {
			if name, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", p.pid)); err == nil && strings.Contains(p.cmdline, "cordon-resident-init") {
				namespaces = append(namespaces, name+"\n")
			}
		}
		return len(namespaces) == count
	})
	return namespaces
}

func TestSpareSandboxIsUsedOnceAndIsUpToDate(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.mkdir("ws/app")
		c := f.serve()
		ready := f.sandboxes(1)
		f.write("ws/app/.env", "canary")
		const script = "! cat app/.env && ! test -e /tmp/used && touch /tmp/used && readlink /proc/self/ns/pid"
		first := c.output(script)
		if first != ready[0] {
			t.Errorf("the first call ran in %q, and the spare was %q", first, ready)
		}
		ready = f.sandboxes(2)
		if second := c.run("run_bash", arguments{Command: script, SessionID: "second"}).Stdout; second == first || !slices.Contains(ready, second) {
			t.Errorf("the second session ran in %q, of %q", second, ready)
		}

		// One that a new sandbox would differ from is not used.
		f.sandboxes(3)
		f.write("home/.gitconfig", "[user]\nname = Ada\n")
		if got := c.run("run_bash", arguments{Command: "git config user.name", SessionID: "third"}).Stdout; got != "Ada\n" {
			t.Errorf("got %q", got)
		}
		check(t, c.Close())
		f.sandboxes(0)
	})
}

func TestSpareSandboxShowsNoneOfCordonsFiles(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.mkdir("home/.config")
		c := f.serve("--ro", f.path("home/.config"))
		f.sandboxes(1)
		f.write("home/.config/cordon/late", "canary")
		f.write("home/.config/other/late", "control")
		if got := c.bash("cat ~/.config/*/late").Stdout; got != "control" {
			t.Errorf("got %q", got)
		}
	})
}

func TestSpareSandboxesAreKeptForTheLatestCallers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("server: {spare_sandboxes: 2}")
	site := f.serveHTTP()
	var clients []*client
	for _, name := range []string{"a", "b", "c"} {
		clients = append(clients, site.client(f.token("--name", name), ""))
	}
	for _, c := range slices.Backward(clients) {
		c.output("! test -e ~/mine && touch ~/mine")
	}
	f.sandboxes(len(clients) + 2)
}
