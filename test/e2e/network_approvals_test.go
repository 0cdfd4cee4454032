package e2e

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func approveHinted(f *harness.Fixture, hints []string) string {
	f.T.Helper()
	return f.ApproveIn(harness.Outcome{Stdout: strings.Join(hints, "\n")})
}

func TestNetworkApprovalHoldsForOneSessionUntilRevoked(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o, secondPort := harness.EchoOrigin(t), harness.EchoOrigin(t)
		f.PinNames()
		c := f.Serve()
		connect := "probe connect tcp " + o.Host + " | grep -x ok"
		id := approveHinted(f, c.Bash(connect).Hints)
		elsewhere := func() {
			harness.ExitOf(c.Run("run_bash", harness.Arguments{Command: connect, SessionID: "other"})).Want(t, 1)
		}
		elsewhere()
		c.Output(connect)
		elsewhere()
		f.Cordon("run", "--ro", harness.BinDir, "-c", connect).Want(t, 1)
		harness.WantHint(t, c.Bash(harness.DialOn("3", secondPort.Host)), "--allow-host "+secondPort.Host+" ")

		job := c.Background(harness.DialOn("3", o.Host) + "; echo connected; cat <&3")
		c.Await(job, "connected")
		f.Cordon("approvals", "revoke", id).Want(t, 0)
		c.Finished(job)
		again := c.Bash(connect)
		harness.ExitOf(again).Want(t, 1)
		f.Cordon("approvals", "deny", again.ApprovalID).Want(t, 0)
		harness.WantHint(t, c.Bash(connect), "has denied")
		o.WantHits(t, 2)
	})
}

func TestNetworkApprovalReachesARunningJob(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		c := f.Serve()
		job := c.Background("until " + harness.Curl(o.Host) + "; do sleep 0.1; done")
		approveHinted(f, c.Follow(job, func(page supervisor.JobPage) bool { return len(page.Hints) > 0 }).Hints)
		page := c.Finished(job)
		hints := strings.Join(page.Hints, "\n")
		if !strings.Contains(page.Output, harness.Greeting) || !strings.Contains(hints, "has since been approved") ||
			strings.Contains(hints, "may not") {
			t.Errorf("%+v", page)
		}
	})
}

func TestNetworkApprovalServesOneNewRun(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		run := func() harness.Outcome { return f.Cordon("run", "-c", harness.Curl(o.Host)) }
		f.ApproveIn(run().Want(t, 6))
		run().Want(t, 0, harness.Greeting)
		run().Want(t, 6, "approvals approve")

		f.Env = append(f.Env, "CORDON_SECURITY_DIRECTORY_MODE=strict")
		if strict := run().Want(t, 6, "--allow-host"); strings.Contains(strict.Stderr, "approvals approve") {
			t.Error("in strict mode a person was asked")
		}
	})
}

// agreeable returns the options of a client that approves every question about host, and counts the questions.
func agreeable(host string, asked *atomic.Int32) *mcp.ClientOptions {
	answer := func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		asked.Add(1)
		return &mcp.ElicitResult{
			Action: "accept", Content: map[string]any{"approve": strings.Contains(request.Params.Message, host)},
		}, nil
	}
	return &mcp.ClientOptions{ElicitationHandler: answer}
}

func TestNetworkApprovalByElicitation(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames("deny: [other.test]")
		var asked atomic.Int32
		c := f.ServeTo(agreeable(o.Host, &asked), "--tools", "exec,network")
		for _, never := range []string{"*", "*.test", "localhost:" + o.Port, "127.0.0.1:" + o.Port, o.Other} {
			c.CallJSON("approve_host", `{"host": %q}`, never).Want(t, 0, "cannot be approved")
		}
		c.CallJSON("approve_host", `{"host": %q}`, o.Host).Want(t, 0)
		c.WantOutput(harness.Curl(o.Host), harness.Greeting)
		if asked.Load() != 1 {
			t.Errorf("the person was asked %d times", asked.Load())
		}
	})
}

func TestNetworkTokenHolderCannotApproveAHost(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		s := f.ServeHTTP("--tools", "exec,network")
		var asked atomic.Int32
		transport := &mcp.StreamableClientTransport{
			Endpoint:   s.URL + "/mcp",
			HTTPClient: &http.Client{Transport: harness.BearerTransport{Token: f.CreateToken(), Next: s.Transport}},
		}
		c := f.Connect(transport, s.Cmd, agreeable(o.Host, &asked), "")
		request := c.CallJSON("approve_host", `{"host": %q}`, o.Host)
		harness.ExitOf(c.Bash(harness.Curl(o.Host))).Want(t, 6)
		if asked.Load() != 0 {
			t.Error("the token's holder was asked")
		}
		f.ApproveIn(request)
		harness.ExitOf(s.Client(f.CreateToken(), "").Bash(harness.Curl(o.Host))).Want(t, 6)
		c.WantOutput(harness.Curl(o.Host), harness.Greeting)
	})
}

// retrying returns a script that fetches from o until that works.
func retrying(o *harness.Origin) string {
	return "until " + harness.Curl(o.Host) + " 2>/dev/null; do sleep 0.1; done"
}

// approveWhileRunning starts cordon with args, whose command must be retrying. It approves the request that cordon
// names on standard error, and checks that the command then succeeds, and that the request is named only once.
func approveWhileRunning(f *harness.Fixture, args ...string) {
	f.T.Helper()
	stderr, err := os.Create(f.Path("stderr"))
	harness.Check(f.T, err)
	defer stderr.Close()
	var stdout strings.Builder
	cmd := f.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, stderr
	harness.Check(f.T, cmd.Start())
	harness.Eventually(f.T, "the hint", func() bool { return strings.Contains(f.Read("stderr"), "then try again") })
	f.ApproveIn(harness.Outcome{Stderr: f.Read("stderr")})
	harness.Check(f.T, cmd.Wait())
	said := f.Read("stderr")
	if !strings.Contains(stdout.String(), harness.Greeting) || strings.Count(said, "may not") != 1 {
		f.T.Errorf("got %q and %q", stdout.String(), said)
	}
}

func TestNetworkApprovalReachesARunningRun(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		approveWhileRunning(f, "run", "-c", retrying(o))

		// A hint that was printed at once is not repeated, and the result file has it all the same.
		slow := harness.Curl(o.Host) + "; sleep 0.5"
		said := f.Cordon("run", "--result", f.Path("result.json"), "-c", slow).Want(t, 0).Stderr
		if strings.Count(said, "approvals approve") != 1 {
			t.Errorf("got %q", said)
		}
		harness.WantHint(t, harness.Decode[supervisor.Result](t, f.Read("result.json")), "approvals approve")

		// With --json nothing is printed, but the request is filed in time all the same.
		_, wait := inBackground(f, "run", "--json", "-c", retrying(&harness.Origin{Host: o.Other}))
		harness.Eventually(t, "the request", func() bool {
			all := harness.Decode[[]supervisor.Approval](t, f.Cordon("approvals", "list", "--json").Stdout)
			i := slices.IndexFunc(all, func(a supervisor.Approval) bool { return a.Needs[0].Name == o.Other })
			return i >= 0 && f.Cordon("approvals", "approve", all[i].ID).Status == 0
		})
		if said := wait().Want(t, 0, harness.Greeting).Stderr; said != "" {
			t.Errorf("with --json, got %q", said)
		}
	})
}

func TestNetworkHintIsReadableOnARawTerminal(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	o := harness.HTTPOrigin(t, harness.Greet)
	f.PinNames()
	f.Env = append(f.Env, "SCRIPT=printf unfinished; "+retrying(o))
	p := openPane(f, t)
	p.enter(harness.BinDir + `/cordon run -c "$SCRIPT"`)
	p.shows("unfinished\ncordon: hint: The sandbox may not reach")
	f.ApproveIn(harness.Outcome{Stdout: p.tmux("capture-pane", "-pJ")})
	p.shows("\n" + harness.Greeting)
}
