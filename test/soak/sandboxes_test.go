//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cordon/cordon/test/internal/harness"
)

// Each sandbox has run a command, and holds a file. Memory is the proportional set size of the server and its
// sandboxes, which leaves out the kernel's own.
func TestSoakThousandSandboxes(t *testing.T) {
	const mostBytesEach = 3_000_000
	count := 1000
	if testing.Short() {
		count = 100
	}
	f := soakFixture(t)
	f.Configure("limits: {max_sessions: 1200}\nserver: {spare_sandboxes: 0}")
	server := serveSoak(f, "--sandbox-api")
	token, pid := f.CreateToken("--ttl", "never"), server.Cmd.Process.Pid
	before := harness.ProcBytes(t, pid, "smaps_rollup", "Pss")

	sandboxes := make([]*harness.APISandbox, count)
	forEach := func(do func(i int) error) {
		var group errgroup.Group
		group.SetLimit(8)
		for i := range sandboxes {
			group.Go(func() error { return do(i) })
		}
		harness.Check(t, group.Wait())
	}
	expect := func(i int, script string) error {
		o, err := sandboxes[i].Run(script)
		if err == nil && o.Stdout != fmt.Sprintln(i) {
			err = fmt.Errorf("sandbox %d answered %+v", i, o)
		}
		return err
	}
	forEach(func(i int) (err error) {
		sandboxes[i], err = server.CreateSandbox(token, `{"timeout": 3600}`)
		if err != nil {
			return err
		}
		return expect(i, fmt.Sprint("echo ", i, " | tee -a number"))
	})
	forEach(func(i int) error { return expect(i, "cat number") })

	inits := harness.Children(pid)
	if len(inits) != count {
		t.Fatalf("%d sandboxes have %d processes", count, len(inits))
	}
	own, theirs := harness.ProcBytes(t, pid, "smaps_rollup", "Pss")-before, int64(0)
	for _, init := range inits {
		theirs += harness.ProcBytes(t, init, "smaps_rollup", "Pss")
	}
	each := (own + theirs) / int64(count)
	t.Logf("%d sandboxes take %d bytes each, of which %d are in the server", count, each, own/int64(count))
	// The race detector's shadow memory is many times the program's.
	if each > mostBytesEach && !soakRaces() {
		t.Errorf("that is more than %d", mostBytesEach)
	}

	for _, sb := range sandboxes {
		server.Request("DELETE", "/sandboxes/"+sb.ID, token, "").Want(t, http.StatusNoContent)
	}
	if left := harness.Children(pid); len(left) > 0 {
		t.Errorf("%d sandboxes have outlived their end", len(left))
	}
}
